"""From scores to an `Estimate`: of one value, or of a difference."""

import math
from dataclasses import replace
from typing import NamedTuple

from orl_torch.offline.core.problem import Problem
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.inference import wording
from orl_torch.offline.inference.scores import RARE_OUTCOME, Scored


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


def bounded(fit: Problem, scored: Scored, inflation: float, risk: float = 0.025) -> Estimate:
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


def _with_width(fit: Problem, found: Estimate) -> Estimate:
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


def withheld(fit: Problem, difference: Estimate, first: Estimate, second: Estimate) -> Estimate:
    """The `difference` of two values; while a question is open, as wide as the rewards allow."""
    asked = " ".join(x.text for x in fit.diagnosis.questions) or first.question or second.question
    if not asked:
        return difference
    least, most = fit.range[:, 0].tolist()
    lower = min(first.lower, least) - max(second.upper, most)
    upper = max(first.upper, most) - min(second.lower, least)
    return replace(difference.spanning(lower, upper), question=asked)


def gain_over(fit: Problem, new: Estimate, old: Estimate, gap: Scored, risk: float) -> Estimate:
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
