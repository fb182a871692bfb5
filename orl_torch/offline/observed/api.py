"""`learn` and `estimate` for a log of observations."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.offline import selection
from orl_torch.offline.estimators import ESTIMATORS, Auto, CrossFitted, Estimator, custom
from orl_torch.offline.estimators.base import Inflation, Valued, bounded, gain_over
from orl_torch.offline.findings import Estimate, Learned
from orl_torch.offline.learners import Blend, Cautious, Cloning, Learner, Planner
from orl_torch.offline.learners.approximate import Approximate
from orl_torch.offline.observed import reading, targets
from orl_torch.offline.observed.crossfit import Candidate, CrossFit, refuse_tables
from orl_torch.offline.observed.residuals import Residuals, judged
from orl_torch.offline.observed.scoring import logged_value, score, summarised
from orl_torch.policies import Policy


def suited(learner: Learner | None) -> Learner:
    """`Blend` in place of a table's default; or a message, if `learner` needs a table."""
    if type(learner) is Cautious and vars(learner) != vars(Cautious()):
        raise InputError("with observations, set the pessimism of blend, anchors or fitted_q")
    if learner is None or type(learner) is Cautious:
        return Blend()
    if isinstance(learner, Planner) and not isinstance(learner, Approximate | Cloning):
        raise InputError(
            f"the learner {name_of(learner)} needs a log of states: "
            "with observations, choose anchors, fitted_q or cloning"
        )
    if isinstance(learner, Approximate):
        refuse_tables(state_features=learner.state_features)
    return learner


def learn(fit: CrossFit, learner: Learner, judge: Estimator, details: bool) -> Learned:
    """The learner's first candidate, unless another is clearly better on held-out episodes."""
    named = _candidates(fit, learner)
    if isinstance(learner, Blend) and not fit.episodes.too_few:
        named |= _rivals(fit)
    each = _judged(fit, named.values())
    found = next(each)
    name, plan, lead = next(iter(named)), score(Auto(), found), 0.0
    scored, tried = plan, 1
    for rival, other in zip(list(named)[1:], each, strict=True):
        if (bound := selection.least_lead(own := score(Auto(), other), plan)) > lead:
            name, found, scored, lead, tried = rival, other, own, bound, len(named)
    chosen, logged = named[name], logged_value(fit)
    new = summarised(found, scored, Inflation.of(scored).learned, 0.025 / tried)
    old = bounded(fit, logged, 1.0)
    gain = gain_over(fit, new, old, scored.minus(logged), 0.05 / tried)
    policy = fit.marked(chosen.policy)
    learned = Learned(policy, new, old, gain, name if tried > 1 else None, predictor=policy)
    learned = _detailed(learned, chosen, found) if details else learned
    if isinstance(judge, Auto):
        return learned
    return replace(learned, estimate=_by(judge, chosen, found))


def estimate(fit: CrossFit, policy: Any, estimator: Estimator) -> Estimate:
    policy, chances = given_chances(fit, policy)
    if not isinstance(estimator, CrossFitted):
        return custom.of_given(estimator, fit.episodes.log, policy, fit.task)
    return next(valued(fit, [chances], estimator)).at(0.025)


def given_chances(fit: CrossFit, policy: Any) -> tuple[Any, Tensor]:
    """A policy in any form as a `Policy`, unless it is a column; and its chances [N, A]."""
    log, task, columns = fit.episodes.log, fit.task, fit.episodes.observations.columns
    if isinstance(policy, str):
        within = fit.episodes.step < task.horizon
        return policy, targets.column_chances(log, policy) * within.unsqueeze(-1)
    targets.check_unseen(policy, log)
    policy = targets.as_policy(policy, log.action_labels, task.horizon, columns)
    return policy, fit.chances(Candidate(policy, [policy] * fit.episodes.folds))


def valued(
    fit: CrossFit, chances: Sequence[Tensor | None], estimator: CrossFitted
) -> Iterator[Valued]:
    """Of given policies, by their `chances` [N, A]. None is the logging policy."""
    each = judged(fit, (x for x in chances if x is not None))
    for one in chances:
        if one is None:
            yield Valued(logged := logged_value(fit), 1.0, partial(bounded, fit, logged, 1.0))
            continue
        scored = score(estimator, found := next(each))
        inflation = Inflation.of(scored).given
        yield Valued(scored, inflation, partial(summarised, found, scored, inflation))


def _candidates(fit: CrossFit, learner: Learner) -> dict[str, Candidate]:
    if isinstance(learner, Approximate):
        return learner.candidates(fit)
    if isinstance(learner, Cloning):
        return {"": fit.clone()}
    episodes, task = fit.episodes, fit.task

    def own(fold: int | None) -> Policy:
        log = episodes.log.select(episodes.training(fold, len(episodes.log)).sort().values)
        with torch.enable_grad():
            policy = learner.policy(log, fit.horizon, None, task.discount)
        if isinstance(policy, Policy) and policy.action_labels == log.action_labels:
            return policy
        return targets.as_policy(
            policy, log.action_labels, fit.horizon, episodes.observations.columns
        )

    return {"": Candidate(*fit.each(own))}


def _rivals(fit: CrossFit) -> dict[str, Candidate]:
    """The clone, and the commonest actions."""
    labels, common = fit.episodes.log.action_labels, _commonest(fit, selection.CONSTANT_RIVALS)
    constants = {selection.CONSTANT.format(labels[a]): fit.clone(a) for a in common}
    return {selection.CLONE: fit.clone(), **constants}


def _commonest(fit: CrossFit, count: int) -> list[int]:
    rows = fit.episodes.visits.sum(0) * fit.episodes.chances.any(0)
    return sorted(rows.topk(min(count, int((rows > 0).sum()))).indices.tolist())


def _judged(fit: CrossFit, candidates: Iterable[Candidate]) -> Iterator[Residuals]:
    return judged(fit, map(fit.chances, candidates))


def _by(judge: Estimator, chosen: Candidate, found: Residuals) -> Estimate:
    episodes = found.fit.episodes
    if isinstance(judge, CrossFitted):
        scored = score(judge, found)
        return summarised(found, scored, Inflation.of(scored).learned)
    held_out = map(episodes.held_out, range(episodes.folds))
    return custom.of_learned(judge, found.fit, zip(held_out, chosen.by_fold, strict=True))


def _detailed(learned: Learned, chosen: Candidate, found: Residuals) -> Learned:
    fit, labels = found.fit, found.fit.episodes.log.action_labels
    others = {
        name: _by(make(), chosen, found) for name, make in ESTIMATORS.items() if make is not Auto
    }
    rule, actions = reading.rule_of(fit, chosen), _commonest(fit, selection.CONSTANTS_VALUED)
    each = _judged(fit, [rule, *map(fit.clone, actions)])
    rule_estimate, constants = _by(Auto(), rule, next(each)), {}
    for action, own in zip(actions, each, strict=True):
        scored = score(Auto(), own)
        constants[str(labels[action])] = summarised(own, scored, Inflation.of(scored).given)
    return replace(
        learned,
        estimators={"auto": learned.estimate} | others,
        constants=constants,
        rule=fit.marked(rule.policy),
        rule_estimate=rule_estimate,
        importance=reading.importance(fit, chosen.policy),
    )
