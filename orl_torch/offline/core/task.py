"""The question that is asked of a log, checked."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_floats,
    check_entries,
    check_horizon,
    check_range,
    check_size,
    first_true,
)
from orl_torch.data import Log
from orl_torch.data.counts import terminal_states
from orl_torch.data.frames import is_frame
from orl_torch.kernels import SparseKernel
from orl_torch.kernels.axes import as_tasks
from orl_torch.mdp import MDP

MAX_POLICY_NUMBERS = 2**25
"""Valuing a policy holds some twenty arrays of its size."""


@dataclass(frozen=True)
class Task:
    """`rewards` [T, S, A] are known exactly; if None, the log's own are estimated."""

    horizon: int
    discount: float
    rewards: Tensor | None = None
    reward_range: tuple[float, float] | None = None
    allowed: Tensor | None = None

    @property
    def powers(self) -> Tensor:
        """discount^h [H]."""
        return self.discount ** torch.arange(self.horizon, dtype=torch.float64)

    @property
    def has_known_range(self) -> bool:
        return self.rewards is not None or self.reward_range is not None

    def paid(self, log: Log, step: Tensor) -> Tensor:
        """Each row's reward [N], if it were taken at `step`."""
        if self.rewards is None:
            assert log.reward is not None
            return log.reward.double()
        return self.rewards[step.clamp(max=len(self.rewards) - 1), log.state, log.action]

    def within(self, limit: int | None) -> "Task":
        """The same task, stopped at a time limit."""
        steps = min(self.horizon, limit or self.horizon)
        rewards, allowed = (x if x is None else x[:steps] for x in (self.rewards, self.allowed))
        return Task(steps, self.discount, rewards, self.reward_range, allowed)

    def most_paid(self, log: Log, sign: int) -> tuple[float, float]:
        """The largest reward times `sign`: of a row that goes on, and of one that ends its episode.

        Rewards are the task's, or within `reward_range`, or else within those that the log shows.
        """
        if self.rewards is not None:
            going = ending = self.rewards
        elif self.reward_range is not None:
            going = ending = torch.tensor(self.reward_range, dtype=torch.float64)
        else:
            paid = self.paid(log, log.step)
            going, ending = (
                paid[x] if x.any() else paid for x in (~log.terminated, log.terminated)
            )
        return float((sign * going).max()), float((sign * ending).max())

    def return_range(self, log: Log) -> Tensor:
        """The least and the most [2, H+1] that can be earned from each step on."""
        bounds = []
        for sign in (-1, 1):
            (go, end), most = self.most_paid(log, sign), [0.0]
            for _ in range(self.horizon):
                most.append(max(end, go + self.discount * most[-1]))
            bounds.append([sign * value for value in reversed(most)])
        return torch.tensor(bounds, dtype=torch.float64)


def checked_tasks(
    log: Log,
    horizon: int,
    rewards: Any = None,
    discount: float = 1.0,
    reward_range: Any = None,
    allowed: Any = None,
    per_step: bool = True,
) -> list[Task]:
    """One task for each table of `rewards`, on the CPU; or a message that names the fault."""
    horizon, discount = check_horizon(horizon), check_range("discount", discount, 0, 1)
    reward_range = check_reward_range(log, reward_range)
    if rewards is None and log.reward is None:
        raise InputError("the log has no rewards, so rewards must be given")
    rewards, allowed = log.by_pairs("rewards", rewards), log.by_pairs("allowed", allowed)
    rewards = None if rewards is None else as_floats("rewards", rewards).double().cpu()
    if rewards is not None:
        check_entries("rewards", rewards, signed=True)
        if reward_range and (rewards * (rewards != rewards.clamp(*reward_range))).any():
            raise InputError(
                f"reward_range {reward_range} does not hold the rewards that were given"
            )
    check_plan_size(log, horizon, 1 if rewards is None else rewards.shape[:-3].numel())
    frame = _frame(log, horizon, rewards, allowed, per_step)
    if frame.allowed.ndim > 3:
        raise InputError(f"allowed must be [S, A] or [H, S, A], not {list(frame.allowed.shape)}")
    if rewards is not None and log.terminated.any():
        unpaid = rewards.movedim(-2, 0).flatten(1).any(-1) & terminal_states(log)
        if (place := first_true(unpaid)) is not None:
            warnings.warn(unpaid_reward(log.state_labels[place[0]]), stacklevel=4)
    mask = as_tasks(frame.allowed)[0] if frame.has_mask else None
    tables = [None] if rewards is None else list(as_tasks(frame.rewards))
    return [Task(horizon, discount, table, reward_range, mask) for table in tables]


def check_lone_axis(name: str, tables: Any, per_step: bool) -> None:
    """For callers whose `per_step` also changes the model, so that it is no remedy for this."""
    if tables is not None and not per_step and as_floats(name, tables).ndim == 3:
        raise InputError(
            f"{name} has one leading axis, which could hold tasks or steps: "
            f"pass {name}[:, None] for tasks, or {name}[None] for the steps of one task"
        )


def keeps_steps_apart(per_step: bool, rewards: Any) -> bool:
    """What `per_step` means where there is no lone axis of `rewards` for it to name."""
    return per_step and rewards is None


def has_tasks(rewards: Any) -> bool:
    """Whether `rewards` have an axis of tasks, so that the answer is a list."""
    return rewards is not None and as_floats("rewards", rewards).ndim > 3


def checked_policy(log: Log, policy: Any, horizon: int, filler: Tensor) -> Tensor:
    """`policy` as [H, S, A], with `filler` for its empty rows in states that have no action."""
    policy = as_floats("policy", log.by_pairs("policy", policy)).detach().cpu()
    if policy.ndim not in (2, 3):
        raise InputError(f"policy must be [S, A] or [H, S, A], not {list(policy.shape)}")
    if policy.shape[-2:] == filler.shape:
        empty = ~policy.any(-1, keepdim=True) & ~log.pair_counts().any(-1, keepdim=True)
        policy = torch.where(empty, filler.to(policy.dtype), policy)
    return _frame(log, horizon).as_policy(policy).expand(horizon, -1, -1)


def check_plan_size(log: Log, horizon: int, tasks: int = 1) -> None:
    """Refuse, before allocating, a log whose policies would pass the size limit."""
    sizes = {"steps": horizon, "states": len(log.state_labels), "actions": len(log.action_labels)}
    try:
        check_size("the policy", MAX_POLICY_NUMBERS, **sizes)
        check_size("the policies", tasks=tasks, **sizes)
    except InputError as error:
        hint = "Raw measurements are the usual cause: name them in columns.observation"
        raise InputError(f"{error}. {hint}, or shorten the horizon") from None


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


def unpaid_reward(state: object) -> str:
    return (
        f"a reward in a terminal state is never paid, since entering it ends the episode: "
        f"{state!r} has one. Pay it in the log's reward column, on the row that enters the state "
        "or on a last row in it; in an MDP, pass terminal_values"
    )


def widened(log: Log, *tables: Any) -> Log:
    """A log of bare indices does not know of the states and actions past those that it shows."""
    for table in (x for x in tables if x is not None):
        shape = table.shape if is_frame(table) else as_floats("each table", table).shape
        if len(shape) >= 2:
            labels = zip((log.state_labels, log.action_labels), shape[-2:], strict=True)
            log = log.relabel(
                *(range(max(n, len(own))) if isinstance(own, range) else own for own, n in labels)
            )
    return log


def _frame(
    log: Log, horizon: int, rewards: Any = None, allowed: Any = None, per_step: bool = True
) -> MDP:
    """An MDP of the log's size with no transitions, for its checks of the other tables."""
    states, actions = len(log.state_labels), len(log.action_labels)
    nothing = torch.zeros(0, dtype=torch.float64)
    kernel = SparseKernel(nothing.long(), nothing, (states, actions, states))
    rewards = nothing.new_zeros(states, actions) if rewards is None else rewards
    idle = None if allowed is None else ~log.pair_counts().any(-1)
    return MDP(kernel, rewards, horizon, allowed=allowed, terminal=idle, per_step=per_step)
