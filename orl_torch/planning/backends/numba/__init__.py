"""The sweeps as Numba loops over all steps, for CPU tensors.

Numba is slow to import, so the modules that need it are imported only when a sweep runs.
"""

import math
import warnings
from functools import cache

import torch
from torch import Tensor

from orl_torch.kernels import SparseKernel
from orl_torch.mdp import MDP
from orl_torch.planning.backends.base import Request
from orl_torch.planning.backends.sizes import (
    group_width,
    is_large_table,
    is_small,
    row_length,
)
from orl_torch.planning.backends.torch import Reference
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import NUMBERS_AT_ONCE, Greedy, Soft
from orl_torch.planning.risks import Risk
from orl_torch.risk import L1, CVaR
from orl_torch.tracing import readable

LONGEST_SORTED = 256
"""An insertion sort of longer rows could take longer than torch's sort."""


class Numba:
    """Takes small steps, and the large ones where it can beat torch's threads."""

    def supports(self, request: Request) -> bool:
        if not can_read(request):
            return False
        mdp, backup = request.mdp, request.backup
        if is_small(mdp):
            return True
        if mdp.dtype != torch.float64:
            return False  # a converted copy would be large
        if request.result == "values" and backup and (eliminates(backup) or _by_states(backup)):
            return True
        # torch shares one product among its threads; the loops need a group for each.
        width = group_width(mdp.kernel, request.members)
        if is_large_table(mdp.kernel) and width == 8:
            return False
        return math.ceil(request.members / width) >= torch.get_num_threads()

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        small = is_small(backup.mdp)
        if small and _is_unbatched(backup):
            import orl_torch.planning.backends.numba.unbatched as unbatched

            return unbatched.Unbatched(backup).run(), None
        from orl_torch.planning.backends.numba import by_states, elimination, sweeps

        if not small and eliminates(backup):
            return elimination.Elimination(backup).run(), None
        if not small and _by_states(backup):
            return by_states.ByStates(backup).run(), None
        if for_gradient and isinstance(backup.choice, Soft) and backup.numbers <= NUMBERS_AT_ONCE:
            return sweeps.with_policy(backup)
        return sweeps.Backward(backup).run(), None

    def policy(self, backup: Backup, v: Tensor) -> Tensor | None:
        from orl_torch.planning.backends.numba import sweeps

        return sweeps.with_policy(backup, v)[1]

    def forward(
        self, mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        from orl_torch.planning.backends.numba import sweeps

        return sweeps.forward(mdp, policy, inflow, discount, steps)


class NumbaTails(Reference):
    """Takes one hard, stationary plan under CVaR or an L1 ball, in a kernel with short rows."""

    def supports(self, request: Request) -> bool:
        mdp, backup, kernel = request.mdp, request.backup, request.mdp.kernel
        if backup is None or not isinstance(backup.risk, Risk) or math.prod(backup.lead) > 1:
            return False
        if type(backup.risk.measure) not in (CVaR, L1) or type(backup.choice) is not Greedy:
            return False
        if backup.risk.ends is not None or isinstance(mdp.discount, Tensor):
            return False
        plain = request._replace(backup=None, inputs=backup.risk.tables)
        if mdp.dtype != torch.float64 or type(kernel) is not SparseKernel or not can_read(plain):
            return False
        return kernel.matrix.longest <= LONGEST_SORTED

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        from orl_torch.planning.backends.numba import tails

        return tails.values(backup), None


def can_read(request: Request) -> bool:
    """Whether any compiled loop could take its tensors."""
    return all(map(readable, request.tensors)) and request.compilable and _has_numba()


def eliminates(backup: Backup) -> bool:
    """Whether this is a hard, stationary plan in one large dense kernel."""
    mdp = backup.mdp
    if not (isinstance(backup.choice, Greedy) and is_large_table(mdp.kernel) and mdp.actions > 2):
        return False
    varying = mdp.kernel.shape[:-3] + mdp.rewards.shape[-3:-2] + mdp.allowed.shape[-3:-2]
    return math.prod(varying) == 1


def _by_states(backup: Backup) -> bool:
    """Whether the kernel is a large table, with too few members to give each thread its own."""
    kernel, members = backup.mdp.kernel, math.prod(backup.lead[:-1])
    few = members < torch.get_num_threads() and group_width(kernel, members) == 1
    return few and is_large_table(kernel)


def _is_unbatched(backup: Backup) -> bool:
    """Whether this is a hard plan in a stationary kernel that no batch shares, with few entries."""
    kernel = backup.mdp.kernel
    if (
        not isinstance(backup.choice, Greedy)
        or group_width(kernel, math.prod(backup.lead[:-1])) > 1
    ):
        return False
    return row_length(kernel) > 0


@cache
def _has_numba() -> bool:
    try:
        from numba.core import config
    except ImportError as error:  # as when NumPy is newer than it knows
        warnings.warn(f"planning without the compiled loops: {error}", stacklevel=1)
        return False
    return not vars(config)["DISABLE_JIT"]
