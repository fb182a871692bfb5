"""A policy that a person can read: a shallow tree in the log's own columns and units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.data import Column, Observations
from orl_torch.models.observed.encoding import MISSING
from orl_torch.policies.base import Policy

STEP = -1


@dataclass(frozen=True)
class Split:
    """A question about one `column`, or about the `STEP`, and what follows: an action or more.

    With a `category` it asks for that one, or for a `MISSING` cell. Otherwise it asks whether a
    number is above `threshold`, and `if_missing` is the answer for an empty cell.
    """

    column: int
    category: int | None
    threshold: float
    if_missing: bool
    yes: "Split | int"
    no: "Split | int"

    def holds(self, values: Tensor) -> Tensor:
        """The answers [N] for rows [N, d + 1] that end in their step."""
        cells = values[:, self.column]
        if self.category is not None:
            return cells.isnan() if self.category == MISSING else cells == self.category
        return (cells > self.threshold) | (cells.isnan() & self.if_missing)

    def question(self, columns: tuple[Column, ...]) -> str:
        name, categories, _ = Column("step") if self.column == STEP else columns[self.column]
        if self.category == MISSING:
            return f"{name} is missing"
        if self.category is not None and categories:
            return f"{name} is {categories[self.category]}"
        if self.column == STEP:
            return f"this is decision {int(self.threshold) + 2} or a later one"
        return f"{name} > {self.threshold:.12g}" + " or is missing" * self.if_missing


@dataclass(frozen=True, eq=False, repr=False)
class Rule(Policy):
    """A decision tree. `str` gives it in words."""

    read_columns: tuple[Column, ...]
    root: Split | int

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.read_columns

    def chances(self, observations: Observations, step: Tensor) -> Tensor:
        values = torch.cat([observations.like(self.columns).values, step.unsqueeze(-1)], 1)
        return one_hot(actions(self.root, values), len(self.action_labels)).double()

    def without_rare_text(self) -> "Rule":
        """With hashes for the categories that it does not ask about."""
        asked = [(split.column, split.category) for split in _splits(self.root)]
        columns = (
            column.hashed_but_for(
                [code for place, code in asked if place == i and code is not None]
            )
            for i, column in enumerate(self.columns)
        )
        return replace(self, read_columns=tuple(columns))

    def __str__(self) -> str:
        if isinstance(self.root, int):
            return f"always: {self.action_labels[self.root]}"
        return "\n".join(self._lines(self.root, ""))

    def _lines(self, split: Split, indent: str) -> Iterator[str]:
        for words, then in ((f"if {split.question(self.columns)}", split.yes), ("else", split.no)):
            if isinstance(then, int):
                yield f"{indent}{words}: {self.action_labels[then]}"
            else:
                yield f"{indent}{words}:"
                yield from self._lines(then, f"{indent}    ")


def _splits(node: Split | int) -> list[Split]:
    return [] if isinstance(node, int) else [node, *_splits(node.yes), *_splits(node.no)]


def actions(node: Split | int, values: Tensor) -> Tensor:
    """Where each of the rows [N, d + 1] ends up [N]."""
    if isinstance(node, int):
        return torch.full((len(values),), node)
    return torch.where(node.holds(values), actions(node.yes, values), actions(node.no, values))
