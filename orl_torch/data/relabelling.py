"""Moving a log's indices from one list of labels to another."""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data.labels import Labels, positions
from orl_torch.data.spellings import lookalikes

NO_STATE = -1
"""The next state of a row that ended, or was cut short, without showing one."""


def stacked(each: list[Labels]) -> tuple[Labels, list[Tensor]]:
    """As `united`, where no two logs share a state."""
    edges = [0, *accumulate(map(len, each))]
    none = torch.tensor([NO_STATE])
    return range(edges[-1]), [torch.cat([torch.arange(*own), none]) for own in pairwise(edges)]


def united(name: str, each: list[Labels], spellings: str | None) -> tuple[Labels, list[Tensor]]:
    """All the labels, and where each log's stand among them, with `NO_STATE` last."""
    names = list(dict.fromkeys(str(label) for labels in each for label in labels))
    alike = {names[later]: names[first] for later, first in lookalikes(names).items()}
    apart = [set(map(str, labels)) for labels in each] if alike else []
    for later, first in alike.items():
        if spellings is None and not any({later, first} <= own for own in apart):
            raise InputError(
                f"{name} {later!r} may mean {first!r}: pass spellings='merge' or spellings='keep'"
            )
    merged = alike if spellings == "merge" else {}
    whole: Labels = tuple(label for label in names if label not in merged)
    if all(isinstance(labels, range) for labels in each):
        whole = range(len(names))
    places = (positions((merged.get(str(x), x) for x in labels), whole) for labels in each)
    return whole, [torch.cat([own, torch.tensor([NO_STATE])]) for own in places]


def reindex(name: str, column: Tensor, old: Labels, new: Labels) -> Tensor:
    if old == new:
        return column
    if isinstance(old, range):  # without names of its own, a log indexes the new labels
        moved, unknown = column, column >= len(new)
    else:
        target = positions(old, new).to(column.device)
        moved = torch.where(column == NO_STATE, column, target[column])
        unknown = (moved < 0) & (column != NO_STATE)
    if (row := first_true(unknown)) is not None:
        label = old[int(column[row[0]])]
        raise InputError(f"log row {row[0]}: {name} {label!r} is not one of {len(new)} {name}s")
    return moved
