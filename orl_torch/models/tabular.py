"""The tabular model: one free probability for each transition that the log shows."""

from typing import Any, Self

import torch
from torch import Tensor

from orl_torch.checks import check_choice
from orl_torch.data import Labels, Log, Transitions
from orl_torch.kernels import Kernel, LowRankKernel, ScaledKernel, SparseKernel, SumKernel
from orl_torch.kernels.axes import find, ravel
from orl_torch.models.base import TransitionModel
from orl_torch.models.simplex import Simplex, row_totals

FILLS = ("pooled", "uniform", "zero")


class TabularModel(TransitionModel):
    """P(s' | s, a) = n(s, a, s') / n(s, a), over all steps together or `per_step` (OPEMA).

    `unvisited` fills the row and the mean reward of a pair without data:
        "pooled": its state's, over all actions and steps; the whole log's for a new state.
        "uniform": 1/S for every next state, and no reward.
        "zero": the episode ends, with no reward.
    """

    def __init__(
        self, states: Any, actions: Any, unvisited: str = "pooled", per_step: bool = False
    ) -> None:
        super().__init__(states, actions, per_step)
        check_choice("unvisited", unvisited, FILLS)
        self.unvisited = unvisited
        self.table = Simplex()

    @property
    def max_rounds(self) -> int:
        """One step reaches the counts."""
        return 1

    def reset_parameters(self, logits: bool) -> None:
        self.table.reset(self._rows(), torch.ones_like(self.seen.times), logits)

    def fit(self, log: Log) -> Self:
        """The count estimate, in closed form."""
        self.observe(log)
        self.table.reset(self.table.rows, self.seen.times)
        return self

    def count_error(self) -> float:
        """The largest distance of a visited entry from the count estimate."""
        times = self.seen.times.double()
        distance = (self.table().detach() - times / row_totals(times, self.table.rows)).abs()
        return float(distance.max()) if len(distance) else 0.0

    def summary(self) -> dict[str, float]:
        return super().summary() | {"count_error": self.count_error()}

    def probability(self, batch: Transitions) -> Tensor:
        found = find(self._keys(self.seen), self._keys(batch), self.table())
        if bool((found > 0).all()):
            return found
        # Only held-out data gets here: its pairs may be filled ones.
        kernel = self.kernel(int(batch.step.max()) + 1)
        pair, ended = batch[:3], batch.outcome == self.states
        lost = 1 - kernel.mass().reshape(-1, self.states, self.actions)[pair]
        moved = kernel.entries(*pair, batch.outcome.masked_fill(ended, 0))
        visited = self._observed(kernel.steps).reshape(-1, self.states, self.actions)[pair]
        return torch.where(visited, found, torch.where(ended, lost.clamp(min=0), moved))

    def kernel(self, horizon: int | None = None) -> Kernel:
        """Sparse counts plus the fill. Terminal states have empty rows."""
        seen, steps = self.seen, self.statistics.steps(horizon)
        shape = (steps, self.states, self.actions, self.states)
        kept = (seen.outcome < self.states) & (seen.step < steps)
        keys, values = ravel(seen.select(kept)[:4], shape), self.table()[kept]
        counted = SparseKernel(keys, values, shape if self.per_step else shape[1:])
        filled = (~self._observed(steps) & ~self.counts.terminal.unsqueeze(-1)).to(self.dtype)
        if self.unvisited == "zero" or not filled.any():
            return counted
        return SumKernel(counted, *self._fill(filled))

    def _labels_for(self, log: Log) -> tuple[Labels, Labels]:
        """Nothing ties a table to its labels, so a second fit starts from the new log's."""
        return self.statistics.labels_for(log, resizable=True)

    def _fill(self, empty: Tensor) -> list[Kernel]:
        """Kernels that add up to the fill, times the `empty` share of each row [..., S, A]."""
        if self.unvisited == "uniform":
            uniform = empty.new_full((1, self.states), 1 / self.states)
            return [LowRankKernel(empty.unsqueeze(-1), uniform)]
        seen, states = self.seen, self.states
        times, moved = seen.times, seen.outcome < states
        departures = times.new_zeros(states).scatter_add(0, seen.state, times)
        arrivals = times.new_zeros(states + 1).scatter_add(0, seen.outcome, times)
        keys, shares = seen.state * states + seen.outcome, times / departures[seen.state]
        by_state = SparseKernel(keys[moved], shares[moved], (states, 1, states))
        overall = arrivals[:states].unsqueeze(0) / times.sum().clamp(min=1e-30)
        new_state = empty * (departures == 0).unsqueeze(-1)
        anywhere = [LowRankKernel(new_state.unsqueeze(-1), overall)] if new_state.any() else []
        return [ScaledKernel(empty, by_state), *anywhere]

    def _unvisited_rewards(self) -> Tensor:
        pooled = super()._unvisited_rewards()
        return pooled if self.unvisited == "pooled" else torch.zeros_like(pooled)

    def _observed(self, steps: int) -> Tensor:
        """The pairs with at least one outcome, shaped like `visit_counts`."""
        return self.statistics.by_pair(self.counts.transitions[:3], self.seen.times, steps) > 0

    def _keys(self, batch: Transitions) -> Tensor:
        return ravel(batch[:4], (0, self.states, self.actions, self.states + 1))

    def _rows(self) -> Tensor:
        pairs = self._keys(self.seen) // (self.states + 1)
        rows: Tensor = pairs.unique_consecutive(return_inverse=True)[1]
        return rows
