"""The scores of a policy that is given, and not learned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from orl_torch.data import Log
from orl_torch.models import TabularModel
from orl_torch.offline import selection
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.estimators import Auto, CrossFitted
from orl_torch.offline.estimators.base import reported_scores, summarised
from orl_torch.offline.estimators.logged import reported_logged_value
from orl_torch.offline.inference import wording
from orl_torch.offline.inference.intervals import bounded
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.learners import Cautious, Plugin
from orl_torch.offline.learners.model import InModel
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.representation import Given, Representation


class Valued(NamedTuple):
    """A policy's scores, and its `Estimate` `at` any risk."""

    scored: Scored
    at: Callable[[float], Estimate]


def valued(
    fit: Representation, policies: Sequence[Given | None], estimator: CrossFitted
) -> Iterator[Valued]:
    """Of each of the `policies`, of which None is the behavior policy."""
    each = fit.held_out(given.candidate for given in policies if given is not None)
    for given in policies:
        yield as_logged(fit) if given is None else _valued(given, next(each), estimator)


def as_logged(fit: Representation) -> Valued:
    """The behavior policy's own value."""
    scored = reported_logged_value(fit)

    def at(risk: float) -> Estimate:
        return replace(bounded(fit, scored, risk), support=fit.behavior_support())

    return Valued(scored, at)


def in_sample(estimate: Estimate, least: float) -> Estimate:
    """Of a policy that was learned from the log, which may be worth as little as `least`."""
    estimate = estimate.spanning(least, estimate.upper, "selection_bias")
    return replace(estimate, kind="none", question=wording.IN_SAMPLE)


def _valued(given: Given, held_out: HeldOut, estimator: CrossFitted) -> Valued:
    """A policy that is the log's own by its record, or seems so, is scored as a learned one."""
    fit = held_out.fit
    can_split = not fit.episodes.too_few
    if given.is_in_sample and can_split and (again := _learned_again(given, held_out, estimator)):
        return again
    scored = reported_scores(estimator, held_out)
    plain = Valued(scored, partial(summarised, held_out, scored))
    if not can_split:
        return plain
    if isinstance(estimator, Auto):
        suspects = Cautious(), Plugin(), InModel(_per_step_counts)
        policy = given.candidate.policy
        if stand_in := fit.without_selection_bias(policy, suspects, given.is_in_sample):
            return _spanning(plain, selection.scored_choice(fit, stand_in), estimator)
    if given.is_in_sample:
        return plain._replace(at=lambda risk: in_sample(plain.at(risk), float(fit.range[0, 0])))
    return plain


def _per_step_counts(log: Log) -> TabularModel:
    return TabularModel(log.state_labels, log.action_labels, "zero", per_step=True).fit(log)


def _spanning(plain: Valued, stand_in: selection.Choice, estimator: CrossFitted) -> Valued:
    """A good policy from elsewhere can raise the same alarm, so both intervals are kept."""
    scored = stand_in.reported(estimator)

    def at(risk: float) -> Estimate:
        estimate = summarised(stand_in.held_out, scored, risk)
        estimate = replace(estimate, diagnosis=f"{estimate.diagnosis} {wording.SELECTION_BIAS}")
        other = plain.at(risk)
        return estimate.spanning(other.lower, other.upper, "selection_bias")

    lead = plain.scored.value - scored.value
    return Valued(scored.reaching("selection_bias", lead), at)


def _learned_again(given: Given, held_out: HeldOut, estimator: CrossFitted) -> Valued | None:
    """By each fold's own policy, if a built-in learner gives this one."""
    fit = held_out.fit
    plans = (x for x in _built_in(fit) if fit.is_plan(given.candidate.policy, x.policy))
    if (plan := next(plans, None)) is None:
        return None
    scored = selection.scored_choice(fit, plan).reported(estimator)

    def at(risk: float) -> Estimate:
        estimate = summarised(held_out, scored, risk)
        return replace(estimate, diagnosis=f"{estimate.diagnosis} {wording.RELEARNED}")

    return Valued(scored, at)


def _built_in(fit: Representation) -> Iterator[Candidate]:
    for learner in (Cautious(), Plugin()):
        yield from fit.candidates(learner).values()
    yield from (candidate for _, candidate in selection.rivals(fit))
