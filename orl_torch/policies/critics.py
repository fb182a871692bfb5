"""Action values as functions of observations, and the pessimism with which they are read."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orl_torch.models.observed import ObservationModel
from orl_torch.models.observed.forest import Forest
from orl_torch.models.observed.ridge import with_intercept
from orl_torch.policies.base import by_step


@dataclass(frozen=True)
class Stage:
    """Steps that share their trees' splits. The first forest is common to all actions.

    Attributes:
        steps: which [K].
        linear: a linear part for each of them [K, D + 1, A].
        forests, values: A + 1 forests, and each one's values [K, T, 16].
    """

    steps: Tensor
    linear: Tensor
    forests: tuple[Forest, ...]
    values: tuple[Tensor, ...]

    def q(self, x: Tensor, k: int) -> Tensor:
        """[N, A] at its k-th step."""
        shared, *own = (f(x, v[k]) for f, v in zip(self.forests, self.values, strict=True))
        return with_intercept(x) @ self.linear[k] + shared.unsqueeze(-1) + torch.stack(own, 1)


@dataclass(frozen=True)
class TreeCritic:
    """Q_h(x, a) = a linear part + common trees + the action's own. See `charged` for `error`."""

    stages: tuple[Stage, ...]
    error: Tensor

    def __call__(self, x: Tensor, step: Tensor) -> Tensor:
        """Q [N, A] for inputs [N, D] at the steps [N]."""
        places = {h: (own, k) for own in self.stages for k, h in enumerate(own.steps.tolist())}
        q = torch.empty(len(x), self.stages[0].linear.shape[-1], dtype=torch.float64)
        for h, rows in by_step(step):
            stage, k = places[h]
            q[rows] = stage.q(x[rows], k)
        return q


@dataclass(frozen=True)
class AnchorCritic:
    """Q_h(x, a) = r(x, a) + weights(x, a) . `anchor_values`[h], which are [H, K] and discounted."""

    model: ObservationModel
    anchor_values: Tensor
    error: Tensor

    def __call__(self, x: Tensor, step: Tensor) -> Tensor:
        """Q [N, A] for inputs [N, D] at the steps [N]."""
        parts = zip(x.split(2**16), step.split(2**16), strict=True)
        return torch.cat([self.model.q(own, self.anchor_values[h]) for own, h in parts])


Critic = TreeCritic | AnchorCritic


def charged(q: Tensor, error: Tensor | float, behavior: Tensor) -> Tensor:
    """q - error / sqrt(behavior) [N, A], and minus infinity for an action that is not on offer.

    That is how the standard error of a mean over nearby rows grows as an action gets rare. The
    charge is net of the logging policy's, or it would reward ending early.
    """
    rarity = behavior.clamp(min=1e-12).rsqrt() - behavior.sqrt().sum(-1, keepdim=True)
    return (q - error * rarity).masked_fill(behavior == 0, -math.inf)
