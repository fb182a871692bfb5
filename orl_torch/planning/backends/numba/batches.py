"""A batch cut into groups that share a kernel, and its tensors as the compiled loops read them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.kernels import Kernel
from orl_torch.planning.backends.numba.jit import in_threads, loop
from orl_torch.planning.backends.sizes import group_width


class Table(NamedTuple):
    """A flattened tensor, where each lane starts [groups, width], and the length of a step."""

    flat: Any
    starts: Any
    stride: int


class Batch:
    """The members of a batch of `shape` in `groups` of `width`, for a kernel's `own` batch axes.

    A short group repeats its last member, whose results are then written more than once.
    """

    def __init__(self, shape: tuple[int, ...], own: tuple[int, ...], width: int) -> None:
        self.shape, self.width = shape, width
        by_kernel = _numbers(own, shape).argsort(kind="stable").reshape(math.prod(own), -1)
        sharing = by_kernel.shape[1]
        padded = np.arange(sharing + -sharing % self.width).clip(max=sharing - 1)
        self._members = by_kernel[:, padded].reshape(-1, self.width)
        self.groups = len(self._members)
        self.starts = lru_cache(maxsize=16)(self._starts)
        self.nothing = Table(np.zeros(0), self.starts((), 0), 0)

    def _starts(self, own: Sequence[int], size: int) -> Any:
        """Each lane's start [groups, width] in a tensor with these batch axes and `size` after."""
        return np.ascontiguousarray(size * _numbers(own, self.shape)[self._members])

    def table(self, tensor: Tensor, axes: int) -> Table:
        """`tensor`, whose last `axes` follow [..., T]."""
        tensor = unexpanded(tensor, axes)
        return self._table(floats(tensor), tensor.shape, axes)

    def empty(self, *shape: int) -> tuple[Tensor, Table]:
        """A float64 result [*batch, T, ...], and the table that writes to it."""
        array = np.empty((*self.shape, *shape))  # NumPy asks for large pages, which fault less
        return torch.from_numpy(array), self._table(array.reshape(-1), array.shape, len(shape) - 1)

    def _table(self, flat: Any, shape: Sequence[int], axes: int) -> Table:
        lead, size = shape[:-axes], math.prod(shape[-axes:])
        steps = lead[-1] if lead else 1
        return Table(flat, self.starts(lead[:-1], steps * size), size * (steps > 1))

    def run(
        self, function: Any, space: int, work: float, args: tuple[Any, ...], owner: object
    ) -> None:
        """`function(lanes, first group, last group, workspace, *args)` over all the groups.

        Each thread has a workspace of `space` lanes; a group costs `work` multiply-adds. The
        `owner` of any addresses in `args` is kept by each thread, which may outlive an interrupt.
        """
        compiled, lanes = loop(function, self.width), (0,) * self.width

        def task(first: int, last: int, owner: object = owner) -> None:
            compiled(lanes, first, last, np.zeros(space * self.width + 8), *args)

        in_threads(task, self.groups, self.groups * self.width * work)


_kept = lru_cache(maxsize=8)(Batch)


def grouped(shape: tuple[int, ...], kernel: Kernel) -> Batch:
    """The `Batch` of this `shape` for `kernel`. Small ones are kept, to spare small plans."""
    members = math.prod(shape)
    make = _kept if members <= 2**12 else Batch
    return make(shape, kernel.shape[:-4], group_width(kernel, members))


def floats(tensor: Tensor) -> Any:
    """`tensor` as a flat float64 array: a view, if it is one already."""
    return (tensor if tensor.dtype == torch.float64 else tensor.double()).numpy(force=True).ravel()


def unexpanded(tensor: Tensor, axes: int) -> Tensor:
    """With a size of one for each axis, but the last `axes`, that only repeats."""
    if tensor.is_contiguous():
        return tensor
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:-axes])]


def _numbers(own: Sequence[int], shape: Sequence[int]) -> Any:
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).reshape(-1)
