"""Another kernel with a weight on each row."""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, broadcast, check_entries
from orl_torch.kernels.axes import align, at_step
from orl_torch.kernels.base import Kernel, Sampler


class ScaledKernel(Kernel):
    """P(. | s, a) = weights[s, a] * rows(. | s, a), with `weights` [..., S, A].

    If `rows` has a single action, all actions of a state share that row.
    """

    def __init__(self, weights: Tensor, rows: Kernel) -> None:
        self.weights, self.rows = as_floats("weights", weights).to(rows.dtype), rows
        pairs = self.weights.shape[-2:]
        if len(pairs) < 2 or pairs[0] != rows.states or rows.actions not in (1, pairs[1]):
            raise InputError(
                "weights and rows must be [..., S, A] and [..., S, A or 1, S], "
                f"not {list(self.weights.shape)} and {list(rows.shape)}"
            )
        lead = broadcast(weights=self.weights.shape[:-2], rows=rows.shape[:-3])
        self.shape = torch.Size([*lead, *self.weights.shape[-2:], rows.states])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.weights, *self.rows.tensors

    @property
    def has_pullback(self) -> bool:
        return super().has_pullback and self.rows.has_pullback

    def prepare(self) -> None:
        self.rows.prepare()

    def expect(self, values: Tensor) -> Tensor:
        return self.weights * self.rows.expect(values)

    def push(self, visits: Tensor) -> Tensor:
        return self.rows.push(self._row_visits(visits))

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        weights, _ = torch.broadcast_tensors(visits * self.rows.expect(values), self.weights)
        rows = self.rows.pullback(self._row_visits(visits), values)
        return weights.sum_to_size(self.weights.shape), *rows

    def _row_visits(self, visits: Tensor) -> Tensor:
        scaled = visits * self.weights
        return scaled.sum_to_size(*scaled.shape[:-1], self.rows.actions)

    def entries(self, *index: Tensor) -> Tensor:
        return self.weights[align(index[:-1], self.weights.shape)] * self.rows.entries(*index)

    def to_dense(self) -> Tensor:
        return self.weights.unsqueeze(-1) * self.rows.to_dense()

    def at(self, step: int) -> Kernel:
        if self.steps == 1:
            return self
        return self._like(ScaledKernel(at_step(self.weights, step), self.rows.at(step)))

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        return self._like(ScaledKernel(convert(self.weights), self.rows.map(convert)))

    def sampler(self) -> Sampler:
        successor, sharing = self.rows.sampler(), self.actions // self.rows.actions
        return lambda rows, generator: successor(rows // sharing, generator)

    def check(self, name: str, signed: bool = False) -> None:
        check_entries(f"{name}.weights", self.weights, signed)
        self.rows.check(f"{name}.rows", signed)
