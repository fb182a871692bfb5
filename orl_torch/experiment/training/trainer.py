"""Fitting a model to a log with Lightning."""

from dataclasses import fields
from typing import Any, Literal, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from orl_torch.checks import check_count
from orl_torch.data import Log
from orl_torch.experiment.training.batches import TransitionData
from orl_torch.experiment.training.devices import pick_device, usable_gpus
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.manners import honest_exits, quiet
from orl_torch.experiment.training.recipe import Recipe
from orl_torch.models import Loss, TransitionModel

Model = TypeVar("Model", bound=TransitionModel)

ADAM_EPOCHS = 500


def train(model: Model, log: Log, loss: Loss | None = None, seed: int = 0, **options: Any) -> Model:
    """Train `model` on `log`. Its probability rows start afresh; a feature map starts as it is.

    `loss` replaces the likelihood. `options` are the fields of `Recipe`, and Lightning's
    `Trainer` arguments such as `max_epochs`, `accelerator` and `devices`.
    """
    own = {field.name: options.pop(field.name) for field in fields(Recipe) if field.name in options}
    fit(prepare(model, log, Recipe(**own), loss, seed), **options)
    return model


def prepare(
    model: TransitionModel, log: Log, recipe: Recipe, loss: Loss | None, seed: int
) -> Fitting:
    """Show `log` to `model` and set up its training."""
    recipe, seed = recipe.complete(model, loss is not None), check_count("seed", seed, 0)
    model.eval().observe(log, logits=recipe.optimizer == "adam")
    data = TransitionData(model, log, recipe.batch_size or 1, recipe.held_out or 0, seed)
    return Fitting(model, data, recipe, loss, seed)


def fit(
    fitting: Fitting,
    max_epochs: int | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    start_method: Literal["popen", "spawn"] = "popen",
    **trainer: Any,
) -> None:
    """Run the epochs that `fitting` has left, and leave its model where it was, in eval mode."""
    usual = (
        fitting.model.max_rounds if fitting.recipe.optimizer == "multiplicative" else ADAM_EPOCHS
    )
    epochs = usual if max_epochs is None else check_count("max_epochs", max_epochs)
    if len(fitting.data) == 0:  # one-step episodes without next states show only rewards
        return
    whole_epochs = fitting.recipe.optimizer == "multiplicative"
    options: dict[str, Any] = {
        "accelerator": pick_device(accelerator, devices).type,
        "devices": devices,
        "max_epochs": epochs - fitting.epoch,
        "accumulate_grad_batches": len(fitting.data) if whole_epochs else 1,
        "use_distributed_sampler": False,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    if devices > 1:  # every process holds the same counts and features, so none need sending
        options["strategy"] = DDPStrategy(start_method=start_method, broadcast_buffers=False)
    if "strategy" not in trainer and trainer.get("num_nodes", 1) == 1:
        options["plugins"] = [LightningEnvironment()]  # a Slurm job is no sign of a cluster fit
    home = fitting.model.device
    gpus = range(usable_gpus() if options["accelerator"] == "cuda" else 0)
    with quiet(), honest_exits(), torch.random.fork_rng(gpus):
        Trainer(**options | trainer).fit(fitting, datamodule=fitting.data)
    fitting.model.to(home).eval().zero_grad()
