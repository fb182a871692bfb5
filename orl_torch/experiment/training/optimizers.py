"""A recipe's optimizer and scheduler, in the form that Lightning takes."""

from typing import Any

from torch import nn, optim
from torch.optim import lr_scheduler

from orl_torch.checks import InputError, name_of
from orl_torch.experiment.training.recipe import (
    Recipe,
    logit_parameters,
    network_parameters,
    takes_our_rates,
)
from orl_torch.models import Multiplicative


def optimization(model: nn.Module, recipe: Recipe, watched: str) -> dict[str, Any]:
    """What `configure_optimizers` returns. A scheduler that needs a tag gets `watched`."""
    optimizer = _optimizer(model, recipe)
    if recipe.scheduler is None:
        return {"optimizer": optimizer}
    made = recipe.scheduler(optimizer)
    if isinstance(made, lr_scheduler.LRScheduler):
        by_batch = isinstance(made, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        made = {"scheduler": made, "interval": "step" if by_batch else "epoch"}
    if not isinstance(made, dict):
        raise InputError(f"the scheduler {name_of(recipe.scheduler)} must return a torch scheduler")
    return {"optimizer": optimizer, "lr_scheduler": {"monitor": watched} | made}


def _optimizer(model: nn.Module, recipe: Recipe) -> optim.Optimizer:
    if recipe.optimizer == "multiplicative":
        return Multiplicative(model)
    make = optim.Adam if recipe.optimizer == "adam" else recipe.optimizer
    rows = [x for x in logit_parameters(model) if x.requires_grad]
    network = network_parameters(model)
    groups = [(rows, recipe.logit_learning_rate), (network, recipe.learning_rate)]
    rated = [{"params": part, "lr": rate} for part, rate in groups if part]
    optimizer = make(rated if takes_our_rates(make) else rows + network)
    if not isinstance(optimizer, optim.Optimizer):
        raise InputError(f"the optimizer {name_of(make)} must return a torch optimizer")
    return optimizer
