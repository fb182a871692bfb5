"""Planning without a last step: the fixed point of a backup, and its implicit gradients."""

from orl_torch.planning.endless.newton import FixedPoint
from orl_torch.planning.endless.solve import values, visits, with_ties

__all__ = ["FixedPoint", "values", "visits", "with_ties"]
