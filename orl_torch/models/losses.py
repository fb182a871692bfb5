"""Training losses. A loss maps a model and a batch to a sum over the batch's transitions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import check_range
from orl_torch.data import Transitions
from orl_torch.models.base import TransitionModel
from orl_torch.planning import plan

Loss = Callable[[TransitionModel, Transitions], Tensor]


@dataclass
class ValueAware:
    """The likelihood, plus `weight` times the error in what planning uses: the next value.

    The error is (P^ V - V(s'))^2, averaged over the steps of the model's own plan and scaled by
    the variance of V(s'). The prediction is differentiated through the planner. The target is
    not: otherwise a model could win by making all values equal.
    """

    horizon: int | None
    rewards: Any = None
    discount: float = 1.0
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_range("weight", self.weight, 0)

    def __call__(self, model: TransitionModel, batch: Transitions) -> Tensor:
        with torch.autocast(model.device.type, enabled=False):  # a plan adds up many steps
            penalty = self._penalty(model, batch)
        total: Tensor = model(batch) + self.weight * penalty
        return total

    def _penalty(self, model: TransitionModel, batch: Transitions) -> Tensor:
        mdp = model.mdp(self.horizon, self.rewards, self.discount)
        later = plan(mdp).v[..., 0 if mdp.horizon is None else 1 :, :]
        predicted = mdp.kernel.expect(later)[..., batch.state, batch.action]
        outcomes = pad(later.detach(), (0, 1))  # an ended episode is worth nothing
        error = (predicted - outcomes[..., batch.outcome]).square()
        if model.per_step:  # a row then speaks for its own step alone
            steps = torch.arange(mdp.finite_horizon, device=batch.step.device)
            error = error * len(steps) * (batch.step == steps.unsqueeze(-1))
        scale = _variance(outcomes, model.seen).clamp(min=1e-30)
        return (error.mean(-2) / scale * batch.times).sum(-1).mean()


def _variance(values: Tensor, seen: Transitions) -> Tensor:
    """Of `values` [..., H, S+1] over the logged outcomes, averaged over steps: [..., 1]."""
    # A weighted bincount has no repeatable form on CUDA.
    shares = seen.times.new_zeros(values.shape[-1]).scatter_add(0, seen.outcome, seen.times)
    shares = (shares / shares.sum()).to(values)
    return ((values - (values @ shares).unsqueeze(-1)).square() @ shares).mean(-1, keepdim=True)
