"""The user's names for states and actions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_count
from orl_torch.data.spellings import loose

Labels = tuple[str, ...] | range
"""Text labels, or `range(n)` where things are known only by their index."""

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_labels(name: str, value: Any) -> Labels:
    """Labels from a count or from a sequence of distinct names."""
    if isinstance(value, range) and value and value == range(len(value)):
        return value
    if isinstance(value, Integral | str) or not isinstance(value, Iterable):
        return range(check_count(name, value))
    labels = tuple(map(str, value.tolist() if isinstance(value, Tensor) else value))
    if not labels:
        raise InputError(f"{name} is empty")
    label, repeats = Counter(labels).most_common(1)[0]
    if repeats > 1:
        raise InputError(f"{name} holds {label!r} more than once")
    return labels


def positions(labels: Iterable[Any], among: Labels) -> Tensor:
    """Where each of `labels` stands `among` others, compared as text; -1 if it is absent."""
    index = {str(label): i for i, label in enumerate(among)}
    return torch.tensor([index.get(str(label), -1) for label in labels], dtype=torch.int64)


def matched(labels: Sequence[Any], known: Labels) -> Tensor:
    """As `positions`, and else in whatever spelling, where only one known label is spelt alike."""
    if ((found := positions(labels, known)) >= 0).all():
        return found
    keys = [loose(str(label)) for label in known]
    repeats = Counter(keys)
    unique = tuple(key if repeats[key] == 1 else "\0" for key in keys)
    return torch.where(found < 0, positions((loose(str(x)) for x in labels), unique), found)


def split_label(label: str) -> list[str]:
    """The cells that were joined into one label."""
    cells = re.findall(r"((?:\\.|[^|\\])*)\|", f"{label}|", re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", cell) for cell in cells]


def shield(label: str) -> str:
    """An apostrophe before a label that a spreadsheet would run as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def unshield(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
