"""What a kernel costs, and whether the compiled loops can take it."""

import torch

from orl_torch.kernels import (
    DenseKernel,
    Kernel,
    LowRankKernel,
    ScaledKernel,
    SparseKernel,
    SumKernel,
)
from orl_torch.mdp import MDP

SMALL_STEP = 2**20
"""Up to this work a step, one compiled thread beats torch on all of its threads."""

PANELLED = 2**17
"""A table up to this size is copied to suit the lanes, where no batch fills them."""

PAIR_WORK = 16
"""What a pair costs beside its row, to add its reward and to compare it."""


def step_work(kernel: Kernel) -> float:
    """The multiply-adds, or their worth, of one step for one member of a batch."""
    states, actions, _ = kernel.shape[-3:]
    own = PAIR_WORK * states * actions
    if isinstance(kernel, DenseKernel):
        return own + states * actions * states
    if isinstance(kernel, LowRankKernel):
        return own + (actions + 1) * states * kernel.basis.shape[-2]
    if isinstance(kernel, SparseKernel):
        return sparse_work(states * actions, kernel.multiplied / kernel.shape[:-3].numel())
    if isinstance(kernel, ScaledKernel):
        return own + step_work(kernel.rows)
    if isinstance(kernel, SumKernel):
        return sum(map(step_work, kernel.terms))
    return own + sum(tensor.numel() for tensor in kernel.tensors) / kernel.shape[:-3].numel()


def sparse_work(pairs: int, entries: float) -> float:
    """The `step_work` of a sparse kernel, whose entries each need an index too."""
    return PAIR_WORK * pairs + 2 * entries


def group_width(kernel: Kernel, members: int) -> int:
    """How many of a batch's `members` the compiled loops take side by side."""
    sharing = members // kernel.shape[:-4].numel()
    if sharing <= 2:
        return 1
    # A large table is then read fewer times. The sums need AVX-512's 32 registers.
    wide = sharing > 16 and is_large_table(kernel)
    return 32 if wide and torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


def row_length(kernel: Kernel) -> int:
    """The one length that a small stationary kernel's rows can be copied at; zero if none suits."""
    length = kernel.states if isinstance(kernel, DenseKernel) else 0
    if isinstance(kernel, SparseKernel) and kernel.steps == 1 and kernel.matrix.copy_of is None:
        even = kernel.matrix.longest * kernel.shape[:-1].numel() <= 4 * len(kernel.keys)
        length = kernel.matrix.longest * even
    return length if kernel.steps == 1 and length * kernel.shape[-3:-1].numel() <= PANELLED else 0


def is_small(mdp: MDP) -> bool:
    """Whether one compiled thread suits a step. The loops convert other dtypes than float64."""
    limit = SMALL_STEP if mdp.dtype == torch.float64 else SMALL_STEP // 4
    return step_work(mdp.kernel) <= limit


def is_large_table(kernel: Kernel) -> bool:
    """Whether matrix products are nearly all of the work."""
    return isinstance(kernel, DenseKernel) and step_work(kernel) > SMALL_STEP


def built_in(kernel: Kernel) -> bool:
    """A subclass may have products of its own, and the loops index with 32 bits."""
    if type(kernel) in (DenseKernel, LowRankKernel):
        return True
    if type(kernel) is ScaledKernel:
        return built_in(kernel.rows)
    if type(kernel) is SumKernel:
        return all(map(built_in, kernel.terms))
    if type(kernel) is SparseKernel:
        return max(len(kernel.keys), kernel.shape[:-1].numel()) < 2**31 - 1
    return False
