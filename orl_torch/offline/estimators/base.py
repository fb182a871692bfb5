"""What an estimator is, and how the built-in ones turn scores into an `Estimate`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch

from orl_torch.data import Log
from orl_torch.modes import ordinary_mode
from orl_torch.offline import wording
from orl_torch.offline.crossfit import CrossFit, prepare
from orl_torch.offline.estimators.held_out import Fitted
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.findings import Estimate
from orl_torch.offline.scores import RARE_OUTCOME, Scored
from orl_torch.offline.support import support
from orl_torch.offline.task import checked_policy, checked_tasks, widened

FEWEST = 5.0
"""Below this effective sample size, the spread of a baseline's scores says nothing."""


class Inflation(NamedTuple):
    """Factors on the variance for a given policy, a learned one and its gain, set by simulation.

    The folds' scores are not independent: each fold's table comes from the others' episodes, and
    a learned policy does too. On thin logs the gain also runs a little high.
    """

    given: float
    learned: float
    gain: float

    @classmethod
    def of(cls, scored: Scored) -> "Inflation":
        if scored.estimator not in ("pooled_dr", "direct"):
            return cls(1.2, 1.7, 3.0)
        thin = 4 / max(scored.effective_size, 10)
        return cls(1.5, 1.8 + thin, 3.0 + thin)


class Valued(NamedTuple):
    """A policy's scores, the `inflation` for a difference, and its `Estimate` `at` any risk."""

    scored: Scored
    inflation: float
    at: Callable[[float], Estimate]


@runtime_checkable
class Estimator(Protocol):
    """Anything that values a policy from a log.

    It needs the one method below, and no base class. Pass an instance as `estimator=` to `estimate`
    or `learn`.
    """

    def estimate(
        self, log: Log, policy: Any, horizon: int, rewards: Any = None, discount: float = 1.0
    ) -> Estimate:
        """The value of `policy` [H, S, A] with a 95% interval. `rewards` are [T, S, A] or None."""


class CrossFitted(ABC):
    """An `Estimator` that scores each episode, given the policy's held-out residuals.

    A subclass gives `score`. The estimate is the scores' mean, and the interval comes from their
    spread.
    """

    sceptical = False
    """Whether logged propensities that the log belies are replaced."""

    @abstractmethod
    def score(self, found: Residuals) -> Scored:
        """The episodes' scores, whose mean is the estimate."""

    @ordinary_mode()
    def estimate(
        self, log: Log, policy: Any, horizon: int, rewards: Any = None, discount: float = 1.0
    ) -> Estimate:
        """The value of `policy`, [S, A] or [H, S, A], with a 95% interval."""
        episodes, known = prepare(widened(log, policy, rewards), self.sceptical)
        (task,) = checked_tasks(episodes.log, horizon, rewards, discount)
        fit = CrossFit(episodes, task, known, seed=0)
        candidate = fit.given(checked_policy(episodes.log, policy, horizon, episodes.behavior))
        scored = self.score(Residuals(fit, candidate))
        return summarised(fit, scored, Inflation.of(scored).given, candidate.policy)


def unless_dead(scored: Scored) -> Scored:
    """Without bounds if the weights rest on a handful of episodes."""
    return scored if scored.effective_size >= FEWEST else scored.widened(math.inf, math.inf)


def summarised(
    fit: CrossFit,
    scored: Scored,
    inflation: float,
    policy: torch.Tensor | None = None,
    risk: float = 0.025,
) -> Estimate:
    """As `bounded`, with the table's support for `policy`."""
    found = bounded(fit, scored, inflation, risk)
    return found if policy is None else replace(found, support=support(fit, policy))


def bounded(fit: Fitted, scored: Scored, inflation: float, risk: float = 0.025) -> Estimate:
    """The value and the ends that each fail with chance `risk`, within what the rewards allow."""
    few, value = fit.episodes.too_few, scored.value
    lower, upper = (-math.inf, math.inf) if few else scored.interval(1 - risk, inflation)
    least, most = fit.range[:, 0].tolist()
    if fit.task.has_known_range and not few:
        value, lower, upper = (min(max(x, least), most) for x in (value, lower, upper))
    elif math.isfinite(upper - lower):  # the logged rewards stand in for the range
        least, most = least - 1e-12 * abs(least), most + 1e-12 * abs(most)  # rounding
        lower, upper = max(lower, min(least, value)), min(upper, max(most, value))
    found = Estimate(
        value,
        lower,
        upper,
        "none" if few else "asymptotic",
        None,
        scored.estimator,
        wording.assumption(scored, fit.episodes.log),
        wording.finding(fit.diagnosis),
        scored.effective_size,
    )
    if few:
        return found
    if question := " ".join(x.text for x in fit.diagnosis.questions if x.bias_values):
        return replace(_with_width(fit, found).spanning(least, most), question=question)
    return _with_width(fit, found)


def _with_width(fit: Fitted, found: Estimate) -> Estimate:
    """Equal scores do not show that there are no others, so allow for one outcome not yet seen."""
    if found.upper - found.lower > 1e-9 * float(fit.range.abs().max()):
        return found
    least, most = fit.range[:, 0].tolist()
    share = 2 * RARE_OUTCOME / (int(fit.episodes.group.max()) + 1)
    if fit.task.has_known_range:
        value = found.value
        return found.spanning(value + share * (least - value), value + share * (most - value))
    paid = fit.episodes.paid
    if span := max(float(fit.range[:, 0].diff()), float(paid.max() - paid.min())):
        return found.spanning(found.value - share * span, found.value + share * span)
    return replace(found, lower=-math.inf, upper=math.inf, question=wording.NO_SPREAD)


def withheld(fit: Fitted, difference: Estimate, first: Estimate, second: Estimate) -> Estimate:
    """The `difference` of two values; while a question is open, as wide as the rewards allow."""
    asked = " ".join(x.text for x in fit.diagnosis.questions) or first.question or second.question
    if not asked:
        return difference
    least, most = fit.range[:, 0].tolist()
    lower = min(first.lower, least) - max(second.upper, most)
    upper = max(first.upper, most) - min(second.lower, least)
    return replace(difference.spanning(lower, upper), question=asked)


def gain_over(fit: Fitted, new: Estimate, old: Estimate, gap: Scored, risk: float) -> Estimate:
    """The paired difference, within what the rewards allow."""
    lower, upper = new.lower, new.upper
    if new.kind != "none":
        lower, upper = gap.interval(1 - risk, Inflation.of(gap).gain)
    if new.kind != "none" and fit.task.has_known_range:
        least, most = fit.range[:, 0].tolist()
        lower, upper = (min(max(x, least - old.upper), most - old.lower) for x in (lower, upper))
    value = new.value - old.value
    rounding = abs(value) <= 1e-12 * float(fit.range.abs().max())
    value = min(max(0.0 if rounding else value, lower), upper)
    gain = replace(new, value=value, lower=lower, upper=upper, support=None, one_sided=True)
    if upper - lower <= 1e-9 * float(fit.range.abs().max()):
        gain = gain.spanning(new.lower - old.upper, new.upper - old.lower)
    return withheld(fit, gain, new, old)
