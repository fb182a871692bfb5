"""Proved ceilings from spectral norms, which do not grow with S. See docs/proofs.md.

The other ceilings let the values line up against every row's error at once. One vector cannot: it
is a known centre plus a remainder of bounded length, on which the errors act as one matrix.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.metrics import spectra
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison, action_values
from orl_torch.metrics.spectra import Spectra


class _Ball(NamedTuple):
    """Values V^ = centre + d [S], where |d| <= reach and max d - min d <= span.

    For some number c, the length of d - c is at most `radius`.
    """

    centre: Tensor
    reach: Tensor
    span: float
    radius: float


def policy_ceiling(policies: PolicyClass) -> float:
    """A bound on max |Q^_1 - Q_1| over `policies`."""
    known, remainder = _error_bounds(policies, paths=1)
    return float((known * policies.pair.first).max()) + remainder


def reward_ceiling(pair: Comparison) -> float:
    """A bound on the suboptimality of the fitted plan, over all rewards in [0, 1]."""
    policies = PolicyClass.for_any_reward(pair)
    known, remainder = _error_bounds(policies, paths=2)
    return float(policies.largest(known, 0).sum(0).max()) + remainder


def _error_bounds(policies: PolicyClass, paths: int) -> tuple[Tensor, float]:
    """Bounds on Q^_1 - Q_1 and its negative [2, 1, S, A] at the centres, and what the rest adds.

    With two `paths`, the rest is that of one policy's error less another's, at the same values.
    """
    pair, steps = policies.pair, spectra.by_step(policies.pair)
    unpaid = pair.true.with_rewards(pair.zeros(pair.states, pair.actions))
    later, remainder, discount = pair.zeros(2, 1, pair.states), 0.0, pair.true.scalar_discount
    ball = _Ball(later[0, 0], later[0, 0], 0.0, 0.0)
    for step, (length, total) in reversed(list(enumerate(_occupancies(steps)))):
        error = steps[step].error
        level = error.mean @ ball.reach
        q, true_q = (action_values(x, ball.centre[None], step) for x in (pair.fitted, pair.true))
        known = torch.stack([q - true_q, true_q - q]) + action_values(unpaid, later, step)
        known = known + discount * level * error.mass.abs() + policies.unmatched
        one_row = min(error.longest * ball.radius, error.distance * ball.span)
        added = min(math.sqrt(paths) * length * error.norm * ball.radius, paths * total * one_row)
        later, remainder = policies.largest(known, step), discount * (added + remainder)
        ball = _earlier(policies, step, q, steps[step], ball)
    return known, remainder


def _earlier(policies: PolicyClass, step: int, q: Tensor, own: Spectra, later: _Ball) -> _Ball:
    """The ball at `step`, from Q^ [1, S, A] at the `later` centre; or the box, if it is smaller."""
    discount, rows = policies.pair.true.scalar_discount, own.fitted
    uneven = discount * (rows.mean @ later.reach) * (rows.mass - rows.mass.amax(-1).median()).abs()
    scores = torch.cat([q + uneven, policies.reward_slack - q + uneven])
    span = discount * own.contraction * later.span
    radius = min(discount * rows.norm * later.radius, span * math.sqrt(len(rows.mean)) / 2)
    box = policies.fitted_box[:, step]
    balls = _around(policies.largest(scores, step), box, span, radius), _around(box, box, 0.0, 0.0)
    return min(balls, key=lambda ball: ball.radius)


def _around(ends: Tensor, box: Tensor, span: float, radius: float) -> _Ball:
    """For values that pass the `ends` [2, S] by a vector of this `span` and `radius`, in `box`."""
    centre, width = (ends[0] - ends[1]) / 2, ends.sum(0)
    reach = (box[0] - centre).maximum(box[1] + centre)
    return _Ball(centre, reach, span + float(width.max()), radius + float(width.norm()) / 2)


def _occupancies(steps: list[Spectra]) -> Iterator[tuple[float, float]]:
    """At each step, bounds on the length and on the sum of any true occupancy from one pair."""
    length = total = 1.0
    for own in steps:
        yield length, total
        rows = own.true
        longest, total = total * own.longest, total * float(rows.mass.max())
        shared, rest = total * float(rows.mean.norm()), length * rows.norm
        length = min(longest, math.sqrt(shared**2 + 2 * total * length * rows.tilt + rest**2))
