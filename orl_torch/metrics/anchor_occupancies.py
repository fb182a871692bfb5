"""Bounds on how the policies of a class can weight the anchors at a step. See docs/proofs.md."""

import math

import torch
from torch import Tensor

from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.factors import Factors

LOOKBACK = 2
"""How many earlier steps a bound follows. Before them, any anchor may hold all the mass."""

MARGIN = 2**-30
"""Widens the box around an occupancy by far more than its rounding, and keeps its sides above 0."""

_TINY = 1e-300


class Occupancies:
    """The occupancies mu_h [K]: the chance of moving by each anchor's row at step h.

    They start from any first pair, in a low-rank MDP whose factors are `steps`.
    """

    def __init__(self, policies: PolicyClass, steps: list[Factors]) -> None:
        self.policies = policies
        self.steps = steps
        self.totals: list[Tensor] = []  # the least and the largest sum of each mu_h
        signs = steps[0].basis.new_tensor([-1, 1])
        for step, factors in enumerate(steps):
            ones = torch.ones_like(factors.basis[:, 0])
            self.totals.append(signs * self.largest(signs.outer(ones), step))

    def largest(self, scores: Tensor, step: int) -> Tensor:
        """Upper bounds [N] on `scores` [N, K] @ mu at `step`."""
        start = max(step - LOOKBACK, 0)
        for own in range(step, start, -1):
            best = self.policies.largest(self._of_pairs(scores, own), own)
            scores = best @ self.steps[own - 1].basis.T
        if start > 0:
            return scores.amax(-1).outer(self.totals[start]).amax(-1)
        masked = ~self.policies.pair.allowed(0)
        return self._of_pairs(scores, 0).masked_fill(masked, -math.inf).amax((1, 2))

    def largest_norm(self, rows: Tensor, step: int, paths: int) -> Tensor:
        """A bound on the l1 norm of mu @ `rows` [K, N]; with two `paths`, of (mu - mu') @ `rows`.

        The triangle inequality gives one. Cauchy-Schwarz gives another, in which the rows partly
        cancel, because no policy can put much of its mass on one anchor.
        """
        unit = rows.abs().max().clamp(min=_TINY)  # squares of very large rewards would overflow
        rows = rows / unit
        least, sides = self._box(step)
        base = least if paths == 1 else torch.zeros_like(least)  # two paths share the least
        gram = _gram(rows, base + sides)
        # mu - least is not negative, so on one path the negative entries can only lower the sum.
        squares = _diagonal_above(gram.clamp(min=0) if paths == 1 else gram)
        slopes = torch.stack([rows.abs().sum(-1), 2 * gram @ base + squares * sides])
        linear, quadratic = paths * (self.largest(slopes, step) - slopes @ least)
        triangle = slopes[0] @ base + linear
        cauchy_schwarz = (base @ gram @ base + quadratic).clamp(min=0).sqrt()
        return torch.minimum(triangle, cauchy_schwarz) * unit

    def _box(self, step: int) -> tuple[Tensor, Tensor]:
        """The corner and the sides [K] of a box that holds mu."""
        units = torch.ones_like(self.steps[step].basis[:, 0]).diag()
        above, below = (self.largest(torch.cat([units, -units]), step) + MARGIN).chunk(2)
        return -below, above + below

    def _of_pairs(self, scores: Tensor, step: int) -> Tensor:
        """[N, K] to [N, S, A]."""
        return torch.einsum("nk,sak->nsa", scores, self.steps[step].weights)


def _gram(rows: Tensor, typical: Tensor) -> Tensor:
    """G [K, K], such that x @ G @ x is at least the squared l1 norm of x @ `rows`, for every x.

    It is tightest where the entries of x are about as large as the positive numbers `typical`.
    """
    sizes = (typical.unsqueeze(-1) * rows).norm(dim=0)
    gram: Tensor = sizes.sum() * torch.where(sizes > 0, rows / sizes, 0) @ rows.T
    return gram


def _diagonal_above(gram: Tensor) -> Tensor:
    """d [K], such that x @ `gram` @ x <= d @ x^2 for every x."""
    diagonal = gram.diagonal()
    scales = torch.where(diagonal > 0, diagonal.rsqrt(), 0)
    largest: Tensor = torch.linalg.eigvalsh(scales.unsqueeze(-1) * gram * scales)[-1]
    return (1 + MARGIN) * largest * diagonal
