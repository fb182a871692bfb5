"""The scores of a policy that is given, and not learned, on a log of states."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from orl_torch.offline import selection, wording
from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.estimators import Auto, CrossFitted
from orl_torch.offline.estimators.base import Inflation, Valued, summarised
from orl_torch.offline.estimators.logged import logged_value
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.findings import Estimate
from orl_torch.offline.flattery import ALIKE, NEARLY_THE_SAME, unflattered
from orl_torch.offline.learners import Cautious, Cloning, Plugin
from orl_torch.offline.scores import Scored


def valued(fit: CrossFit, given: Candidate, estimator: CrossFitted, own: bool = False) -> Valued:
    """A policy that is the log's `own` by its record, or seems so, is scored as a learned one."""
    if own and not fit.episodes.too_few and (again := _learned_again(fit, given, estimator)):
        return again
    scored = estimator.score(Residuals(fit, given))
    plain = _valued(fit, scored, Inflation.of(scored).given, given)
    if fit.episodes.too_few:
        return plain
    alike = NEARLY_THE_SAME if own else ALIKE
    if isinstance(estimator, Auto) and (stand_in := unflattered(fit, given.policy, alike)):
        return _spanning_stand_in(fit, given, plain, stand_in)
    if own:
        return plain._replace(at=lambda risk: in_sample(plain.at(risk), float(fit.range[0, 0])))
    return plain


def _spanning_stand_in(
    fit: CrossFit, given: Candidate, plain: Valued, stand_in: Candidate
) -> Valued:
    scored = selection.with_lift(fit, selection.scored_choice(fit, stand_in))
    honest = _valued(fit, scored, Inflation.of(scored).learned, given)

    def both(risk: float) -> Estimate:
        """A good policy from elsewhere can raise the same alarm, so both intervals are kept."""
        found, other = honest.at(risk), plain.at(risk)
        found = replace(found, diagnosis=f"{found.diagnosis} {wording.FLATTERED}")
        return found.spanning(other.lower, other.upper)

    lead = plain.scored.value - scored.value
    return Valued(scored.widened(max(0, -lead), max(0, lead)), Inflation.of(scored).gain, both)


def in_sample(found: Estimate, least: float) -> Estimate:
    """Of a policy that was learned from the log, which may be worth as little as `least`."""
    return replace(found.spanning(least, found.upper), kind="none", question=wording.IN_SAMPLE)


def _learned_again(fit: CrossFit, given: Candidate, estimator: CrossFitted) -> Valued | None:
    """By each fold's own policy, if a built-in learner gives this one."""
    acted = fit.episodes.visits.any(-1)
    for candidate in _built_in(fit):
        if (candidate.policy - given.policy)[:, acted].abs().max() < 1e-9:
            scored = estimator.score(Residuals(fit, candidate))
            scored = selection.with_lift(fit, selection.Choice(candidate, scored))
            plain = _valued(fit, scored, Inflation.of(scored).learned, given)
            return Valued(scored, Inflation.of(scored).gain, partial(_relearned, plain))
    return None


def _built_in(fit: CrossFit) -> Iterator[Candidate]:
    yield from (fit.learned(learner.plan) for learner in (Cautious(), Plugin()))
    yield from (candidate for _, candidate in selection.rivals(fit))


def _relearned(plain: Valued, risk: float) -> Estimate:
    found = plain.at(risk)
    return replace(found, diagnosis=f"{found.diagnosis} {wording.RELEARNED}")


def as_logged(fit: CrossFit) -> Valued:
    today = fit.given(Cloning().as_logged(fit.whole))
    return _valued(fit, logged_value(fit, today), 1.0, today)


def _valued(fit: CrossFit, scored: Scored, inflation: float, given: Candidate) -> Valued:
    return Valued(scored, inflation, partial(summarised, fit, scored, inflation, given.policy))
