"""Planning, policy evaluation and occupancy: batched, differentiable, on any device."""

from orl_torch.planning.average import AverageReward, average_reward
from orl_torch.planning.backends import backend
from orl_torch.planning.constrained import ConstrainedPlan, InfeasibleError, constrained_plan
from orl_torch.planning.endless.ending import NeverEndsError
from orl_torch.planning.solution import Solution
from orl_torch.planning.solve import backup, evaluate, occupancy, plan

__all__ = [
    "AverageReward",
    "ConstrainedPlan",
    "InfeasibleError",
    "NeverEndsError",
    "Solution",
    "average_reward",
    "backend",
    "backup",
    "constrained_plan",
    "evaluate",
    "occupancy",
    "plan",
]
