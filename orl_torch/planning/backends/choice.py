"""The one place that decides which back end runs a sweep."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import cache

import torch
from torch import Tensor

from orl_torch.checks import check_choice
from orl_torch.mdp import MDP
from orl_torch.planning.backends.sizes import (
    SMALL_STEP,
    built_in,
    group_width,
    is_large_table,
    row_length,
    step_work,
)
from orl_torch.tracing import readable, traced

STEP_OVERHEAD = 2e5
"""What torch's calls cost a step, in multiply-adds: about 70 microseconds."""

FREE_SWEEPS, FREE_WORK = 2, 1e8
"""Until a process has run this many sweeps and this much work, it does not load the compiler."""

LONG_SWEEP = 1e10
"""A sweep that would take torch seconds may wait for the compiler, even as the first."""


class Backend(Enum):
    """All but the first may finish early. The last two give only a hard plan's values."""

    REFERENCE = auto()
    TORCH = auto()  # the reference's backups
    COMPILED = auto()
    LONE = auto()  # compiled, for a small kernel that no batch shares
    ELIMINATION = auto()  # for a large dense one


_wanted = ContextVar("backend", default="auto")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, sweeps use the back ends that `name` says.

    "reference" is the plain torch loop. "compiled" uses the compiled loops wherever they suit,
    from the first sweep on, so that results do not depend, even by rounding, on what ran before.
    "auto" is the default, and does so only once the process has shown that it has work for them.
    """
    check_choice("backend", name, ("auto", "compiled", "reference"))
    token = _wanted.set(name)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def repeatable() -> Iterator[None]:
    """For a search, which a change of rounding could send elsewhere: no "auto"."""
    with backend("reference" if _wanted.get() == "reference" else "compiled"):
        yield


class _Patience:
    """Loading Numba takes half a second, and compiling seconds: more than a few small plans."""

    def __init__(self) -> None:
        self.sweeps, self.work, self.over = 0, 0.0, False

    def note(self, work: float) -> None:
        self.over |= work >= LONG_SWEEP or (self.sweeps >= FREE_SWEEPS and self.work >= FREE_WORK)
        self.sweeps, self.work = self.sweeps + 1, self.work + work


_patience = _Patience()


def choose(
    mdp: MDP, batch: Sequence[int], *inputs: Tensor, hard: bool = False, counts: bool = False
) -> Backend:
    """The back end for a sweep through `mdp` with this `batch` shape and further `inputs`.

    `hard` says that it is a hard plan's values. `counts` says that a user asked for it, and
    that it is not the gradient or the policy of an earlier one.
    """
    tensors = (*mdp.kernel.tensors, mdp.rewards, mdp.allowed, mdp.terminal, *inputs)
    if _wanted.get() == "reference" or traced() or not all(map(readable, tensors)):
        return Backend.REFERENCE
    work, members = step_work(mdp.kernel), math.prod(batch)
    if counts:
        _patience.note(mdp.horizon * (STEP_OVERHEAD + members * work))
    waits = _wanted.get() == "auto" and not _patience.over
    if waits or not _compilable(mdp):
        return Backend.TORCH
    small = SMALL_STEP if mdp.dtype == torch.float64 else SMALL_STEP // 4  # the loops convert
    if work > small:
        return _for_large(mdp, members, hard)
    lone = hard and group_width(mdp.kernel, members) == 1 and row_length(mdp.kernel)
    return Backend.LONE if lone else Backend.COMPILED


def _compilable(mdp: MDP) -> bool:
    """The loops check no index, so an MDP whose fields were set to disagree must not reach them."""
    pairs, steps = mdp.kernel.shape[-3:-1], ((), (1,), (mdp.horizon,))
    shapes = mdp.kernel.shape[:-1], mdp.rewards.shape, mdp.allowed.shape
    agree = all(shape[-2:] == pairs and shape[-3:-2] in steps for shape in shapes)
    return agree and mdp.terminal.shape == pairs[:1] and built_in(mdp.kernel) and _has_numba()


@cache
def _has_numba() -> bool:
    try:
        from numba.core import config
    except ImportError as error:  # as when NumPy is newer than it knows
        warnings.warn(f"planning without the compiled loops: {error}", stacklevel=1)
        return False
    return not vars(config)["DISABLE_JIT"]


def _for_large(mdp: MDP, members: int, hard: bool) -> Backend:
    """torch shares one product among its threads; the compiled loops need a group for each."""
    kernel, width = mdp.kernel, group_width(mdp.kernel, members)
    if mdp.dtype != torch.float64:
        return Backend.TORCH  # a converted copy would be large
    alike = kernel.shape[:-3] + mdp.rewards.shape[-3:-2] + mdp.allowed.shape[-3:-2]
    if is_large_table(kernel) and hard and mdp.actions > 2 and math.prod(alike) == 1:
        return Backend.ELIMINATION
    if is_large_table(kernel) and width == 8:
        return Backend.TORCH
    busy = math.ceil(members / width) >= torch.get_num_threads()
    return Backend.COMPILED if busy else Backend.TORCH
