"""Importance weights for each row, from the full product of ratios down to a marginal one."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.offline.core import constants
from orl_torch.offline.core.episodes import LARGEST, Episodes
from orl_torch.offline.core.results import Widening
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class Weights(NamedTuple):
    """Discounted weights whose sum at each step is the chance that the policy is still going.

    Attributes:
        rows: [N].
        effective_size: in episodes, at the step where it is least.
        lost: the chance [H] that no row stands for.
    """

    rows: Tensor
    effective_size: float
    lost: Tensor


def products(episodes: Episodes, ratio: Tensor, horizon: int) -> Tensor:
    """The product [N] of each row's `ratio` and those before it, made up for censoring."""
    raw, factor = ratio * episodes.first, ratio * episodes.continuation_weight
    for rows in episodes.by_step[1:horizon]:
        raw[rows] = (raw[rows - 1] * factor[rows]).clamp(max=LARGEST)
    return raw


def windowed(held_out: HeldOut) -> Iterator[Tensor]:
    """For k = 1, 2, ..., the marginal weight k - 1 steps back, times the ratios since [N]."""
    episodes, raw = held_out.fit.episodes, held_out.marginals
    for _ in range(min(held_out.fit.task.horizon, len(episodes.by_step))):
        yield raw
        raw = torch.where(
            episodes.first, raw, raw.roll(1) * episodes.continuation_weight * held_out.ratio
        )


def normalised(held_out: HeldOut, raw: Tensor) -> Weights:
    """Self-normalise each step, so that mass leaves only by ending or by losing support."""
    episodes, task = held_out.fit.episodes, held_out.fit.task
    step = episodes.step.clamp(max=task.horizon)

    def by_step(values: Tensor) -> Tensor:
        return step.bincount(values, task.horizon + 1)[:-1]

    total, kept = by_step(raw), held_out.supported_share
    going = (by_step(raw * ~episodes.log.terminated) / total).nan_to_num(0)
    mass = task.powers * kept * pad((kept * going)[:-1], (1, 0), value=1).cumprod(0)
    rows = raw * pad((mass / total).nan_to_num(0, 0), (0, 1))[step]
    lost = mass * (total == 0)
    sizes = mass / (by_step(rows.square()) + lost.square())
    return Weights(rows, min(float(sizes.nan_to_num(torch.inf).min()), episodes.count), lost)


def doubly_robust(
    held_out: HeldOut, weights: Weights, name: str, residual: Tensor | None = None
) -> Scored:
    """V(s_0) + the sum of each row's weight times its Bellman residual."""
    fit, episodes = held_out.fit, held_out.fit.episodes
    residual = held_out.residual if residual is None else residual
    scores = held_out.initial_value + episodes.count * episodes.episode.bincount(
        weights.rows * residual
    )
    low, high = fit.task.reward_range or (0.0, 0.0)
    outcome_range = max(float(residual.abs().max()), high - low)
    floor = constants.RARE_OUTCOME * outcome_range / weights.effective_size
    scored = Scored(scores, episodes.group, name, weights.effective_size, floor)
    if fit.task.horizon == 1:
        heaviest = episodes.count * float(weights.rows.max())
        tails = (heaviest * _tail_size(sign * residual) for sign in (-1, 1))
        scored = scored._replace(unseen=Widening(*tails))
    lost = float(weights.lost @ (outcome_range + held_out.q_range))
    scored = scored.widened("unsupported", lost, lost)
    return scored.widened("unsupported", *held_out.bias_bounds(scored.value))


def _tail_size(residual: Tensor) -> float:
    """The size of the positive residuals that carry their variance: that of a rare reward, say."""
    if not (top := float(residual.max())) > 0:
        return 0.0
    tail = residual.clamp(min=0) / top
    return top * float(tail.pow(3).sum() / tail.square().sum())
