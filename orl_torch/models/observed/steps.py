"""The rows that a model of observations is fitted to."""

from typing import NamedTuple

import torch
from torch import Tensor


class Steps(NamedTuple):
    """N decisions. Tensors are [N] unless stated.

    Attributes:
        x, next_x: the inputs before and after [N, D]. The latter count only where `moved`.
        moved: the row shows a next observation.
        ended: it ends its episode for good.
        known: it shows whether it does.
        checking: it is kept back, to decide when a fit should stop.
    """

    x: Tensor
    action: Tensor
    reward: Tensor
    next_x: Tensor
    moved: Tensor
    ended: Tensor
    known: Tensor
    step: Tensor
    checking: Tensor

    @property
    def rows(self) -> int:
        return len(self.action)

    def select(self, rows: Tensor | slice) -> "Steps":
        return Steps._make(column[rows] for column in self)

    def gather(self, rows: Tensor) -> "Steps":
        """As `select` for indices of any shape, and several times as fast."""
        flat = rows.flatten()
        return Steps._make(x.index_select(0, flat).unflatten(0, rows.shape) for x in self)

    def to(self, device: torch.device) -> "Steps":
        return Steps._make(column.to(device) for column in self)
