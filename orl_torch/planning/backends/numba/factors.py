"""Any built-in kernel as a list of matrix products, so that one compiled loop serves them all.

The products read and write one workspace. It holds a number for each state, then one for each
pair, then whatever lies between two factors, such as a low-rank kernel's K expectations.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.kernels import DenseKernel, Kernel, LowRankKernel, ScaledKernel, SparseKernel
from orl_torch.planning.backends.numba.batches import Batch, unexpanded
from orl_torch.planning.backends.sizes import PANELLED

DENSE, SPARSE, PICKED = range(3)
"""A table; compressed rows; or one entry in each row."""

_FIELDS = (
    *("kind", "rows", "columns"),
    *("target", "source"),  # where they begin in the workspace
    *("adds", "per_step"),
    "panels",  # where its copy begins, or -1
    *("values", "starts", "picks"),  # the addresses of its entries, row starts and columns
)
_FACTOR = np.dtype([(name, np.int64) for name in _FIELDS])


class Factors(NamedTuple):
    """`blocks` [factors, groups] says which of a factor's matrices a group takes at step 0."""

    each: Any
    blocks: Any
    states: int
    actions: int
    pairs_at: int
    size: int


class Factoring:
    """The `factors` of `kernel`, which are valid while this lives. `panels` counts their copies."""

    def __init__(self, kernel: Kernel, batch: Batch) -> None:
        states, actions = kernel.shape[-3:-1]
        self._batch, self._size, self.panels = batch, padded(states), 0
        self._each: list[tuple[int, ...]] = []
        self._blocks: list[Any] = []
        self._alive: list[Tensor] = []
        self._add(kernel, pairs_at := self._reserve(states * actions), adds=False)
        each, blocks = np.array(self._each, _FACTOR), np.array(self._blocks)
        self.factors = Factors(each, blocks, states, actions, pairs_at, self._size)

    def _add(self, kernel: Any, target: int, adds: bool) -> None:
        """The factors that write or add the expectations under `kernel` at `target`."""
        states, actions = kernel.shape[-3:-1]
        pairs = states * actions
        if isinstance(kernel, DenseKernel):
            self._dense(kernel.table, 3, (pairs, states, target, 0, adds))
        elif isinstance(kernel, LowRankKernel):
            between = self._reserve(rank := kernel.basis.shape[-2])
            self._dense(kernel.basis, 2, (rank, states, between, 0, False))
            self._dense(kernel.weights, 3, (pairs, rank, target, between, adds))
        elif isinstance(kernel, SparseKernel):
            self._sparse(kernel, target, adds)
        elif isinstance(kernel, ScaledKernel):
            between = self._reserve(rows := states * kernel.rows.actions)
            self._add(kernel.rows, between, adds=False)
            picks = torch.from_numpy(np.arange(rows).repeat(pairs // rows))
            self._picked(kernel.weights, picks, (pairs, rows, target, between, adds))
        else:
            for i, term in enumerate(kernel.terms):
                self._add(term, target, adds or i > 0)

    def _dense(self, table: Tensor, axes: int, place: tuple[int, ...]) -> None:
        table = unexpanded(table, axes)
        self._factor(DENSE, table.shape[:-axes], place, table)

    def _picked(self, weights: Tensor, picks: Tensor, place: tuple[int, ...]) -> None:
        self._factor(PICKED, weights.shape[:-2], place, weights, picks, picks)

    def _sparse(self, kernel: SparseKernel, target: int, adds: bool) -> None:
        """Rows that repeat are multiplied once and then picked, unless there are several blocks."""
        matrix, lead, pairs = kernel.matrix, kernel.shape[:-3], kernel.states * kernel.actions
        copy_of = matrix.copy_of if lead.numel() == 1 else None
        csr = matrix.whole if copy_of is None else matrix.distinct
        entries = csr.values(), csr.crow_indices(), csr.col_indices()
        if copy_of is None:
            self._factor(SPARSE, lead, (pairs, kernel.states, target, 0, adds), *entries)
        else:
            between = self._reserve(len(csr))
            self._factor(SPARSE, (), (len(csr), kernel.states, between, 0, False), *entries)
            ones = torch.from_numpy(np.ones(pairs))
            self._picked(ones, copy_of, (pairs, len(csr), target, between, adds))

    def _factor(
        self, kind: int, lead: Sequence[int], place: tuple[int, ...], values: Tensor, *index: Tensor
    ) -> None:
        steps, (rows, columns) = lead[-1] if lead else 1, place[:2]
        copied = kind == DENSE and steps == self._batch.width == 1 and rows * columns <= PANELLED
        tensors = [values.double().contiguous(), *(i.int().contiguous() for i in index)]
        addresses = (*(tensor.data_ptr() for tensor in tensors), 0, 0)[:3]
        self._each.append((kind, *place, steps > 1, self.panels if copied else -1, *addresses))
        self._blocks.append(self._batch.starts(lead[:-1], steps)[:, 0])
        self._alive += tensors
        self.panels += copied * padded(rows) * padded(columns)

    def _reserve(self, count: int) -> int:
        self._size += padded(count)
        return self._size - padded(count)


def padded(count: int) -> int:
    """Rounded up to whole vectors."""
    return count + -count % 8
