"""Sparse matrix products whose gradients stay sparse.

torch's own backward pass of a CSR product makes the matrix dense, so we write ours.
"""

import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

_GATHERED_AT_ONCE = 2**18


class SparseMatrix:
    """A matrix of `size` from its entries, which are distinct and sorted by row, then column."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, size: tuple[int, int]):
        index = torch.int32 if max(*size, len(values)) < 2**31 - 1 else torch.int64  # faster
        self.rows, self.columns = rows.to(index), columns.to(index)
        self.values, self.size = values, size

    @cached_property
    def csr(self) -> Tensor:
        return _compress(self.rows, self.columns, self.values.detach(), self.size)

    @cached_property
    def transposed_csr(self) -> Tensor:
        rows, order = self.columns.sort(stable=True)
        return _compress(rows, self.rows[order], self.values.detach()[order], self.size[::-1])

    def multiply(self, vectors: Tensor, transposed: bool = False) -> Tensor:
        """The matrix, or its transpose, times each row of `vectors` [B, N]."""
        product: Tensor = _Product.apply(self.values, vectors, self, transposed)  # type: ignore[no-untyped-call]
        return product

    def sampled_outer(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` at the stored entries only, from [B, rows] and [B, columns]."""
        return sampled_outer(left, right, self.rows, self.columns)


def sampled_outer(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`(left.T @ right)[rows, columns]`, without the full product."""
    chunk = max(1, _GATHERED_AT_ONCE // len(left))
    left, right = left.T, right.T.contiguous()
    total = left.new_empty(len(rows))
    for start in range(0, len(total), chunk):
        part = slice(start, start + chunk)
        total[part] = (left[rows[part]] * right[columns[part]]).sum(-1)
    return total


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
        csr = matrix.transposed_csr if transposed else matrix.csr
        if len(vectors) == 1:
            return (csr @ vectors[0].contiguous()).unsqueeze(0)
        return (csr @ vectors.T.contiguous()).T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (vectors,) = ctx.saved_tensors
        sides = (vectors, grad) if ctx.transposed else (grad, vectors)
        return (
            ctx.matrix.sampled_outer(*sides) if ctx.needs_input_grad[0] else None,
            ctx.matrix.multiply(grad, not ctx.transposed) if ctx.needs_input_grad[1] else None,
            None,
            None,
        )
