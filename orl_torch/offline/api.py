"""`learn` and `estimate`: their arguments, and the choice of a learner and an estimator."""

from collections.abc import Callable
from typing import Any

from orl_torch.checks import InputError, check_choice
from orl_torch.data import Log
from orl_torch.models import TransitionModel
from orl_torch.modes import ordinary_mode
from orl_torch.offline import pipeline
from orl_torch.offline.core.task import has_tasks
from orl_torch.offline.estimators import ESTIMATORS, CrossFitted, Estimator
from orl_torch.offline.learners import LEARNERS, Learner, Planner
from orl_torch.offline.learners.custom import Custom
from orl_torch.offline.learners.model import InModel
from orl_torch.offline.nuisance.choice import represented
from orl_torch.offline.nuisance.representation import Request

Method = str | Learner | Callable[[Log], TransitionModel]
INTERVALS = ("asymptotic", "finite_sample")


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
    """A `Learned`: a policy from `log` alone, its value, and its gain over the logging policy's.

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
    learner = as_planner(method)
    judge = _estimator(estimator, interval)
    request = Request(
        horizon, rewards, discount, reward_range, allowed, per_step, seed, interval, learner=learner
    )
    with represented(log, request) as fits:
        each = [pipeline.learned_policy(fit, learner, judge, interval, details) for fit in fits]
    return each if has_tasks(rewards) else each[0]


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
    request = Request(
        horizon,
        rewards,
        discount,
        reward_range,
        per_step=per_step,
        seed=seed,
        interval=interval,
        sceptical=getattr(chosen, "sceptical", False),
        policies=[policy],
    )
    with represented(log, request) as fits:
        each = [pipeline.given_value(fit, policy, chosen, interval) for fit in fits]
    return each if has_tasks(rewards) else each[0]


def as_planner(method: Method) -> Planner:
    """The learner that `method` names, is or implies."""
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
