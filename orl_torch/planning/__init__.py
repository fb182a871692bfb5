"""Planning, policy evaluation and occupancy: batched, differentiable, on any device."""

from orl_torch.planning.backends import backend
from orl_torch.planning.constrained import ConstrainedPlan, InfeasibleError, constrained_plan
from orl_torch.planning.solve import Solution, evaluate, occupancy, plan

__all__ = [
    "ConstrainedPlan",
    "InfeasibleError",
    "Solution",
    "backend",
    "constrained_plan",
    "evaluate",
    "occupancy",
    "plan",
]
