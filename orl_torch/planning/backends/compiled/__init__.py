"""The sweeps as Numba loops over all steps, for CPU tensors. Importing this imports Numba."""

from orl_torch.planning.backends.compiled.elimination import Elimination
from orl_torch.planning.backends.compiled.lone import Lone
from orl_torch.planning.backends.compiled.sweeps import Backward, forward, with_policy

__all__ = ["Backward", "Elimination", "Lone", "forward", "with_policy"]
