"""Cross-fitted values, with intervals that are calibrated by simulation but not proved."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.offline import support
from orl_torch.offline.estimators.pooled import Prefix, Scores, score_fold
from orl_torch.offline.problem import FOLDS, Sample, Task
from orl_torch.offline.shrinkage import ShrunkModel

RARE_OUTCOME = 1.5
"""After n rows an outcome of chance 3/n may not have shown yet: two standard errors of 1.5/n."""


class Scored(NamedTuple):
    """An estimate before it becomes an interval.

    Attributes:
        scores: each episode's [E]; their mean is the estimate.
        thin: a floor on the standard error, for outcomes too rare to have shown.
        below, above: how much lower and higher the truth may be, beyond sampling error.
    """

    scores: Tensor
    thin: float
    below: float
    above: float

    def minus(self, other: "Scored") -> "Scored":
        """The difference on the same episodes, in which their shared luck cancels."""
        thin = math.hypot(self.thin, other.thin)
        return Scored(
            self.scores - other.scores, thin, self.below + other.above, self.above + other.below
        )

    def interval(self, level: float, inflation: float = 1.0) -> tuple[float, float, float]:
        """The estimate, and the ends that each hold with probability `level`."""
        from scipy.special import stdtrit  # planning alone should not wait for SciPy

        count, value = len(self.scores), float(self.scores.mean())
        variance = max(inflation * float(self.scores.var()) / count, self.thin**2)
        margin = float(stdtrit(count - 1, level)) * math.sqrt(variance)
        return value, value - margin - self.below, value + margin + self.above


def cross_fit(
    whole: ShrunkModel, folds: Iterable[tuple[Tensor, ShrunkModel, Tensor]], start: Prefix
) -> Scored:
    """Score each fold's (rows, model, policy); the last two were made without those rows."""
    sample, task = whole.sample, whole.task
    parts = (score_fold(sample, *fold, start) for fold in folds)
    total = next(parts)
    for part in parts:
        total = Scores._make(map(torch.add, total, part))
    visits, values = total.visits / FOLDS, total.values / FOLDS
    unseen = support.unseen_visits(sample, task, visits)
    unsupported = support.beyond_chance(sample, visits, unseen)
    missed = float((unseen * ~unsupported).sum())
    scores = total.episodes + missed * _once_seen_residuals(sample, visits, total.residuals)
    below, above = _slack(whole, unseen * unsupported, values, float(scores.mean()))
    rounding = 1e-12 * float(scores.abs().max())
    below += float(total.new_state_risk)
    return Scored(scores, _thin(sample, task, visits, values), below + rounding, above + rounding)


def _once_seen_residuals(sample: Sample, visits: Tensor, residuals: Tensor) -> Tensor:
    """Scores [E] for the mean residual of pairs seen once, which stand in for those missed."""
    single = ((sample.visits == 1) & (visits.sum(0) > 0)).flatten()[sample.pair]
    sums = sample.log.episode_index.bincount(residuals * single)
    return sums * sample.episodes / single.sum().clamp(min=1)


def _slack(whole: ShrunkModel, unsupported: Tensor, values: Tensor, value: float) -> list[float]:
    """Replace the model's guess at each unsupported visit by the worst, then by the best."""
    sample, task, mdp = whole.sample, whole.task, whole.mdp
    unbounded = task.rewards is None and task.reward_range is None
    if unbounded and unsupported[..., sample.visits.sum(0) == 0].any():
        return [math.inf, math.inf]
    guess = mdp.rewards + task.discount * mdp.kernel.expect(values[1:])
    least, most = support.return_range(sample, task)[:, :-1, None, None]
    sides = ((guess - least, value - least[0]), (most - guess, most[0] - value))
    return [
        float((unsupported * at.clamp(min=0)).sum().minimum(room).clamp(min=0))
        for at, room in sides
    ]


def _thin(sample: Sample, task: Task, visits: Tensor, values: Tensor) -> float:
    """What one unforeseen outcome at the most heavily weighted row would change."""
    reachable = (
        values[1] if not sample.log.terminated.any() else torch.nn.functional.pad(values[1], (0, 1))
    )
    stake = float(reachable.max() - reachable.min())
    if task.rewards is None:
        paid = task.paid(sample.log, sample.log.step)
        low, high = task.reward_range or (float(paid.min()), float(paid.max()))
        stake = max(stake, high - low)
    weight = visits.sum(0) / (sample.visits + 1) * (sample.visits > 0)
    return RARE_OUTCOME * stake * float(weight.max())
