"""What every policy that can be used has: `predict` and `predict_proba`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from orl_torch.checks import InputError, as_indices, check_count, refuse
from orl_torch.data import Column, Labels, Observations
from orl_torch.data.headers import Headers
from orl_torch.data.labels import typed
from orl_torch.data.reading.new_rows import read_rows
from orl_torch.modes import ordinary_mode

MOST_PERCENT = 150


@dataclass(frozen=True, eq=False, repr=False)
class Policy(ABC):
    """Gives each of N rows a chance of each of the `action_labels`, at steps 0 to `horizon` - 1.

    Attributes:
        headers: how its log named and wrote things.
        sketch: hashes of a few rows of the log that it was learned from, to know that log again.
    """

    action_labels: Labels
    horizon: int
    headers: Headers = field(default_factory=Headers, kw_only=True)
    sketch: Tensor | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]:
        """Those that a row must have."""

    @abstractmethod
    def chances(self, observations: Observations, step: Tensor) -> Tensor:
        """[N, A] in float64, for checked rows at the steps `step` [N]."""

    @ordinary_mode()
    def predict_proba(self, rows: Any, step: Any) -> Any:
        """A NumPy array [N, A] of chances, in the order of `action_labels`.

        Args:
            rows: a DataFrame or a dictionary of columns, under the log's names; others are ignored.
            step: counts from 0. One for all rows, or one for each [N].
        """
        observations, step = self.read(rows), as_indices("step", step).cpu()
        if step.ndim > 1 or step.numel() not in (1, len(observations)):
            raise InputError(f"step must be one number or {len(observations)}, not {step.numel()}")
        refuse(step >= self.horizon, "step", f"is not from 0 to {self.horizon - 1}", step)
        if not len(observations):
            return np.zeros((0, len(self.action_labels)))
        return self.chances(observations, step.expand(len(observations))).numpy()

    def predict(self, rows: Any, step: Any, seed: int | None = None) -> Any:
        """A NumPy array [N] of actions, drawn from `predict_proba`, in the type that the log had.

        The draws are fresh at each call, unless a `seed` is given.
        """
        return typed(self.action_labels, self.headers.action_type)[self.draw(rows, step, seed)]

    def draw(self, rows: Any, step: Any, seed: int | None = None) -> Any:
        """As `predict`, but gives indices [N] into `action_labels`."""
        rng = np.random.default_rng(None if seed is None else check_count("seed", seed, 0))
        below = self.predict_proba(rows, step).cumsum(1)
        return (below[:, :-1] <= below[:, -1:] * rng.random((len(below), 1))).sum(1)

    def read(self, rows: Any) -> Observations:
        """`rows` in this policy's columns, or a message that names what is amiss."""
        if isinstance(rows, Observations):
            observations = rows.like(self.columns)
        else:
            observations = read_rows(rows, self.columns, self.headers)
        for column, values in zip(observations.columns, observations.values.T, strict=True):
            if column.name in self.headers.percentages:
                advice = "is far above the log's 100%: write 10 percent as 10% or as 0.1"
                refuse(values.abs() > MOST_PERCENT / 100, column.name, advice, values)
        return observations

    def __repr__(self) -> str:
        names = ", ".join(column.name for column in self.columns) or "no column"
        sizes = f"{len(self.action_labels)} actions, {self.horizon} steps"
        return f"{type(self).__name__}({names}; {sizes})"


def by_step(step: Tensor) -> list[tuple[int, Tensor]]:
    """Each step that occurs in `step` [N], with its rows."""
    steps, sizes = step.unique(return_counts=True)
    return list(zip(steps.tolist(), step.argsort(stable=True).split(sizes.tolist()), strict=True))
