"""The default learner: pessimism in the shrunk model."""

import math

import torch
from torch import Tensor

from orl_torch.offline.learners.plugin import plan_among_seen
from orl_torch.offline.shrinkage import ShrunkModel

PESSIMISM = 1.0
"""The standard errors that a pair is charged."""


def cautious_policy(model: ShrunkModel) -> Tensor:
    """The plan [H, S, A] when each pair is charged for its standard error.

    The charge is net of the behavior policy's in that state, or it would reward ending early.
    """
    sample = model.sample
    error = (model.noise / (sample.visits + model.strength).clamp(min=1)).sqrt()
    rewards = model.mdp.rewards - PESSIMISM * (error - (error * sample.behavior).sum(-1, True))
    # A state where nothing was ever done is as bad as the worst thing that was.
    seen = sample.visits > 0
    worst = rewards.masked_fill(~seen, math.inf).amin((-2, -1), keepdim=True)
    rewards = torch.where(seen.any(-1, keepdim=True), rewards, worst)
    return plan_among_seen(model.mdp.with_rewards(rewards, per_step=True), sample)
