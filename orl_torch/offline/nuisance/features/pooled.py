"""Density ratios that pool all the steps of a long, stationary, Markov log of measurements.

A few people with many decisions each leave too few rows at any one step to fit a ratio. But the
ratio w(x) = d_policy(x) / d_behavior(x), averaged over the steps, balances the flow of weight: at
each x it equals the mean of what arrives there, w(x_before) * ratio_before (Liu and others, 2018).
It is found by regressing what arrives on x until that settles (Wen and others, 2020).
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from orl_torch.models.observed.ridge import Regression
from orl_torch.offline.core import constants
from orl_torch.offline.nuisance.features.basis import MAX_BASIS_ROWS, basis
from orl_torch.offline.nuisance.features.trajectories import Trajectories

if TYPE_CHECKING:
    from orl_torch.offline.nuisance.features.representation import Features

SETTLED = 1e-3
"""The mean change of the ratios at which the iteration stops."""
MAX_ITERATIONS = 100


class PooledWeights(NamedTuple):
    """The policy's discounted probability [N] of being at each row, and of also acting so."""

    visits: Tensor
    rows: Tensor


def pooled_weights(fit: "Features", ratio: Tensor, unavailable: Tensor) -> PooledWeights | None:
    """None if the log is not long and stationary, or the policy's path is not like its own.

    Args:
        ratio: each row's importance ratio [N].
        unavailable: the policy's probability [N] of an action that the log does not support there.
    """
    episodes, task = fit.episodes, fit.task
    within = episodes.step < task.horizon
    is_long = (
        constants.LONG_HORIZON <= task.horizon <= len(episodes.by_step)
        and within.sum() <= MAX_BASIS_ROWS
    )
    if not is_long or fit.diagnosis.per_step:
        return None
    density = _density_ratio(episodes, ratio, within, task.horizon)
    weights = density * ratio
    if not weights.any() or density.square().sum() > constants.POOLED_SHIFT * density.sum():
        return None
    supported = 1 - float(density @ unavailable / density.sum())
    ended = episodes.log.terminated & (episodes.step < task.horizon - 1)
    going = supported * (1 - float(weights @ ended.double() / weights.sum()))
    behavior_going = 1 - float(ended.sum() / within.sum())
    if going**task.horizon > constants.OUTLASTS * behavior_going**task.horizon:
        return None
    step = episodes.step.clamp(max=task.horizon - 1)
    rows_at_step = step.bincount(within.double())[step]
    visits = density * (task.discount * going) ** step.double() / rows_at_step
    return PooledWeights(visits, visits * ratio * supported * density.sum() / weights.sum())


def _density_ratio(episodes: Trajectories, ratio: Tensor, within: Tensor, horizon: int) -> Tensor:
    """w [N], with a mean of one over the rows `within` the horizon, and zero at the others."""
    regression = Regression(basis(episodes.x[within]))
    density = within.double()
    later = within & ~episodes.first
    for _ in range(min(horizon, MAX_ITERATIONS)):
        arriving = (density * ratio).roll(1) * episodes.continuation_weight
        arriving = torch.where(later, arriving / arriving[later].mean().clamp(min=1e-300), 1)
        excess = arriving[within] - 1
        fitted = (1 + excess - regression.fit(excess, constants.EASING)[1]).clamp(min=0)
        fitted /= fitted.mean().clamp(min=1e-300)
        change = (fitted - density[within]).abs().mean()
        density[within] = fitted
        if change < SETTLED:
            break
    return density
