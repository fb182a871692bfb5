"""Means by state, and by state and action: a table's `Conditional`."""

from functools import cached_property

from torch import Tensor

from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.probabilities import cell_means, crossed

ROWS_A_CELL = 20
"""With fewer, the step adds to all cells alike and does not split them."""


class CellMeans:
    def __init__(self, episodes: Episodes) -> None:
        self.episodes = episodes
        self.cell = episodes.log.state

    def given_state(self, values: Tensor) -> Tensor:
        return self._fitted(values, self._states)

    def given_action(self, values: Tensor) -> Tensor:
        return self._fitted(values, self._pairs)

    @cached_property
    def _states(self) -> Tensor:
        return self._by_step(self.cell)

    @cached_property
    def _pairs(self) -> Tensor:
        return self._by_step(self.episodes.pair)

    def _by_step(self, cell: Tensor) -> Tensor:
        cells = int((cell.bincount() > 0).sum()) * len(self.episodes.by_step)
        return crossed(cell, self.episodes.step) if len(cell) >= ROWS_A_CELL * cells else cell

    def _fitted(self, values: Tensor, cell: Tensor) -> Tensor:
        of_step = cell_means(values, self.episodes.step)
        return of_step + cell_means(values - of_step, cell)
