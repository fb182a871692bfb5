"""The scores of a policy that is given, and not learned, on a log of states."""

from dataclasses import replace
from functools import partial

from orl_torch.offline import selection, wording
from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.estimators import Auto, CrossFitted
from orl_torch.offline.estimators.base import Inflation, Valued, summarised
from orl_torch.offline.estimators.logged import logged_value
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.findings import Estimate
from orl_torch.offline.flattery import unflattered
from orl_torch.offline.learners import Cloning
from orl_torch.offline.scores import Scored


def valued(fit: CrossFit, given: Candidate, estimator: CrossFitted) -> Valued:
    """If it seems to have been planned from this log, it is scored as a learned policy is."""
    scored = estimator.score(Residuals(fit, given))
    plain = _valued(fit, scored, Inflation.of(scored).given, given)
    checked = isinstance(estimator, Auto) and not fit.episodes.too_few
    if not (checked and (stand_in := unflattered(fit, given.policy))):
        return plain
    scored = selection.with_lift(fit, selection.scored_choice(fit, stand_in))
    honest = _valued(fit, scored, Inflation.of(scored).learned, given)

    def both(risk: float) -> Estimate:
        """A good policy from elsewhere can raise the same alarm, so both intervals are kept."""
        found, other = honest.at(risk), plain.at(risk)
        found = replace(found, diagnosis=f"{found.diagnosis} {wording.FLATTERED}")
        return found.spanning(other.lower, other.upper)

    lead = plain.scored.value - scored.value
    return Valued(scored.widened(max(0, -lead), max(0, lead)), Inflation.of(scored).gain, both)


def as_logged(fit: CrossFit) -> Valued:
    today = fit.given(Cloning().as_logged(fit.whole))
    return _valued(fit, logged_value(fit, today), 1.0, today)


def _valued(fit: CrossFit, scored: Scored, inflation: float, given: Candidate) -> Valued:
    return Valued(scored, inflation, partial(summarised, fit, scored, inflation, given.policy))
