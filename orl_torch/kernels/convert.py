"""Kernels from the arrays that users hold."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, all_valid, any_true, as_floats, as_indices
from orl_torch.kernels.axes import ravel
from orl_torch.kernels.base import Kernel
from orl_torch.kernels.dense import DenseKernel
from orl_torch.kernels.sparse import SparseKernel


def as_kernel(table: Any, name: str = "transitions") -> Kernel:
    """A kernel from a dense [..., S, A, S] array, or a torch or SciPy sparse matrix.

    A sparse matrix is [S*A, S] with row `s*A + a`. One with more axes is [..., S, A, S]. A list
    of matrices [S, S] has one for each action.
    """
    if isinstance(table, Kernel):
        return table
    if isinstance(table, list | tuple) and table and all(getattr(x, "ndim", 0) == 2 for x in table):
        return _from_matrices(name, table)
    if isinstance(table, Tensor) and table.layout != torch.strided:
        coo = table.to_sparse_coo().coalesce()
        if coo.dense_dim():
            raise InputError(f"{name} must be sparse in all of its axes or in none")
        return _sparse(name, list(coo.indices()), coo.values(), coo.shape)
    if hasattr(table, "tocoo"):
        coo = table.tocoo()
        index = [as_indices(name, axis) for axis in coo.coords]
        return _sparse(name, index, coo.data, coo.shape)
    return DenseKernel(table, name)


def without_rows(kernel: Kernel, unused: Tensor) -> Kernel:
    """With zeros in the `unused` rows [..., S, A] if any is not finite, as 0 / 0 leaves them."""
    if isinstance(kernel, DenseKernel) and any_true(unused) and not all_valid(kernel.mass(), True):
        return DenseKernel(kernel.table.masked_fill(unused.unsqueeze(-1), 0))
    if isinstance(kernel, SparseKernel) and any_true(unused) and not all_valid(kernel.values, True):
        idle = unused.flatten()[kernel.keys // kernel.states]
        return SparseKernel(kernel.keys, kernel.values.masked_fill(idle, 0), kernel.shape)
    return kernel


def expected(kernel: Kernel, pay: Kernel) -> Tensor:
    """The sum over next states of `kernel * pay`, at the entries of a sparse one if any."""
    for sparse, other in ((kernel, pay), (pay, kernel)):
        if isinstance(sparse, SparseKernel):
            lead = kernel.shape[: -len(sparse.shape)]
            blocks = torch.arange(lead.numel(), device=kernel.device).unsqueeze(-1)
            index = (*(torch.unravel_index(blocks, lead) if lead else ()), *sparse.index)
            products = sparse.values * other.entries(*index)
            keys = blocks * sparse.shape.numel() + sparse.keys
            return SparseKernel(keys.flatten(), products.flatten(), kernel.shape).mass()
    return (kernel.to_dense() * pay.to_dense()).sum(-1)


def _from_matrices(name: str, matrices: Sequence[Any]) -> Kernel:
    actions, (rows, states) = len(matrices), matrices[0].shape
    if any(tuple(matrix.shape) != (rows, states) for matrix in matrices):
        raise InputError(f"the matrices in {name} differ in shape")
    if not any(
        hasattr(x, "tocoo") or getattr(x, "layout", torch.strided) != torch.strided
        for x in matrices
    ):
        if actions == rows == states > 1:
            raise InputError(
                f"{name} could list the states or the actions, since there are {states} of each: "
                "pass np.stack(matrices, axis=1) if there is one for each action, or else axis=0"
            )
        return DenseKernel(
            torch.stack([as_floats(name, x) for x in matrices], int(rows == states)), name
        )
    if rows != states:
        raise InputError(f"a list of sparse {name} must hold one [S, S] for each action")
    parts = [
        as_kernel(x if hasattr(x, "tocoo") else torch.as_tensor(x).to_sparse(), name)
        for x in matrices
    ]
    keys, values = zip(
        *((x.keys, x.values) for x in parts if isinstance(x, SparseKernel)), strict=True
    )
    places = [(x // states * actions + a) * states + x % states for a, x in enumerate(keys)]
    return SparseKernel(torch.cat(places), torch.cat(values), (states, actions, states))


def _sparse(name: str, index: list[Tensor], values: Any, size: tuple[int, ...]) -> Kernel:
    states = size[-1]
    if len(size) == 2 and 0 not in size and size[0] % states == 0:
        shape: tuple[int, ...] = (states, size[0] // states, states)
    elif len(size) > 2 and 0 not in size and size[-3] == states:
        shape = size
    else:
        raise InputError(f"sparse {name} must be [S*A, S] or [..., S, A, S], not {list(size)}")
    return SparseKernel(ravel(index, size), as_floats(name, values), shape)
