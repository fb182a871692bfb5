"""How a model is trained, and the defaults that suit each kind."""

from dataclasses import dataclass, replace

from torch import nn

from orl_torch.checks import InputError, check_choice, check_count, check_range
from orl_torch.models import Simplex, TransitionModel


@dataclass
class Recipe:
    """None stands for the model's default.

    Attributes:
        optimizer: "multiplicative" (EM) or "adam", which works on logits. A feature map or
            another loss needs Adam.
        learning_rate: Adam's, for a feature map.
        logit_learning_rate: Adam's, for the logits of probability rows.
        batch_size: distinct transitions: 256 with a feature map, else 2^18.
        held_out: the share of episodes whose likelihood decides when to stop: 0.1 with a feature
            map, else 0, which watches the training data.
        patience: how many epochs without a gain Adam is given.
    """

    optimizer: str | None = None
    learning_rate: float = 0.003
    logit_learning_rate: float = 0.03
    batch_size: int | None = None
    held_out: float | None = None
    patience: int = 10

    def complete(self, model: TransitionModel, own_loss: bool) -> "Recipe":
        """Checked, and without None."""
        neural = bool(network_parameters(model))
        optimizer = self.optimizer or ("adam" if neural or own_loss else "multiplicative")
        check_choice("optimizer", optimizer, ("multiplicative", "adam"))
        if optimizer == "multiplicative" and (neural or own_loss):
            raise InputError("optimizer=multiplicative trains no feature map and no other loss")
        check_range("learning_rate", self.learning_rate, 0)
        check_range("logit_learning_rate", self.logit_learning_rate, 0)
        check_count("patience", self.patience)
        size = (256 if neural else 2**18) if self.batch_size is None else self.batch_size
        share = 0.1 * neural if self.held_out is None else self.held_out
        if share and optimizer == "multiplicative":
            raise InputError("held_out needs optimizer=adam: EM gives unseen transitions no chance")
        return replace(
            self,
            optimizer=optimizer,
            batch_size=check_count("batch_size", size),
            held_out=check_range("held_out", share, 0, 1),
        )


def row_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [part.weight for part in model.modules() if isinstance(part, Simplex)]


def network_parameters(model: nn.Module) -> list[nn.Parameter]:
    rows = set(row_parameters(model))
    return [p for p in model.parameters() if p.requires_grad and p not in rows]
