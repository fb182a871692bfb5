"""A kernel stored as its full table."""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, check_entries
from orl_torch.kernels.axes import align, at_step, summed_outer
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import DenseCategorical


class DenseKernel(Kernel):
    """`table` is [S, A, S] or [..., T, S, A, S]."""

    def __init__(self, table: Tensor, name: str = "table") -> None:
        self.table = as_floats(name, table)
        self.shape = shape = self.table.shape
        if len(shape) < 3 or shape[-1] != shape[-3] or 0 in shape:
            raise InputError(f"{name} must be [S, A, S] or [..., T, S, A, S], not {list(shape)}")

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.table,)

    def expect(self, values: Tensor) -> Tensor:
        return torch.einsum("...n,...san->...sa", values, self.table)

    def push(self, visits: Tensor) -> Tensor:
        return torch.einsum("...sa,...san->...n", visits, self.table)

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        return (summed_outer(visits.flatten(-2), values, self.shape[:-3]).reshape(self.shape),)

    def entries(self, *index: Tensor) -> Tensor:
        return self.table[align(index, self.shape)]

    def to_dense(self) -> Tensor:
        return self.table

    def at(self, step: int) -> Kernel:
        return self if self.steps == 1 else DenseKernel(at_step(self.table, step, trailing=3))

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        return DenseKernel(convert(self.table))

    def mass(self) -> Tensor:
        return self.table.sum(-1)  # rounds less than a product with ones, which float32 needs

    def sampler(self) -> Sampler:
        return DenseCategorical(self.table)

    def check(self, name: str, signed: bool = False) -> None:
        check_entries(name, self.table, signed)
