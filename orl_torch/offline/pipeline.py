"""From a represented log to what the user gets: fit, score, select and report."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

from orl_torch.offline import given, selection
from orl_torch.offline.core.results import Estimate, Learned
from orl_torch.offline.estimators import ESTIMATORS, Auto, CrossFitted, Estimator, custom
from orl_torch.offline.estimators.base import reported_scores, summarised
from orl_torch.offline.explain.distilling import short_rules
from orl_torch.offline.explain.importance import importance
from orl_torch.offline.inference import wording
from orl_torch.offline.inference.finite_sample import proved
from orl_torch.offline.inference.intervals import gain_over, withheld
from orl_torch.offline.inference.winners_curse import learned_gain
from orl_torch.offline.learners import Planner
from orl_torch.offline.nuisance.representation import Representation
from orl_torch.offline.selection import Choice

CONSTANTS_VALUED = 30


def learned_policy(
    fit: Representation, learner: Planner, estimator: Estimator, interval: str, details: bool
) -> Learned:
    """What `learn` gives for one task."""
    choice = selection.selected(fit, learner)
    scored = choice.reported()
    logged = given.as_logged(fit)
    new = summarised(choice.held_out, scored, 0.025 * choice.risk_share)
    old = logged.at(0.025)
    gain = gain_over(
        fit, new, old, learned_gain(fit, scored, logged.scored), 0.05 * choice.risk_share
    )
    if interval == "finite_sample":
        new, old = proved(fit, (new, choice.candidate.policy), (old, fit.counted_behavior()))
        gain = _proved_gain(fit, new, old)
    policy = fit.exported(choice.candidate.policy)
    learned = Learned(policy, new, old, gain, choice.name, predictor=fit.predictor(policy))
    learned = replace(learned, remarks=_remarks(fit, learned))
    if details:
        learned = _detailed(fit, learned, choice)
    if type(estimator) is Auto:
        return learned
    return replace(learned, estimate=_judged(fit, choice, estimator, interval))


def given_value(fit: Representation, policy: Any, estimator: Estimator, interval: str) -> Estimate:
    """What `estimate` gives for one task."""
    target = fit.given(policy)
    if not isinstance(estimator, CrossFitted):
        policy = fit.for_all_steps(target.candidate.policy)
        estimate = custom.of_given(estimator, fit.log, policy, fit.asked)
        return given.in_sample(estimate, -math.inf) if target.is_in_sample else estimate
    if interval == "asymptotic":
        return next(given.valued(fit, [target], estimator)).at(0.025)
    # The proof holds for all policies at once, so also for the log's own.
    is_proved = not (fit.diagnosis.per_step or fit.episodes.controls)
    target = target._replace(is_in_sample=target.is_in_sample and not is_proved)
    estimate = next(given.valued(fit, [target], estimator)).at(0.025)
    return proved(fit, (estimate, target.candidate.policy))[0]


def _remarks(fit: Representation, learned: Learned) -> str:
    remarks = []
    if learned.rival:
        remarks.append(
            f"The plan did worse on held-out episodes, so the policy is {learned.rival}."
        )
    if not learned.better and not fit.episodes.too_few:
        if learned.improvement.value < 0 and not learned.improvement.question:
            remarks.append("Keep the logging policy.")
        remarks.append(wording.determinism(fit))
    return " ".join(filter(None, remarks))


def _proved_gain(fit: Representation, new: Estimate, old: Estimate) -> Estimate:
    gain = replace(
        new,
        value=new.value - old.value,
        lower=new.lower - old.upper,
        upper=new.upper - old.lower,
        support=None,
    )
    return withheld(fit, gain, new, old)


def _judged(fit: Representation, choice: Choice, estimator: Estimator, interval: str) -> Estimate:
    if not isinstance(estimator, CrossFitted):
        return custom.of_learned(estimator, fit, choice.candidate)
    estimate = summarised(choice.held_out, choice.reported(estimator))
    if interval == "finite_sample":
        return proved(fit, (estimate, choice.candidate.policy))[0]
    return estimate


def _detailed(fit: Representation, learned: Learned, choice: Choice) -> Learned:
    """With the value by every estimator, of a short rule and of each constant action."""
    estimators = {
        name: learned.estimate if make is Auto else _judged(fit, choice, make(), "asymptotic")
        for name, make in ESTIMATORS.items()
    }
    rules = short_rules(fit, choice.candidate)
    adopted = None if rules is None else fit.adopted(rules)
    actions = fit.common_actions(CONSTANTS_VALUED)
    each = fit.held_out(chain([adopted] if adopted else [], map(fit.clone, actions)))
    if rules and adopted:
        held_out = next(each)
        scored = Choice(adopted, held_out, Auto().score(held_out)).reported()
        value = summarised(held_out, scored)
        learned = replace(learned, rule=fit.recorded(rules.policy), rule_estimate=value)
    constants = {}
    for action, held_out in zip(actions, each, strict=True):
        label = str(fit.episodes.log.action_labels[action])
        constants[label] = summarised(held_out, reported_scores(Auto(), held_out))
    return replace(
        learned,
        estimators=estimators,
        constants=constants,
        importance=importance(fit, learned.predictor),
    )
