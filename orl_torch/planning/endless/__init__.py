"""Planning without a last step: the fixed point of a backup, and its implicit gradients."""

from orl_torch.planning.endless.solve import Solved, values, visits

__all__ = ["Solved", "values", "visits"]
