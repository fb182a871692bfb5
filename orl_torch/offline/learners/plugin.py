"""The plug-in learner."""

import torch
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.offline.problem import Sample
from orl_torch.offline.shrinkage import ShrunkModel
from orl_torch.planning import plan


def plugin_policy(model: ShrunkModel) -> Tensor:
    """The plan [H, S, A] that takes the counts at their word."""
    return plan_among_seen(model.plain, model.sample)


def plan_among_seen(mdp: MDP, sample: Sample) -> Tensor:
    """The optimal policy [H, S, A] over the actions seen in each state; as logged in a new one."""
    seen = sample.visits > 0
    known = seen.any(-1, keepdim=True)
    return torch.where(known, plan(mdp.with_allowed(seen | ~known)).policy, sample.behavior)
