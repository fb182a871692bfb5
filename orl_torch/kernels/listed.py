"""A Markov chain as a plain list of entries, which takes no sorting to make."""

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead, group, ungroup
from orl_torch.kernels.base import Kernel


class Listed(Kernel):
    """One action, whose `values` [N] lie at `rows` and `columns`, in any order and with repeats.

    Those number the states of all members of `lead`, laid end to end.
    """

    def __init__(
        self, rows: Tensor, columns: Tensor, values: Tensor, lead: tuple[int, ...], states: int
    ) -> None:
        self.shape = torch.Size([*lead, states, 1, states])
        index = torch.int32 if self.shape[:-1].numel() < 2**31 else torch.int64
        self.rows = rows.to(index)
        self.columns = columns.to(index)
        self.values = values

    def expect(self, values: Tensor) -> Tensor:
        return self._product(values, self.columns, self.rows).unsqueeze(-1)

    def push(self, visits: Tensor) -> Tensor:
        return self._product(visits.squeeze(-1), self.rows, self.columns)

    def to_dense(self) -> Tensor:
        cells = self.rows.long() * self.states + self.columns % self.states
        return (
            self.values.new_zeros(self.shape.numel())
            .index_add(0, cells, self.values)
            .view(self.shape)
        )

    def _product(self, vectors: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        own = self.shape[:-3]
        lead = common_lead(vectors.shape[:-1], own)
        blocks = group(vectors, lead, own)
        terms = self.values * blocks.flatten(1)[:, sources]
        sums = terms.new_zeros(len(terms), blocks[0].numel()).index_add(1, targets.long(), terms)
        return ungroup(sums.view_as(blocks), lead, own)
