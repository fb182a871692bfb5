"""Trainable probability rows, and the optimizer that reaches their maximum likelihood."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from orl_torch.models.resizable import Resizable


class Simplex(Resizable):
    """Distributions laid end to end: entry i of `weight` [N] belongs to the row `rows[i]`.

    `weight` holds probabilities, for `Multiplicative`, or logits, for gradient optimizers.
    """

    rows: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, dtype=torch.float64))
        self.register_buffer("rows", torch.zeros(0, dtype=torch.int64))
        self.logits = False

    def reset(self, rows: Tensor, mass: Tensor, logits: bool = False) -> None:
        """Start over with each row in proportion to `mass` [N]."""
        self.rows, self.logits = rows.to(self.weight.device), logits
        mass = mass.to(self.weight.device, torch.float64)
        start = mass / row_totals(mass, self.rows)
        self.weight = nn.Parameter((start.log() if logits else start).to(self.weight.dtype))

    def forward(self) -> Tensor:
        """The probabilities [N]. Stored ones are read as they are, without normalising."""
        if not self.logits:
            return self.weight
        logits = self.weight.detach()
        largest = logits.scatter_reduce(0, self.rows, logits, "amax", include_self=False)
        mass = (self.weight - largest[self.rows]).exp()
        return mass / row_totals(mass, self.rows)

    def get_extra_state(self) -> bool:
        return self.logits

    def set_extra_state(self, state: bool) -> None:
        self.logits = state


def row_totals(values: Tensor, rows: Tensor) -> Tensor:
    """For each entry [N], the sum of its row. Rows are numbered below N."""
    return torch.zeros_like(values).scatter_add(0, rows, values)[rows]


class Multiplicative(torch.optim.Optimizer):
    """p <- normalise(p * -dNLL/dp) for every `Simplex` of `model`.

    With the gradient of all the data, one step takes a tabular model to its count estimate and
    is one round of EM for a mixture. Sum the gradient over batches before stepping: a step
    forgets whatever its gradient leaves out. Rows without data are left alone.
    """

    def __init__(self, model: nn.Module) -> None:
        parts: Iterable[Simplex] = (m for m in model.modules() if isinstance(m, Simplex))
        groups = [{"params": [part.weight], "rows": part.rows} for part in parts if not part.logits]
        super().__init__(groups, {"lr": 1.0})  # for monitors: the step is always whole

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            (weight,) = group["params"]
            if weight.grad is not None:
                _reweight(weight, weight.grad, group["rows"].to(weight.device))
        return loss


@torch.no_grad()
def _reweight(weight: Tensor, grad: Tensor, rows: Tensor) -> None:
    mass = weight * -grad
    totals = row_totals(mass, rows)
    weight.copy_(torch.where(totals > 0, mass / totals, weight))
