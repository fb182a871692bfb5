"""The errors that can be computed exactly."""

from typing import Any

import torch

from orl_torch.mdp import MDP
from orl_torch.metrics.budget import batch_size
from orl_torch.metrics.comparison import Comparison
from orl_torch.planning import plan


@torch.no_grad()
def pointwise_error(true: MDP, fitted: MDP, policy: Any = None) -> float:
    """max |Q^_1 - Q_1| over the allowed pairs, for `policy` or else the truly optimal one."""
    pair = Comparison(true, fitted)
    return float(pair.error(plan(pair.true).policy if policy is None else policy).max())


@torch.no_grad()
def suboptimality(true: MDP, fitted: MDP) -> float:
    """max over s of V*_1(s) - V_1(s), for the policy that is optimal in `fitted`."""
    return float(Comparison(true, fitted).gaps().max().clamp(min=0))


@torch.no_grad()
def task_agnostic_gap(true: MDP, fitted: MDP, rewards: Any) -> float:
    """The largest suboptimality over the tasks `rewards` [tasks, T, S, A]."""
    pair = Comparison(true, fitted)
    tasks = pair.true.with_rewards(rewards).rewards
    tasks = tasks.flatten(0, -4) if tasks.ndim > 2 else tasks[None, None]
    chunks = tasks.split(batch_size(pair))
    return max(0.0, *(float(pair.gaps(chunk).max()) for chunk in chunks))
