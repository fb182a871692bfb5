"""A kernel stored as its full table."""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, check_entries
from orl_torch.kernels.axes import align, at_step, common_lead, summed_outer
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import DenseCategorical
from orl_torch.tracing import readable, traced

_BLOCK_ROWS = 64


class DenseKernel(Kernel):
    """P(s' | s, a) = table[..., s, a, s'], with `table` [S, A, S] or [..., T, S, A, S].

    A product costs S * A * S. `name` is what a message calls the table.
    """

    def __init__(self, table: Tensor, name: str = "table") -> None:
        self.table = as_floats(name, table)
        if self.table.shape[:-3].numel() == 1:  # or every product would copy it
            self.table = self.table.contiguous()
        self.shape = shape = self.table.shape
        if len(shape) < 3 or shape[-1] != shape[-3] or 0 in shape:
            by_action = len(shape) >= 3 and shape[-1] == shape[-2]
            advice = ". If it is [A, S, S], pass .swapaxes(-3, -2) of it" * by_action
            raise InputError(
                f"{name} must be [S, A, S] or [..., T, S, A, S], not {list(shape)}{advice}"
            )

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.table,)

    def expect(self, values: Tensor) -> Tensor:
        if self.shape[:-3].numel() > 1:
            return torch.einsum("...n,...san->...sa", values, self.table)
        product = _rows_times(self.table.view(-1, self.states), values)
        return product.reshape(*common_lead(values.shape[:-1], self.shape[:-3]), *self.shape[-3:-1])

    def push(self, visits: Tensor) -> Tensor:
        if self.shape[:-3].numel() > 1:
            return torch.einsum("...sa,...san->...n", visits, self.table)
        product = _times_rows(visits.flatten(-2), self.table.view(-1, self.states))
        return product.reshape(*common_lead(visits.shape[:-2], self.shape[:-3]), self.states)

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        return (summed_outer(visits.flatten(-2), values, self.shape[:-3]).reshape(self.shape),)

    def entries(self, *index: Tensor) -> Tensor:
        return self.table[align(index, self.shape)]

    def to_dense(self) -> Tensor:
        return self.table

    def at(self, step: int) -> Kernel:
        if self.steps == 1:
            return self
        return self._like(DenseKernel(at_step(self.table, step, trailing=3)))

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        return self._like(DenseKernel(convert(self.table)))

    def mass(self) -> Tensor:
        return self.table.sum(-1)  # rounds less than a product with ones, which float32 needs

    def sampler(self) -> Sampler:
        return DenseCategorical(self.table)

    def check(self, name: str, signed: bool = False) -> None:
        check_entries(name, self.table, signed)


def _rows_times(rows: Tensor, vectors: Tensor) -> Tensor:
    """[R, N] times each of [..., N]."""
    if not _in_blocks(rows, vectors):
        return vectors @ rows.T
    (blocks, rest), vector = _blocks(rows), vectors.reshape(1, -1)
    main = torch.bmm(vector.expand(len(blocks), 1, -1), blocks.mT)
    return torch.cat([main.view(1, -1), vector @ rest.T], 1)


def _times_rows(vectors: Tensor, rows: Tensor) -> Tensor:
    """Each of [..., R] times [R, N]."""
    if not _in_blocks(rows, vectors):
        return vectors @ rows
    used = vectors.flatten().nonzero()[:, 0]
    if not torch.is_grad_enabled() and 4 * len(used) < len(rows):
        return vectors.reshape(1, -1)[:, used] @ rows[used]  # a hard plan takes one action a state
    (blocks, rest), (main, last) = _blocks(rows), _blocks(vectors.reshape(-1, 1))
    return torch.bmm(main.mT, blocks).sum(0).addmm(last.T, rest)


def _in_blocks(rows: Tensor, vectors: Tensor) -> bool:
    """On some CPUs one matrix-vector product is several times slower than a batch of small ones."""
    large = vectors.shape[:-1].numel() == 1 and rows.numel() >= 2**17
    return large and not traced() and readable(vectors)


def _blocks(rows: Tensor) -> tuple[Tensor, Tensor]:
    """`rows` [R, N] as whole blocks [B, _BLOCK_ROWS, N], and the rows left over."""
    whole = len(rows) - len(rows) % _BLOCK_ROWS
    return rows[:whole].view(-1, _BLOCK_ROWS, rows.shape[1]), rows[whole:]
