"""How a model is trained, and the defaults that suit each kind."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn, optim

from orl_torch.checks import InputError, check_choice, check_count, check_range
from orl_torch.models import (
    AnchorModel,
    LinearReward,
    Loss,
    Simplex,
    TabularReward,
    TransitionModel,
)
from orl_torch.models.feature_model import FeatureModel
from orl_torch.models.losses import takes_log


@dataclass
class Recipe:
    """None stands for the model's default.

    Attributes:
        optimizer: "multiplicative" (EM), "adam", a torch optimizer's class, or a function from
            parameters to an optimizer. All but the first work on logits, and one of them is needed
            for a feature map, another loss or a scheduler.
        scheduler: a function from the optimizer to a torch scheduler, or to Lightning's
            dictionary for one. It steps each epoch; the cyclic ones, each batch.
        learning_rate: of a feature map, unless the optimizer comes with a rate.
        logit_learning_rate: likewise, of the logits of probability rows, and of linear or tabular
            rewards. Beside a feature map and under the likelihood, anchor rows take steps of EM
            unless you set this.
        batch_size: distinct transitions: 256 with a feature map, unless the loss takes the log;
            else 2^18.
        held_out: the share of episodes whose loss decides when to stop: 0.1 with a feature
            map, else 0, which watches the training data.
        patience: the epochs without a gain that end a fit by gradients. None never ends one.
        use_counts: whether a trained network becomes the prior of the counts. It does under the
            likelihood, and under another loss only if you ask.
    """

    optimizer: Any = None
    learning_rate: float = 0.003
    logit_learning_rate: float = 0.03
    batch_size: int | None = None
    held_out: float | None = None
    patience: int | None = 10
    scheduler: Any = None
    use_counts: bool | None = None

    @property
    def multiplicative(self) -> bool:
        return bool(self.optimizer == "multiplicative")

    def complete(self, model: TransitionModel, loss: Loss | None) -> "Recipe":
        """Checked, and without None."""
        own_loss = loss is not None
        has_feature_map = bool(network_parameters(model))
        neural = has_feature_map or (isinstance(loss, nn.Module) and bool(network_parameters(loss)))
        by_gradient = neural or own_loss or self.scheduler is not None
        optimizer = self.optimizer or ("adam" if by_gradient else "multiplicative")
        if not callable(optimizer):
            check_choice("optimizer", optimizer, ("multiplicative", "adam"))
        if optimizer == "multiplicative" and by_gradient:
            raise InputError("optimizer=multiplicative takes no feature map, loss or scheduler")
        check_range("learning_rate", self.learning_rate, 0)
        check_range("logit_learning_rate", self.logit_learning_rate, 0)
        self._check_effects(optimizer, neural)
        check_count("patience", 1 if self.patience is None else self.patience)
        # A loss that sees the whole log costs as much on a few transitions as on all.
        usual_size = 256 if has_feature_map and not takes_log(loss) else 2**18
        size = usual_size if self.batch_size is None else self.batch_size
        share = 0.1 * neural if self.held_out is None else self.held_out
        if share and optimizer == "multiplicative":
            raise InputError("held_out needs optimizer=adam: EM gives unseen transitions no chance")
        can_use_counts = has_feature_map and isinstance(model, FeatureModel)
        if self.use_counts is not None and not can_use_counts:
            raise InputError("use_counts has no effect without a feature map to train")
        use_counts = can_use_counts and not own_loss if self.use_counts is None else self.use_counts
        return replace(
            self,
            use_counts=use_counts,
            optimizer=optimizer,
            batch_size=check_count("batch_size", size),
            held_out=check_range("held_out", share, 0, 1),
        )

    def rows_by_em(self, model: TransitionModel, own_loss: bool) -> bool:
        """Whether anchor rows take a step of EM after each epoch of their feature map."""
        own_rate = self.logit_learning_rate != Recipe.logit_learning_rate
        return has_learned_anchors(model) and not own_loss and not own_rate

    def _check_effects(self, optimizer: Any, neural: bool) -> None:
        is_em = optimizer == "multiplicative"
        own_rate = callable(optimizer) and not takes_our_rates(optimizer)
        idle = [
            ("learning_rate", not neural, "without a feature map: rows take logit_learning_rate"),
            ("logit_learning_rate", is_em, "without optimizer=adam"),
            ("patience", is_em and self.patience is not None, "without optimizer=adam"),
            ("learning_rate", own_rate, "with an optimizer that has its own rate"),
            ("logit_learning_rate", own_rate, "with an optimizer that has its own rate"),
        ]
        for name, is_idle, reason in idle:
            if is_idle and getattr(self, name) != getattr(Recipe, name):
                raise InputError(f"{name} has no effect {reason}")


def takes_our_rates(make: Any) -> bool:
    """A group's rate would override one that was chosen, and L-BFGS has no groups."""
    kind, chosen = (make.func, make.keywords) if isinstance(make, partial) else (make, {})
    return isinstance(kind, type) and kind is not optim.LBFGS and "lr" not in chosen


def has_learned_anchors(model: TransitionModel) -> bool:
    return isinstance(model, AnchorModel) and bool(network_parameters(model))


def row_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [part.weight for part in model.modules() if isinstance(part, Simplex)]


def logit_parameters(model: nn.Module) -> list[nn.Parameter]:
    """Those of probability rows, and of plain rewards, which are a soft policy's logits."""
    rewards = (x for x in model.modules() if isinstance(x, LinearReward | TabularReward))
    return row_parameters(model) + [x for reward in rewards for x in reward.parameters()]


def network_parameters(model: nn.Module) -> list[nn.Parameter]:
    logits = set(logit_parameters(model))
    return [p for p in model.parameters() if p.requires_grad and p not in logits]
