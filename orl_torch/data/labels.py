"""The user's names for states and actions."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice, check_count
from orl_torch.data.spellings import loose

Labels = tuple[str, ...] | range
"""Text labels, or `range(n)` where things are known only by their index."""

TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float", "S": "bytes", "U": "str"}
"""The types in which labels can be given back, by NumPy's letter for each."""
FORMULA = r"'*[=+\-@\t\r]"
"""How a cell starts that a spreadsheet would run, or that was shielded from one."""

_FORMULA = re.compile(FORMULA)
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def as_labels(name: str, value: Any) -> Labels:
    """Labels from a count or from a sequence of distinct names."""
    if isinstance(value, range) and value and value == range(len(value)):
        return value
    if isinstance(value, Integral | str) or not isinstance(value, Iterable):
        return range(check_count(name, value))
    labels = tuple(map(as_text, value.tolist() if isinstance(value, Tensor) else value))
    if not labels:
        raise InputError(f"{name} is empty")
    label, repeats = Counter(labels).most_common(1)[0]
    if repeats > 1:
        raise InputError(f"{name} holds {label!r} more than once")
    return labels


def as_text(label: Any) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def type_of(labels: Any) -> str:
    """The one of `TYPES` that all of these labels have, or else "str"."""
    if isinstance(labels, str | range) or not isinstance(labels, Collection):
        return "str"
    values = labels.tolist() if isinstance(labels, Tensor) else labels
    types = {TYPES.get(np.dtype(kind).kind, "str") for kind in set(map(type, values))}
    return types.pop() if len(types) == 1 else "float" if types == {"int", "float"} else "str"


def typed(labels: Labels, type_name: str) -> Any:
    """A NumPy array of `labels` in the type that they had before they became text."""
    check_choice("the type of the labels", type_name, [*TYPES.values(), "float32"])
    if isinstance(labels, range) or type_name == "str":
        return np.array(labels)
    if type_name == "bool":
        return np.array([label.lower() == "true" for label in labels])
    if type_name == "bytes":  # those that were not UTF-8 are held as escapes
        return np.array([_ESCAPE.sub(lambda x: bytes([int(x[1], 16)]), x.encode()) for x in labels])
    return np.array(
        [int(x) if type_name == "int" else float(x) for x in labels],
        None if type_name == "int" else type_name,
    )


def positions(labels: Iterable[Any], among: Labels) -> Tensor:
    """Where each of `labels` stands `among` others, compared as text; -1 if it is absent."""
    index = {str(label): i for i, label in enumerate(among)}
    return torch.tensor([index.get(str(label), -1) for label in labels], dtype=torch.int64)


def matched(labels: Sequence[Any], known: Labels) -> Tensor:
    """As `positions`, and else in whatever spelling, where only one known label is spelt alike."""
    if ((found := positions(labels, known)) >= 0).all():
        return found
    keys = [loose(unshield(str(label))) for label in known]
    repeats = Counter(keys)
    unique = tuple(key if repeats[key] == 1 else "\0" for key in keys)
    alike = positions((loose(unshield(str(label))) for label in labels), unique)
    return torch.where(found < 0, alike, found)


def split_label(label: str) -> list[str]:
    """The cells that were joined into one label."""
    cells = re.findall(r"((?:\\.|[^|\\])*)\|", f"{label}|", re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", cell) for cell in cells]


def shield(label: str) -> str:
    """An apostrophe before a label that a spreadsheet would run as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def unshield(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
