"""`learn` and `estimate`. A log is diagnosed, split, fitted, weighted, scored and reported."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from orl_torch.checks import InputError, as_floats, check_choice, check_horizon
from orl_torch.data import Log, origins
from orl_torch.models import TransitionModel
from orl_torch.modes import ordinary_mode
from orl_torch.offline import given, selection, tabulating
from orl_torch.offline.crossfit import Candidate, CrossFit, prepare
from orl_torch.offline.estimators import ESTIMATORS, Auto, CrossFitted, Estimator, custom
from orl_torch.offline.estimators.base import Inflation, gain_over, summarised, withheld
from orl_torch.offline.estimators.finite_sample import proved
from orl_torch.offline.estimators.logged import logged_value
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.findings import Estimate, Learned
from orl_torch.offline.learners import LEARNERS, Cautious, Cloning, Learner, Planner
from orl_torch.offline.learners.base import extended
from orl_torch.offline.learners.constant import Constant
from orl_torch.offline.learners.custom import Custom
from orl_torch.offline.learners.model import InModel
from orl_torch.offline.observed import api as observed
from orl_torch.offline.observed import crossfit as observed_fit
from orl_torch.offline.observed.boosting import threads_for
from orl_torch.offline.task import (
    check_plan_size,
    checked_policy,
    checked_tasks,
    has_tasks,
    keeps_steps_apart,
    widened,
)
from orl_torch.policies import TablePolicy

Method = str | Learner | Callable[[Log], TransitionModel]
INTERVALS = ("asymptotic", "finite_sample")
LONG_TABLE = 12
"""A policy of more states than this also gets a short rule."""


@ordinary_mode()
def learn(
    log: Log,
    horizon: int,
    rewards: Any = None,
    discount: float = 1.0,
    method: Method = "cautious",
    interval: str = "asymptotic",
    reward_range: tuple[float, float] | None = None,
    per_step: bool = False,
    seed: int = 0,
    allowed: Any = None,
    details: bool = False,
    estimator: str | Estimator = "auto",
) -> Any:
    """A `Learned`: a policy from `log` alone, its value, and its gain over the logger's.

    The policy is planned from all the episodes. Its value comes from five folds, each scored with
    the policy from the other four. In a state that the log never shows, the default learner takes
    each action as often as the log does overall.

    The policy is a table [H, S, A], or a `Policy` if the log has observations. Such a log takes no
    `rewards`, `allowed` or finite-sample interval, and its default learner is `Blend`.

    Args:
        rewards: [S, A], or [H, S, A] with `per_step`, in place of the log's. Tasks
            [tasks, T, S, A] give a list with one `Learned` each.
        method: "cautious", "plugin", "lcb", "spibb", "cloning", "anchors" or "fitted_q"; a
            `Learner`; or a function that fits a model to a log, to plan in.
        interval: "asymptotic", or "finite_sample", which is proved and much wider.
        reward_range: the lowest and highest reward that one step can pay, if known.
        per_step: a lone leading axis of `rewards` holds steps. Without `rewards`, the steps are
            kept apart even if the log does not show that they differ.
        seed: splits the episodes into folds.
        allowed: bool [S, A] or [H, S, A]; the policy takes no other action.
        details: also value the policy by every estimator, each constant action and a short rule.
        estimator: gives `.estimate` from the held-out episodes, as in `estimate`. The gain and
            the verdict stay the default's.
    """
    learner, judge = _learner(method), _estimator(estimator, interval)
    if log.observations is not None:
        _check_observed(interval, per_step, rewards=rewards, allowed=allowed)
        own = observed.suited(learner.learner if isinstance(learner, Custom) else learner)
        with threads_for(len(log)):
            ready = observed_fit.CrossFit(log, horizon, discount, reward_range, seed)
            return observed.learn(ready, own, judge, details)
    episodes, known = prepare(widened(log, rewards, allowed))
    tasks = checked_tasks(episodes.log, horizon, rewards, discount, reward_range, allowed, per_step)
    # A model that tells the steps apart is not judged by one that cannot.
    apart = isinstance(learner, InModel) and learner.has_steps(episodes, seed)
    apart |= keeps_steps_apart(per_step, rewards)
    found, sketch = [], origins.sketch(log)
    for task in tasks:
        fit = CrossFit(episodes, task, known, seed, apart)
        one = _learn(fit, learner, judge, interval, details)
        policy = extended(one.policy, horizon, task.allowed).to(log.state.device)
        predictor = replace(_predictor(log, origins.record(policy, sketch)), sketch=sketch)
        rule = one.rule and replace(one.rule, horizon=horizon, sketch=sketch)
        found.append(replace(one, policy=policy, predictor=predictor, rule=rule))
    return found if has_tasks(rewards) else found[0]


@ordinary_mode()
def estimate(
    log: Log,
    policy: Any,
    horizon: int,
    rewards: Any = None,
    discount: float = 1.0,
    interval: str = "asymptotic",
    reward_range: tuple[float, float] | None = None,
    per_step: bool = False,
    seed: int = 0,
    estimator: str | Estimator = "auto",
) -> Any:
    """An `Estimate` of the value of `policy`. Options are as in `learn`.

    Args:
        policy: chances [S, A] or [H, S, A], which may be zero in a state where the log shows no
            action; a function `rule(rows, step)` that gives labels [N] or chances [N, A], where
            `rows[name]` is an array; a `Policy`; or the name of the log's target column. A
            DataFrame of chances is matched to the states and actions by its labels.
        estimator: "auto", "direct", "is", "wis", "dr" or "marginal_dr"; or an `Estimator`.
    """
    chosen = _estimator(estimator, interval)
    sceptical = getattr(chosen, "sceptical", False)
    if log.observations is not None:
        _check_observed(interval, per_step, rewards=rewards)
        with threads_for(len(log)):
            ready = observed_fit.CrossFit(log, horizon, discount, reward_range, seed, sceptical)
            return observed.estimate(ready, policy, chosen)
    check_plan_size(log, check_horizon(horizon))
    policy = tabulating.as_table(policy, log, horizon)
    own = origins.is_origin(log, origins.recorded(policy))
    log = widened(log, as_floats("policy", policy), rewards)
    episodes, known = prepare(log, sceptical)
    tasks = checked_tasks(episodes.log, horizon, rewards, discount, reward_range, None, per_step)
    policy = checked_policy(episodes.log, policy, horizon, episodes.behavior)
    if isinstance(chosen, CrossFitted):
        apart = keeps_steps_apart(per_step, rewards)
        fits = (CrossFit(episodes, task, known, seed, apart) for task in tasks)
        found = [_estimate(fit, fit.given(policy), chosen, interval, own) for fit in fits]
    else:
        found = [custom.of_given(chosen, log, policy, task) for task in tasks]
        found = [given.in_sample(x, -math.inf) if own else x for x in found]
    return found if has_tasks(rewards) else found[0]


def _learn(
    fit: CrossFit, learner: Planner, judge: Estimator, interval: str, details: bool
) -> Learned:
    choice = selection.scored_choice(fit, fit.learned(learner.plan))
    if isinstance(learner, Cautious) and not fit.episodes.too_few:
        choice = selection.best(fit, choice)
    policy, today = choice.candidate.policy, fit.given(Cloning().as_logged(fit.whole))
    scored, logged = selection.with_lift(fit, choice), logged_value(fit, today)
    inflation = Inflation.of(scored)
    new = summarised(fit, scored, inflation.learned, policy, 0.025 / choice.tried)
    old = summarised(fit, logged, 1.0, today.policy)
    gain = gain_over(fit, new, old, scored.minus(logged), 0.05 / choice.tried)
    if interval == "finite_sample":
        new, old = proved(fit, (new, policy), (old, today.policy))
        lower, upper = new.lower - old.upper, new.upper - old.lower
        gain = replace(new, value=new.value - old.value, lower=lower, upper=upper, support=None)
        gain = withheld(fit, gain, new, old)
    learned = Learned(
        policy, new, old, gain, choice.name, predictor=_predictor(fit.episodes.log, policy)
    )
    learned = _detailed(fit, learned, choice.candidate) if details else learned
    if isinstance(judge, Auto):
        return learned
    return replace(learned, estimate=_judged(fit, choice.candidate, judge, interval))


def _judged(fit: CrossFit, learned: Candidate, judge: Estimator, interval: str) -> Estimate:
    if not isinstance(judge, CrossFitted):
        return custom.of_learned(
            judge, fit, zip((fold.rows for fold in fit.folds), learned.by_fold, strict=True)
        )
    scored = judge.score(Residuals(fit, learned))
    found = summarised(fit, scored, Inflation.of(scored).learned, learned.policy)
    return proved(fit, (found, learned.policy))[0] if interval == "finite_sample" else found


def _detailed(fit: CrossFit, learned: Learned, candidate: Candidate) -> Learned:
    found, labels = Residuals(fit, candidate), fit.episodes.log.action_labels
    scores = {name: make().score(found) for name, make in ESTIMATORS.items() if make is not Auto}
    estimators = {name: summarised(fit, x, Inflation.of(x).learned) for name, x in scores.items()}
    rows, constants = fit.episodes.visits.sum(0), {}
    for action in sorted(
        rows.topk(min(selection.CONSTANTS_VALUED, int((rows > 0).sum()))).indices.tolist()
    ):
        scored = selection.scored_choice(fit, fit.learned(Constant(action).plan)).scored
        constants[str(labels[action])] = summarised(fit, scored, Inflation.of(scored).given)
    learned = replace(
        learned, estimators={"auto": learned.estimate} | estimators, constants=constants
    )
    if fit.episodes.visits.any(-1).sum() <= LONG_TABLE:
        return learned
    rule, tables = tabulating.rule_of(fit, candidate)
    forbidden = 0 if fit.task.allowed is None else tables.policy * ~fit.task.allowed
    if (forbidden * fit.episodes.visits.sum(-1, keepdim=True)).any():
        return learned
    scored = selection.with_lift(fit, selection.scored_choice(fit, tables))
    value = summarised(fit, scored, Inflation.of(scored).learned, tables.policy)
    return replace(learned, rule=rule, rule_estimate=value)


def _predictor(log: Log, policy: torch.Tensor) -> TablePolicy:
    return TablePolicy(
        log.action_labels, len(policy), log.state_labels, policy, headers=log.headers
    )


def _check_observed(interval: str, per_step: bool, **tables: Any) -> None:
    observed_fit.refuse_tables(**tables)
    observed_fit.refuse_per_step(per_step)
    if interval != "asymptotic":
        raise InputError("the finite-sample interval is proved for a table, not for observations")


def _estimate(
    fit: CrossFit, target: Candidate, estimator: CrossFitted, interval: str, own: bool
) -> Estimate:
    if interval == "asymptotic":
        return given.valued(fit, target, estimator, own).at(0.025)
    # The proof holds for all policies at once, so also for the log's own.
    found = given.valued(fit, target, estimator, own and fit.diagnosis.per_step).at(0.025)
    return proved(fit, (found, target.policy))[0]


def _learner(method: Method) -> Planner:
    if isinstance(method, type):
        raise InputError(f"method must be an instance, such as {method.__name__}(), not a class")
    if isinstance(method, Learner):
        return method if isinstance(method, Planner) else Custom(method)
    if callable(method):
        return InModel(method)
    check_choice("method", method, list(LEARNERS))
    return LEARNERS[method]()


def _estimator(estimator: str | Estimator, interval: str) -> Estimator:
    check_choice("interval", interval, INTERVALS)
    if isinstance(estimator, Estimator) and not isinstance(estimator, type):
        if interval != "asymptotic" and not isinstance(estimator, CrossFitted):
            raise InputError("interval has no effect on an estimator that gives its own")
        return estimator
    check_choice("estimator", estimator, list(ESTIMATORS))
    return ESTIMATORS[str(estimator)]()
