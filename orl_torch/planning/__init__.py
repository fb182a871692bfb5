"""Planning, policy evaluation and occupancy: batched, differentiable, on any device."""

from orl_torch.planning.solve import Solution, evaluate, occupancy, plan

__all__ = ["Solution", "evaluate", "occupancy", "plan"]
