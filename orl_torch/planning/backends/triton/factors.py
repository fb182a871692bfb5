"""Any built-in kernel as a sum of terms, each of which keeps its form."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from orl_torch.kernels import DenseKernel, LowRankKernel, ScaledKernel, SparseKernel
from orl_torch.kernels.csr import SparseMatrix

COPIED_FROM, COPIED_UP_TO = 2**16, 2**26
"""A transpose of this many entries is worth a copy. Any other is read where it lies."""


class Factor(NamedTuple):
    """A stack of matrices [..., T, rows, columns], dense or with compressed rows.

    Attributes:
        blocks: the matrices or, if sparse, where each row's entries start [..., T, rows].
        longest, usual: the most entries in a row, and their mean number.
        values, picks: if sparse, the entries [N] and their columns [N].
        order: where each entry lies in `values`, if not in turn.
    """

    blocks: Tensor
    rows: int
    columns: int
    longest: int
    usual: int
    values: Tensor | None = None
    picks: Tensor | None = None
    order: Tensor | None = None

    @property
    def sparse(self) -> bool:
        return self.values is not None

    @property
    def per_step(self) -> bool:
        return (self.blocks.shape[-2:-1] if self.sparse else self.blocks.shape[-3:-2]).numel() > 1


class Term(NamedTuple):
    """The product `outer @ inner`, or `outer` alone, with a `scale` [..., S, A] on each pair.

    In a `shared` term all actions of a state have one row.
    """

    outer: Factor
    inner: Factor | None = None
    scale: Tensor | None = None
    shared: bool = False


def terms_of(kernel: Any, transposed: bool) -> list[Term]:
    """The terms that add up to a built-in `kernel` or, if `transposed`, to its transpose."""
    shared = kernel.actions == 1
    if isinstance(kernel, DenseKernel):
        return [Term(_dense(kernel.table.flatten(-3, -2), transposed), shared=shared)]
    if isinstance(kernel, SparseKernel):
        return [Term(_sparse(kernel, transposed), shared=shared)]
    if isinstance(kernel, LowRankKernel):
        weights = _dense(kernel.weights.flatten(-3, -2), transposed)
        basis = _dense(kernel.basis, transposed)
        outer, inner = (basis, weights) if transposed else (weights, basis)
        return [Term(outer, inner, shared=shared)]
    if isinstance(kernel, ScaledKernel):
        return [_scaled(term, kernel.weights) for term in terms_of(kernel.rows, transposed)]
    return [term for part in kernel.terms for term in terms_of(part, transposed)]


def _scaled(term: Term, weights: Tensor) -> Term:
    return term._replace(scale=weights if term.scale is None else weights * term.scale)


def _dense(matrices: Tensor, transposed: bool) -> Factor:
    if matrices.stride()[-2:] != (matrices.shape[-1], 1):
        matrices = matrices.contiguous()
    if transposed:
        matrices = matrices.mT
        if COPIED_FROM < matrices.numel() <= COPIED_UP_TO:
            matrices = matrices.contiguous()
    rows, columns = matrices.shape[-2:]
    return Factor(matrices, rows, columns, longest=columns, usual=columns)


_patterns: WeakKeyDictionary[SparseMatrix, dict[bool, Factor]] = WeakKeyDictionary()
"""Only where the entries lie is kept, and for no longer than their matrix."""


def _sparse(kernel: SparseKernel, transposed: bool) -> Factor:
    matrix = kernel.matrix
    known = _patterns.setdefault(matrix, {})
    if transposed not in known:
        known[transposed] = _pattern(kernel, transposed)
    pattern = known[transposed]
    if pattern.order is not None and COPIED_FROM < len(pattern.order) <= COPIED_UP_TO:
        return pattern._replace(values=matrix.values.index_select(0, pattern.order), order=None)
    return pattern._replace(values=matrix.values)


def _pattern(kernel: SparseKernel, transposed: bool) -> Factor:
    """The kernel's rows, or its columns, without their values."""
    row, column, order = kernel.matrix.rows, kernel.matrix.columns, None
    rows, columns = kernel.states * kernel.actions, kernel.states
    if transposed:
        rows, columns = columns, rows
        sorted_columns, order = column.sort(stable=True)
        row, column, order = sorted_columns, row[order], order.int()
    lead = kernel.shape[:-3]
    every_row = torch.arange(lead.numel() * rows + 1, dtype=row.dtype, device=row.device)
    starts = torch.searchsorted(row, every_row, out_int32=True)
    picks = (column % columns).int()
    # Last, since it waits for the device: any stream may then read the pattern.
    longest = max(1, int(starts.diff().max()))
    usual = max(1, len(row) // (lead.numel() * rows))
    blocks = starts[:-1].view(*lead, rows)  # the last row's end lies just past this view
    return Factor(blocks, rows, columns, longest, usual, picks=picks, order=order)
