"""From scores to an `Estimate`: of one value, or of a difference."""

import math
from dataclasses import replace

from orl_torch.offline.core import constants
from orl_torch.offline.core.problem import Problem
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.inference import wording
from orl_torch.offline.inference.scores import Interval, Scored


def bounded(fit: Problem, scored: Scored, risk: float = 0.025) -> Estimate:
    """The value and the ends that each fail with probability `risk`, as far as rewards allow."""
    estimate = Estimate(
        scored.value,
        -math.inf,
        math.inf,
        "none",
        estimator=scored.estimator,
        assumes=wording.assumption(scored, fit),
        diagnosis=wording.finding(fit.diagnosis),
        effective_size=scored.effective_size,
    )
    if fit.episodes.too_few:
        return estimate
    estimate = replace(with_interval(estimate, scored.interval(1 - risk)), kind="asymptotic")
    estimate = _with_width(fit, _within_rewards(fit, estimate))
    if question := " ".join(x.text for x in fit.diagnosis.questions if x.bias_values):
        return replace(estimate.spanning(*fit.range[:, 0].tolist()), question=question)
    return estimate


def with_interval(estimate: Estimate, interval: Interval) -> Estimate:
    """`estimate` with these ends, standard error and widenings."""
    return replace(estimate, **interval._asdict())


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
    gain = new if new.kind == "none" else with_interval(new, gap.interval(1 - risk))
    lower = gain.lower
    upper = gain.upper
    if new.kind != "none" and fit.task.has_known_range:
        least, most = fit.range[:, 0].tolist()
        lower, upper = (min(max(x, least - old.upper), most - old.lower) for x in (lower, upper))
    value = new.value - old.value
    rounding = abs(value) <= 1e-12 * float(fit.range.abs().max())
    value = min(max(0.0 if rounding else value, lower), upper)
    gain = replace(gain, value=value, lower=lower, upper=upper, support=None, one_sided=True)
    if upper - lower <= 1e-9 * float(fit.range.abs().max()):
        gain = gain.spanning(new.lower - old.upper, new.upper - old.lower, "rare_outcomes")
    return withheld(fit, gain, new, old)


def _within_rewards(fit: Problem, estimate: Estimate) -> Estimate:
    least, most = fit.range[:, 0].tolist()
    if fit.task.has_known_range:
        ends = {name: getattr(estimate, name) for name in ("value", "lower", "upper")}
        return replace(estimate, **{name: min(max(x, least), most) for name, x in ends.items()})
    if not estimate.bounded:
        return estimate
    # The logged rewards stand in for the range, less rounding.
    lower = max(estimate.lower, min(least - 1e-12 * abs(least), estimate.value))
    upper = min(estimate.upper, max(most + 1e-12 * abs(most), estimate.value))
    return replace(estimate, lower=lower, upper=upper)


def _with_width(fit: Problem, estimate: Estimate) -> Estimate:
    """Equal scores do not show that there are no others, so allow for one outcome not yet seen."""
    if estimate.upper - estimate.lower > 1e-9 * float(fit.range.abs().max()):
        return estimate
    least, most = fit.range[:, 0].tolist()
    share = 2 * constants.RARE_OUTCOME / (int(fit.episodes.group.max()) + 1)
    value = estimate.value
    if fit.task.has_known_range:
        ends = value + share * (least - value), value + share * (most - value)
        return estimate.spanning(*ends, "rare_outcomes")
    paid = fit.episodes.paid
    if span := max(most - least, float(paid.max() - paid.min())):
        return estimate.spanning(value - share * span, value + share * span, "rare_outcomes")
    return replace(estimate, lower=-math.inf, upper=math.inf, question=wording.NO_SPREAD)
