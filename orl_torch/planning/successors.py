"""Each pair's next states and their probabilities, as rows of equal length for a risk to read."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import any_true, sum_tolerance
from orl_torch.kernels import FunctionKernel, Kernel, SparseKernel
from orl_torch.kernels.function import RECOMPUTED_PARTS
from orl_torch.kernels.mixing import as_sparse


class Rows(NamedTuple):
    """Some rows of a kernel, whose leading axes are laid end to end as blocks.

    Attributes:
        pairs: their numbers [...], among blocks * S * A.
        following: their next states, among blocks * S, in a shape that broadcasts to `chances`.
            The number after the last stands for the end of the episode.
        chances: [..., N].
    """

    pairs: Tensor
    following: Tensor
    chances: Tensor


class Successors:
    """All rows of `kernel` in `parts`, which a `FunctionKernel` computes on demand.

    Sparse rows are grouped by their length, so that padding at most doubles them, and `order`
    puts them back into the kernel's. `used` [..., S, A] flags the rows whose lost mass counts.
    """

    def __init__(self, kernel: Kernel, used: Tensor) -> None:
        self.own = kernel.shape[:-3]
        self.order: Tensor | None = None
        self.parts: list[Callable[[], Rows]]
        self._end = self.own.numel() * kernel.states
        self._used = used.expand(kernel.shape[:-1]).flatten()
        if type(kernel) is FunctionKernel:
            runs = kernel.parts(1 / RECOMPUTED_PARTS)
            self.parts = [partial(self._computed, kernel, states) for states in runs]
            self.entries = kernel.shape[:-1].numel() * kernel.events
            return
        sparse = as_sparse(kernel)
        parts = [self._dense(kernel)] if sparse is None else self._sparse(sparse)
        self.parts = [partial(Rows, *self._ending(part)) for part in parts]
        self.entries = sum(part.chances.numel() for part in parts)
        if len(parts) > 1:
            self.order = torch.cat([part.pairs for part in parts]).argsort()

    def _dense(self, kernel: Kernel) -> Rows:
        blocks = self.own.numel()
        pairs = torch.arange(len(self._used), device=kernel.device).view(blocks, -1)
        following = torch.arange(self._end, device=kernel.device).view(blocks, 1, -1)
        return Rows(pairs, following, kernel.to_dense().reshape(blocks, -1, kernel.states))

    def _sparse(self, kernel: SparseKernel) -> list[Rows]:
        rows = kernel.keys // kernel.states
        columns = rows // kernel.shape[-3:-1].numel() * kernel.states + kernel.keys % kernel.states
        columns, values = pad(columns, (0, 1), value=self._end), pad(kernel.values, (0, 1))
        lengths = rows.bincount(minlength=len(self._used))
        starts = (lengths.cumsum(0) - lengths).where(lengths > 0, len(rows))
        lengths = lengths.clamp(min=1)
        even = int(lengths.max()) * len(lengths) <= 2 * int(lengths.sum())
        sizes = torch.zeros_like(lengths) if even else lengths.float().log2().ceil()
        parts = []
        for size in torch.unique(sizes):
            pairs = (sizes == size).nonzero()[:, 0]
            length = lengths[pairs].unsqueeze(-1)
            place = torch.arange(int(length.max()), device=kernel.device)
            entry = starts[pairs].unsqueeze(-1) + place.minimum(length - 1)  # the last one repeats
            parts.append(Rows(pairs, columns[entry], values[entry] * (place < length)))
        return parts

    def _computed(self, kernel: FunctionKernel, states: Tensor) -> Rows:
        following, chances = kernel.outcomes(states)
        actions = torch.arange(kernel.actions, device=kernel.device)
        pairs = states.unsqueeze(-1) * kernel.actions + actions
        return self._ending(Rows(pairs, following, chances.expand_as(following)))

    def _ending(self, rows: Rows) -> Rows:
        """With lost mass as one more successor. An empty row that is never used gets any."""
        pairs, following, chances = rows
        lost = 1 - chances.sum(-1, keepdim=True)
        loses = lost > sum_tolerance(lost.dtype)
        if any_true(loses.squeeze(-1) & self._used[pairs]):
            chances = torch.cat([chances, lost * loses], -1)
            return Rows(pairs, pad(following, (0, 1), value=self._end), chances)
        if any_true(lost == 1):
            chances = chances + pad((lost == 1).to(lost.dtype), (0, chances.shape[-1] - 1))
        return Rows(pairs, following, chances)
