"""The logging policy as a function of observations, and where it practically never acts so."""

from dataclasses import dataclass

import torch
from torch import Tensor

from orl_torch.models.observed.forest import Forest
from orl_torch.models.observed.ridge import INTERCEPT, with_intercept


@dataclass(frozen=True)
class Behavior:
    """A mixture of a multinomial logistic regression and boosted trees.

    Attributes:
        linear: the regression's coefficients [D + 1, A].
        edges: a surface [2 D + 1, A] at which each action may stop. The trees see them as inputs.
        rims: how far inside its edge [A] a row must be for the action to be on offer.
        forests, values, offsets: each action's trees, their values [T, 16] and their start [A].
        tree_share: of the mixture.
        cutoff: the fitted chance [A] at or below which an action is not on offer.
        floor: on the chance of an action that is.
    """

    linear: Tensor
    edges: Tensor
    rims: Tensor
    forests: tuple[Forest, ...]
    values: tuple[Tensor, ...]
    offsets: Tensor
    tree_share: float
    cutoff: Tensor
    floor: float

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The regression's chances and the trees' [N, A], for inputs [N, D]."""
        linear = (with_intercept(x) @ self.linear).softmax(-1)
        if not self.tree_share:
            return linear, linear
        x = with_edges(x, self.edges)
        sums = [forest(x, own) for forest, own in zip(self.forests, self.values, strict=True)]
        return linear, (torch.stack(sums, 1) + self.offsets).softmax(-1)

    def __call__(self, x: Tensor) -> Tensor:
        """The chances [N, A], with zero for an action that is not on offer."""
        linear, trees = self.members(x)
        return self.on_offer(linear.lerp(trees, self.tree_share), x)

    def on_offer(self, fitted: Tensor, x: Tensor | None = None) -> Tensor:
        """Without the actions at their cutoff and, given the inputs `x`, those at their rim."""
        offered = fitted > self.cutoff
        if x is not None and self.rims.isfinite().any():
            offered &= with_squares(x) @ self.edges >= self.rims
        offered |= ~offered.any(-1, keepdim=True) & (fitted == fitted.amax(-1, keepdim=True))
        chances = fitted.clamp(min=self.floor) * offered
        return chances / chances.sum(-1, keepdim=True)


def with_squares(x: Tensor) -> Tensor:
    """[N, 2 D + 1] in float64, small enough for an optimizer's first steps."""
    return with_intercept(torch.cat([x, (x.square() - 1) / 2], 1)) / INTERCEPT


def with_edges(x: Tensor, edges: Tensor) -> Tensor:
    """The inputs, and the distance to each edge that was fitted."""
    return torch.cat([x, (with_squares(x) @ edges[:, edges.any(0)]).float()], 1)
