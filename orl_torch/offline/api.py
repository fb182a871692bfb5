"""`learn` and `estimate`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_floats,
    check_choice,
    check_count,
    check_range,
    check_size,
)
from orl_torch.data import Log
from orl_torch.kernels.axes import as_tasks
from orl_torch.models import TransitionModel
from orl_torch.offline.diagnostics import without_time_limit
from orl_torch.offline.findings import Estimate, Learned
from orl_torch.offline.learners.cautious import cautious_policy
from orl_torch.offline.learners.plugin import plan_among_seen, plugin_policy
from orl_torch.offline.problem import Sample, Task
from orl_torch.offline.shrinkage import ShrunkModel
from orl_torch.offline.valuation import Valuation

MAX_POLICY_NUMBERS = 2**25
"""Valuing a policy holds some twenty arrays of its size."""


@torch.no_grad()
def learn(
    log: Log,
    horizon: int,
    rewards: Any = None,
    discount: float = 1.0,
    method: str | Callable[[Log], TransitionModel] = "cautious",
    interval: str = "asymptotic",
    reward_range: tuple[float, float] | None = None,
    per_step: bool = False,
    seed: int = 0,
) -> Any:
    """A policy from `log` alone, with its value and its gain over the logging policy.

    It takes only actions seen in each state. In a state that the log never shows, it takes each
    action as often as the log does overall.

    Args:
        rewards: [S, A], or [H, S, A] with `per_step`, in place of the log's. Tasks
            [tasks, T, S, A] give a list with one `Learned` each.
        method: "cautious"; "plugin", which trusts the counts; or a function that fits a model to
            a log, to plan in. Whichever it is, the value comes from episodes it has not seen.
        interval: "asymptotic", or "finite_sample", which is proved and much wider.
        reward_range: the lowest and highest reward that one step can pay, if known.
        seed: splits the episodes into folds. The policy does not depend on it.
    """
    if not callable(method):
        check_choice("method", method, ("cautious", "plugin"))
    sample, tasks = _sample_and_tasks(log, horizon, rewards, discount, reward_range, per_step)
    planner = _planner(method)
    found = [Valuation(sample, task, interval, seed).learn(planner) for task in tasks]
    steps = torch.arange(horizon).clamp(max=tasks[0].horizon - 1)  # moot past a time limit
    found = [replace(one, policy=one.policy[steps]) for one in found]
    learned: Learned | list[Learned] = found if _has_tasks(rewards) else found[0]
    return learned


@torch.no_grad()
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
) -> Any:
    """The value of `policy`, [S, A] or [H, S, A], with a 95% interval. Options are as in `learn`.

    The policy must not have been chosen by looking at this log, unless the interval is the
    finite-sample one. A row of zeros is allowed in a state where the log shows no action.
    """
    policy = as_floats("policy", policy).to(log.state.device)
    if policy.ndim not in (2, 3):
        raise InputError(f"policy must be [S, A] or [H, S, A], not {list(policy.shape)}")
    sample, tasks = _sample_and_tasks(
        _widen(log, policy), horizon, rewards, discount, reward_range, per_step
    )
    if policy.ndim == 3 and len(policy) == horizon:
        policy = policy[: tasks[0].horizon]
    found = [Valuation(sample, task, interval, seed).estimate(policy) for task in tasks]
    estimated: Estimate | list[Estimate] = found if _has_tasks(rewards) else found[0]
    return estimated


def check_plan_size(log: Log, horizon: int, tasks: int = 1) -> None:
    """Refuse, before allocating, a log whose policies would pass the size limit."""
    sizes = {"steps": horizon, "states": len(log.state_labels), "actions": len(log.action_labels)}
    try:
        check_size("the policy", MAX_POLICY_NUMBERS, **sizes)
        check_size("the policies", tasks=tasks, **sizes)
    except InputError as error:
        hint = "Raw measurements given as the state are the usual cause: group them into bins"
        raise InputError(f"{error}. {hint}, or shorten the horizon") from None


def _has_tasks(rewards: Any) -> bool:
    return rewards is not None and as_floats("rewards", rewards).ndim > 3


def _widen(log: Log, table: Tensor) -> Log:
    """A log of bare indices does not know of the states and actions past those that it shows."""
    labels = zip((log.state_labels, log.action_labels), table.shape[-2:], strict=False)
    wider = [range(max(n, len(own))) if isinstance(own, range) else own for own, n in labels]
    return log.relabel(*wider) if len(wider) == 2 else log


def _sample_and_tasks(
    log: Log, horizon: int, rewards: Any, discount: float, reward_range: Any, per_step: bool
) -> tuple[Sample, list[Task]]:
    horizon, discount = check_count("horizon", horizon), check_range("discount", discount, 0, 1)
    log, limit = without_time_limit(log)
    steps = min(horizon, limit or horizon)
    task = partial(Task, steps, discount, reward_range=check_reward_range(log, reward_range))
    if rewards is None:
        check_plan_size(log, horizon)
        return Sample(log), [task(None)]
    rewards = as_floats("rewards", rewards).double()
    log = _widen(log, rewards)
    check_plan_size(log, horizon, rewards.shape[:-3].numel())
    sample = Sample(log)
    table = sample.model.mdp(horizon, rewards, per_step=per_step).rewards
    return sample, [task(one[:steps]) for one in as_tasks(table)]


def check_reward_range(log: Log, given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    if len(given) != 2:
        raise InputError(f"reward_range must be (lowest, highest), not {given!r}")
    low, high = (check_range("each end of reward_range", end, -math.inf) for end in given)
    if low > high or (
        log.reward is not None and not low <= log.reward.min() <= log.reward.max() <= high
    ):
        raise InputError(f"reward_range ({low:g}, {high:g}) does not hold the log's rewards")
    return low, high


def _planner(method: str | Callable[[Log], TransitionModel]) -> Callable[[ShrunkModel], Tensor]:
    if not callable(method):
        return cautious_policy if method == "cautious" else plugin_policy
    models: dict[Sample, TransitionModel] = {}  # one fit serves every task

    def plan_in_model(shrunk: ShrunkModel) -> Tensor:
        sample, task = shrunk.sample, shrunk.task
        if sample not in models:
            with torch.enable_grad():
                models[sample] = method(sample.log)
        mdp = models[sample].mdp(task.horizon, task.rewards, task.discount, per_step=True)
        mdp = mdp.to(sample.visits.device, torch.float64)
        # At each step, if the model has steps.
        tried = models[sample].visit_counts(task.horizon).to(mdp.device) > 0
        return plan_among_seen(mdp.with_allowed(tried | ~tried.any(-1, keepdim=True)), sample)

    return plan_in_model
