"""A table of chances, looked up by the labels in a row's state columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data import Column, Labels, Observations
from orl_torch.data.labels import split_label
from orl_torch.policies.base import Policy


@dataclass(frozen=True, eq=False, repr=False)
class TablePolicy(Policy):
    """`table` [H, S, A]. A row of zeros is a state in which it has no action."""

    state_labels: Labels
    table: Tensor

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(
            Column.of_labels(name, list(dict.fromkeys(x)), False) for name, x in self._cells.items()
        )

    def read(self, rows: Any) -> Observations:
        """The labels alone will do, if the state is one column."""
        named = isinstance(rows, Mapping | Observations) or hasattr(rows, "columns")
        if not named and len(self.columns) == 1:
            rows = {self.columns[0].name: rows}
        return super().read(rows)

    def chances(self, observations: Observations, step: Tensor) -> Tensor:
        rows = observations.like(self.columns).rows()
        keys = list(zip(*rows.values(), strict=True))
        state = torch.tensor([self._states.get(key, -1) for key in keys])
        found = self.table[step, state].cpu().double()
        if (row := first_true((state < 0) | ~found.any(-1))) is not None:
            cells = (f"{name} {x or ''!r}" for name, x in zip(rows, keys[row[0]], strict=True))
            raise InputError(f"the log shows no action for {' with '.join(cells)}")
        return found

    @cached_property
    def _cells(self) -> dict[str, list[str]]:
        return state_cells(self.state_labels, self.headers.state)

    @cached_property
    def _states(self) -> dict[tuple[str, ...], int]:
        return {key: i for i, key in enumerate(zip(*self._cells.values(), strict=True))}


def state_cells(labels: Labels, names: tuple[str, ...]) -> dict[str, list[str]]:
    """The cells [S] that each state has in the columns `names`, from which its label was joined."""
    cells = [split_label(str(label)) for label in labels] if len(names) > 1 else []
    if not cells or set(map(len, cells)) != {len(names)}:
        return {names[0] if len(names) == 1 else "state": list(map(str, labels))}
    return dict(zip(names, map(list, zip(*cells, strict=True)), strict=True))
