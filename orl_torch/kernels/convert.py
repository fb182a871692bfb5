"""Kernels from the arrays that users hold."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, as_indices
from orl_torch.kernels.axes import ravel
from orl_torch.kernels.base import Kernel
from orl_torch.kernels.dense import DenseKernel
from orl_torch.kernels.sparse import SparseKernel


def as_kernel(table: Any, name: str = "transitions") -> Kernel:
    """A kernel from a dense [..., S, A, S] array, or a torch or SciPy sparse matrix.

    A sparse matrix is [S*A, S] with row `s*A + a`. One with more axes is [..., S, A, S].
    """
    if isinstance(table, Kernel):
        return table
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


def _sparse(name: str, index: list[Tensor], values: Any, size: tuple[int, ...]) -> Kernel:
    states = size[-1]
    if len(size) == 2 and 0 not in size and size[0] % states == 0:
        shape: tuple[int, ...] = (states, size[0] // states, states)
    elif len(size) > 2 and 0 not in size and size[-3] == states:
        shape = size
    else:
        raise InputError(f"sparse {name} must be [S*A, S] or [..., S, A, S], not {list(size)}")
    return SparseKernel(ravel(index, size), as_floats(name, values), shape)
