"""Sparse matrix products whose gradients stay sparse.

torch's own backward pass of a CSR product makes the matrix dense, so we write ours.
"""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from orl_torch.modes import full_precision
from orl_torch.tracing import row_by_row

_GATHERED_AT_ONCE = 2**18
_GATHERED_ON_A_GPU = 2**24
"""There, launches cost more than cache misses."""
_MERGED_FROM = 2**17


class SparseMatrix:
    """A matrix of `size` from its entries, which are distinct and sorted by row, then column.

    Products run over its distinct rows: tables often repeat one row for many actions.
    """

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, size: tuple[int, int]):
        index = torch.int32 if max(*size, len(values)) < 2**31 - 1 else torch.int64  # faster
        self.rows, self.columns, self.values = rows.to(index), columns.to(index), values
        self.distinct = _compress(self.rows, self.columns, values.detach(), size)
        self.copy_of: Tensor | None = None
        if (
            len(values) >= _MERGED_FROM
            and (first := _first_copies(self.distinct, rows)) is not None
        ):
            original = first == torch.arange(size[0], device=first.device)
            self.copy_of, kept = (original.cumsum(0) - 1)[first], original[rows]
            entries = self.copy_of[rows[kept]].to(index), self.columns[kept], values.detach()[kept]
            self.distinct = _compress(*entries, (int(original.sum()), size[1]))

    @cached_property
    def longest(self) -> int:
        """The most entries in a row."""
        return int(self.distinct.crow_indices().diff().max())

    @cached_property
    def whole(self) -> Tensor:
        """With every row, repeated or not."""
        if self.copy_of is None:
            return self.distinct
        size = len(self.copy_of), self.distinct.shape[1]
        return _compress(self.rows, self.columns, self.values.detach(), size)

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """The entries, row starts and columns of `whole` in NumPy, with unsigned 32-bit indices."""
        csr = self.whole
        index = (x.numpy().view("uint32") for x in (csr.crow_indices(), csr.col_indices()))
        return csr.values().numpy(), *index

    @cached_property
    def transposed(self) -> Tensor:
        csr = self.distinct
        rows, order = csr.col_indices().sort(stable=True)
        columns = torch.repeat_interleave(csr.crow_indices().diff())
        return _compress(rows, columns[order], csr.values()[order], (csr.shape[1], csr.shape[0]))

    def product(self, vectors: Tensor, transposed: bool) -> Tensor:
        """`multiply`, outside autograd."""
        if self.copy_of is None:
            return _times(self.transposed if transposed else self.distinct, vectors)
        copy_of = self.copy_of.expand(len(vectors), -1)
        if transposed:
            merged = vectors.new_zeros(len(vectors), len(self.distinct))
            return _times(self.transposed, merged.scatter_add_(1, copy_of, vectors))
        return _times(self.distinct, vectors).gather(1, copy_of)

    def multiply(self, vectors: Tensor, transposed: bool = False) -> Tensor:
        """The matrix, or its transpose, times each row of `vectors` [B, N]."""
        if not torch.is_grad_enabled():
            return self.product(vectors, transposed)
        product: Tensor = _Product.apply(self.values, vectors, self, transposed)  # type: ignore[no-untyped-call]
        return product

    def sampled_outer(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` at the stored entries only, from [B, rows] and [B, columns]."""
        return sampled_outer(left, right, self.rows, self.columns)


def sampled_outer(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`(left.T @ right)[rows, columns]`, without the full product."""
    chunk = max(1, _at_once(left) // len(left))
    if len(rows) <= chunk:
        return (left.T[rows] * right.T[columns]).sum(-1)
    left, right = left.T, right.T.contiguous()
    total = left.new_empty(len(rows))
    for start in range(0, len(total), chunk):
        part = slice(start, start + chunk)
        total[part] = (left[rows[part]] * right[columns[part]]).sum(-1)
    return total


def _at_once(tensor: Tensor) -> int:
    return _GATHERED_AT_ONCE if tensor.is_cpu else _GATHERED_ON_A_GPU


def _times(csr: Tensor, vectors: Tensor) -> Tensor:
    if not vectors.is_cpu and torch.are_deterministic_algorithms_enabled():
        return _times_in_order(csr, vectors)
    if len(vectors) == 1:
        return (csr @ vectors[0].contiguous()).unsqueeze(0)
    product = vectors.new_empty(len(vectors), len(csr))
    chunk = max(8, _at_once(vectors) // len(csr))  # so that the transposes stay in the cache
    for part, out in zip(vectors.split(chunk), product.split(chunk), strict=True):
        out.copy_((csr @ part.T.contiguous()).T)
    return product


def _times_in_order(csr: Tensor, vectors: Tensor) -> Tensor:
    """cuSPARSE may add in any order, whatever torch is told. A weighted bag is the same sum."""
    sums = embedding_bag(
        csr.col_indices(),
        vectors.detach().T.contiguous(),
        csr.crow_indices(),
        mode="sum",
        per_sample_weights=csr.values(),
        include_last_offset=True,
    )
    return sums.T.contiguous()


def _first_copies(csr: Tensor, rows: Tensor) -> Tensor | None:
    """For each row, the first that equals it; None if merging them would save under a fifth."""
    starts, own = csr.crow_indices().long(), torch.arange(len(csr), device=csr.device)
    probe = torch.rand(csr.shape[1], generator=torch.Generator().manual_seed(0), dtype=csr.dtype)
    group = _times(csr, probe.to(csr.device)[None])[0].nan_to_num().unique(return_inverse=True)[1]
    first, sizes = (
        own.scatter_reduce(0, group, own, "amin", include_self=False)[group],
        starts.diff(),
    )
    first = torch.where(sizes[first] == sizes, first, own)
    if sizes[first != own].sum() < 0.2 * len(rows):
        return None
    # Equal products only suggest equal rows, so compare the entries themselves.
    twin = torch.arange(len(rows), device=rows.device) + (starts[first] - starts[:-1])[rows]
    differs = (csr.values() != csr.values()[twin]) | (csr.col_indices() != csr.col_indices()[twin])
    return first.index_put_((rows[differs],), rows[differs])


def _compress(rows: Tensor, columns: Tensor, values: Tensor, size: tuple[int, int]) -> Tensor:
    every_row = torch.arange(size[0] + 1, dtype=rows.dtype, device=rows.device)
    starts = torch.searchsorted(rows, every_row).to(rows.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(starts, columns, values, size, check_invariants=False)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, vectors: Tensor, matrix: SparseMatrix, transposed: bool
    ) -> Tensor:
        ctx.matrix, ctx.transposed = matrix, transposed
        ctx.save_for_backward(vectors)
        return matrix.product(vectors, transposed)

    @staticmethod
    @row_by_row
    @full_precision
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (vectors,) = ctx.saved_tensors
        sides = (vectors, grad) if ctx.transposed else (grad, vectors)
        return (
            ctx.matrix.sampled_outer(*sides) if ctx.needs_input_grad[0] else None,
            ctx.matrix.multiply(grad, not ctx.transposed) if ctx.needs_input_grad[1] else None,
            None,
            None,
        )
