"""A log's labels, with the spellings that mean the same made one, or else asked about."""

from itertools import compress

import torch
from torch import Tensor

from orl_torch.data.reading import sql
from orl_torch.data.reading.table import EMPTY, Table, renamed
from orl_torch.data.spellings import UNKNOWN, as_whole, lookalikes

MISSING = "marks a missing value: mend the file, or pass spellings=keep if it is"
_UNKNOWN = frozenset({*UNKNOWN, "\\n"})  # as databases write NULL


def read_labels(
    table: Table, spellings: str | None, *roles: str
) -> tuple[tuple[str, ...], list[Tensor]]:
    """The labels that `roles` share, and each role's codes [N]."""
    labels, codes = table.labels(*roles)
    if all(table.kind(role) in sql.INTEGERS for role in roles) or not (alike := lookalikes(labels)):
        return labels, codes
    names = list(labels)
    if len(codes) * len(table.files) > 1:
        rows = table.file.bincount().tolist()
        _undo_floats(names, [part for column in codes for part in column.split(rows)])
    for later, first in alike.items():
        if spellings == "merge":
            names[later] = names[first]
        elif spellings is None and names[later] != names[first]:
            for role, column in zip(roles, codes, strict=True):
                problem = f"may mean {names[first]!r}: pass spellings=merge or spellings=keep"
                table.refuse(column == later, role, problem)
    return renamed(names, codes)


def unknown(labels: tuple[str, ...]) -> Tensor:
    """Which `labels` [n] are, or are joined from, a mark for a value that was not recorded."""
    known = (x.isdigit() or _UNKNOWN.isdisjoint(x.lower().split("|")) for x in labels)
    return ~torch.tensor(list(known), dtype=torch.bool)


def used(labels: tuple[str, ...], *codes: Tensor) -> tuple[tuple[str, ...], list[Tensor]]:
    """Without the labels that no code points to."""
    kept = torch.zeros(len(labels) + 1, dtype=torch.bool)
    for column in codes:
        kept[column] = True
    if kept[:-1].all():
        return labels, list(codes)
    moved = (kept.cumsum(0) - 1).index_fill(0, torch.tensor(len(labels)), EMPTY)
    return tuple(compress(labels, kept.tolist())), [moved[x] for x in codes]


def _undo_floats(names: list[str], columns: list[Tensor]) -> None:
    """One missing cell makes pandas write a whole column of numbers as 3.0, but the others as 3."""
    shown = [column[column != EMPTY].unique().tolist() for column in columns]
    floats = [[as_whole(names[i]) != names[i] for i in own] for own in shown]
    if all(all(own) or not any(own) for own in floats) and not all(map(any, floats)):
        names[:] = map(as_whole, names)
