"""The errors that can be computed exactly."""

from typing import Any, NamedTuple

import torch

from orl_torch.kernels.axes import as_tasks
from orl_torch.mdp import MDP
from orl_torch.metrics.budget import chunks
from orl_torch.metrics.comparison import Comparison
from orl_torch.planning import constrained_plan, evaluate, plan


@torch.no_grad()
def pointwise_error(true: MDP, fitted: MDP, policy: Any = None) -> float:
    """max |Q^_1 - Q_1| over the allowed pairs, for `policy` or else the truly optimal one.

    Q^ is the policy's in `fitted`, and Q in `true`. `policy` is [S, A] or [..., T, S, A]; a batch
    gives its largest error. `true` and `fitted` share S, A, the horizon and the discount, and have
    no batch axes.
    """
    pair = Comparison(true, fitted)
    return float(pair.error(plan(pair.true).policy if policy is None else policy).max())


@torch.no_grad()
def suboptimality(true: MDP, fitted: MDP) -> float:
    """max over s of V*_1(s) - V_1(s), for the policy that is optimal in `fitted`.

    Both values are those in `true`, so the result is never negative. `true` and `fitted` share S,
    A, the horizon and the discount, and have no batch axes.
    """
    return float(Comparison(true, fitted).gaps().max().clamp(min=0))


@torch.no_grad()
def plugin_value(true: MDP, fitted: MDP) -> float:
    """What the plan of `fitted` is truly worth: sum_s initial(s) V_1(s), all in `true`.

    The plan keeps to the actions that both MDPs allow.
    """
    pair = Comparison(true, fitted)
    return float(evaluate(pair.true, plan(pair.fitted).policy).value)


@torch.no_grad()
def task_agnostic_gap(true: MDP, fitted: MDP, rewards: Any) -> float:
    """The largest suboptimality over the tasks `rewards` [tasks, T, S, A].

    That is max_k max_s V*_1(s; r_k) - V_1(s; r_k), for the plan of `fitted` under each r_k. The
    tasks replace the MDPs' own rewards, and one task may be given as [S, A].
    """
    pair = Comparison(true, fitted)
    tasks = as_tasks(pair.true.with_rewards(rewards).rewards)
    return max(0.0, *(float(pair.gaps(chunk).max()) for chunk in chunks(pair, tasks)))


class ConstrainedGap(NamedTuple):
    """`suboptimality` can be negative, since a plan that breaks the constraint may earn more."""

    suboptimality: float
    violation: float


@torch.no_grad()
def constrained_gap(
    true: MDP, fitted: MDP, utility: Any, threshold: float, per_step: bool = False
) -> ConstrainedGap:
    """What the constrained plan of `fitted` truly loses, and by how much it misses `threshold`.

    Each MDP maximises its value subject to V_utility >= `threshold` from the start. `utility` is
    [S, A], or [H, S, A] with `per_step`. Gives V* - V and max(0, threshold - V_utility), in `true`.
    """
    pair = Comparison(true, fitted)
    best = constrained_plan(pair.unrestricted, utility, threshold, per_step)
    policy = constrained_plan(pair.fitted, utility, threshold, per_step).policy
    gained = float(evaluate(pair.true.with_rewards(utility, per_step), policy).value)
    lost = float(best.value) - float(evaluate(pair.true, policy).value)
    return ConstrainedGap(lost, max(0.0, threshold - gained))
