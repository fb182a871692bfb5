"""Raw measurements: named columns of numbers or categories, any of which may be missing."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data import numbers, spellings
from orl_torch.data.labels import as_text, matched, positions, unshield

MAX_COLUMNS = 512
MANY_DATES = 32
DATES = (
    "holds dates or times: give them as numbers, such as days since some start, or leave them out"
)
_BLANKS = (*spellings.NOT_AVAILABLE, "none")
_HASHED, _HASH_BYTES = "hash:", 6


class Column(NamedTuple):
    """A column of numbers, or one of indices into its `categories`.

    `blank` is the category that an empty cell stands for, if any.
    """

    name: str
    categories: tuple[str, ...] | None = None
    blank: int | None = None

    @classmethod
    def of_labels(cls, name: str, labels: Sequence[str], has_gaps: bool) -> "Column":
        """pandas reads NA or None as empty. If the log had no empty cell, one must mean that."""
        alike = [i for i, label in enumerate(labels) if spellings.loose(label) in _BLANKS]
        return cls(name, tuple(labels), alike[0] if len(alike) == 1 and not has_gaps else None)

    def hashed_but_for(self, kept: Collection[int]) -> "Column":
        """With hashes in place of the other categories. New rows can still show them."""
        if self.categories is None:
            return self
        numbered = enumerate(self.categories)
        labels = (x if i in kept or _is_hash(x) else _hash(x) for i, x in numbered)
        return self._replace(categories=tuple(labels))


@dataclass(frozen=True, eq=False)
class Observations:
    """`values` [S, d] in float64 on the CPU, with NaN for what is missing."""

    columns: tuple[Column, ...]
    values: Tensor

    @classmethod
    def of(
        cls, rows: Any, columns: Sequence[Column] | None = None, decimal: str | None = None
    ) -> "Observations":
        """From a DataFrame, a dictionary of columns or an array [S, d].

        Given `columns`, the rows must have those, and only their categories; others are ignored.
        Otherwise a column that holds nothing but numbers is numeric. `decimal` is the mark
        that the log of those columns had.
        """
        given = _named(rows, columns)
        if columns is None:
            columns = [_inferred(name, _cells(name, given[name])) for name in given]
        parts = [_values(x, _cells(x.name, given[_key(x.name, given)]), decimal) for x in columns]
        lengths = set(map(len, parts)) or {len(_cells(x, given[x])) for x in given}
        if len(lengths) != 1:
            raise InputError(f"the rows' columns must have one length, not {sorted(lengths)}")
        values = torch.stack(parts, 1) if parts else torch.zeros(lengths.pop(), 0).double()
        return cls(tuple(columns), values)

    @classmethod
    def concat(cls, parts: Sequence["Observations"]) -> "Observations":
        """One after another. Columns and categories are matched by name."""
        if len({frozenset(x.name for x in part.columns) for part in parts}) > 1:
            raise InputError("the logs do not have the same observation columns")
        columns = []
        for name, *_ in parts[0].columns:
            each = [x.categories for part in parts for x in part.columns if x.name == name]
            if None in each and any(each):
                raise InputError(f"{name} holds numbers in one log and categories in another")
            united = tuple(dict.fromkeys(x for labels in each for x in labels or ()))
            columns.append(Column(name, united or None))
        return cls(tuple(columns), torch.cat([part.like(columns).values for part in parts]))

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Tensor | slice) -> "Observations":
        """Those at a mask or at indices."""
        return Observations(self.columns, self.values[rows])

    def like(self, columns: Sequence[Column]) -> "Observations":
        """The same rows with just these `columns`, and indices into their categories."""
        if not all(column in self.columns for column in columns):
            return Observations.of(self.rows(), columns)
        places = [self.columns.index(column) for column in columns]
        return Observations(tuple(columns), self.values[:, places])

    def rows(self) -> "Rows":
        """An array for each column's name: floats with NaN, or text with None, where missing."""
        found = Rows()
        for (name, categories, _), values in zip(self.columns, self.values.T, strict=True):
            if categories is None:
                found[name] = values.numpy().copy()
            else:
                codes = values.nan_to_num(-1).long().numpy()
                found[name] = np.array([*categories, None], object)[codes]
        return found


class Rows(dict[str, Any]):
    """Columns by name, with a message for one that is not there."""

    def __missing__(self, name: str) -> Any:
        return self[_key(name, self)]


def vector_names(name: str, width: int) -> list[str]:
    """The columns that the entries of a vector become."""
    return [f"{name}_{i}" for i in range(width)]


def _named(rows: Any, columns: Sequence[Column] | None) -> dict[str, Any]:
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        names = rows if isinstance(rows, Mapping) else getattr(rows, "column_names", rows.columns)
        return dict(pair for name in names for pair in _spread(str(name), rows[name]))
    if hasattr(rows, "to_dict"):  # one row of a DataFrame
        return _named(rows.to_dict(), columns)
    if np.ndim(rows) != 2:
        raise InputError("rows must be a DataFrame, a dictionary of columns or an array [N, d]")
    return dict(_spread("observations", rows))


def _spread(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(cells, "columns"):
        raise InputError(f"the rows have more than one column {name!r}")
    if np.ndim(cells) < 2:
        yield name, cells
    else:
        array = np.asarray(cells).reshape(len(cells), -1)
        yield from zip(vector_names(name, array.shape[1]), array.T, strict=True)


def _key(name: str, given: Mapping[str, Any]) -> str:
    alike = [x for x in given if spellings.header_key(x) == spellings.header_key(name)]
    if name not in given and len(alike) != 1:
        raise InputError(f"no column {name!r} among {', '.join(map(repr, list(given)[:30]))}")
    return name if name in given else alike[0]


def _cells(name: str, cells: Any) -> Any:
    """An array of numbers, or of text in which an empty cell is missing."""
    array = np.atleast_1d(cells.cpu() if isinstance(cells, Tensor) else cells)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "US" and isinstance(cells, list | tuple):
        array = np.array(cells, object)  # or a NaN among text would have become text
    return np.array(["" if _is_missing(x) else as_text(x).strip() for x in array.tolist()], str)


def _is_missing(cell: Any) -> bool:
    return cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>", "NaT"))


def _inferred(name: str, cells: Any) -> Column:
    labels = np.unique(cells).tolist() if cells.dtype.kind == "U" else []
    if len(labels) > MANY_DATES and spellings.are_dates(labels, plainly=True):
        raise InputError(f"{name} {DATES}")
    if all(spellings.measurement(x) is not None or numbers.is_number(x) for x in labels):
        return Column(name)
    return Column.of_labels(name, list(filter(None, labels)), "" in labels)


def _values(column: Column, cells: Any, decimal: str | None) -> Tensor:
    name, categories, _ = column
    if categories is None and cells.dtype.kind != "U":
        values = torch.from_numpy(cells.astype(float))
    else:
        distinct, inverse = np.unique(cells, return_inverse=True)
        labels = ["" if _is_missing(x) else unshield(str(x)) for x in distinct]
        read = _numbers(name, labels, decimal) if categories is None else _codes(column, labels)
        values = read[torch.from_numpy(inverse)]
    if (row := first_true(values.isinf())) is not None:
        raise InputError(f"{name}[{row[0]}] is not a finite number")
    return values


def _numbers(name: str, labels: list[str], decimal: str | None) -> Tensor:
    plain = list(map(spellings.measurement, labels))
    if None not in plain and decimal != ",":
        return torch.tensor(plain, dtype=torch.float64)
    values, unsure, _ = numbers.settled(
        numbers.readings(labels),
        lambda held: "." if decimal == "." else held if held == (decimal or ".") else None,
    )
    if (place := first_true(unsure)) is not None:
        raise InputError(f"{name} {labels[place[0]]!r} {numbers.UNSURE}")
    for i in values.isnan().nonzero()[:, 0].tolist():
        if (value := plain[i]) is None:
            raise InputError(f"{name} {labels[i]!r} is not a number")
        values[i] = value
    return values


def unknown_labels(labels: Sequence[str], categories: tuple[str, ...]) -> Tensor:
    """Which `labels` [n] are neither among the `categories` nor a word for an empty cell."""
    blank = torch.tensor([spellings.loose(x) in ("", *_BLANKS) for x in labels], dtype=torch.bool)
    return (_places(labels, categories) < 0) & ~blank


def _codes(column: Column, labels: list[str]) -> Tensor:
    name, categories = column.name, column.categories or ()
    if (unknown := first_true(unknown_labels(labels, categories))) is not None:
        shown = [repr(label) for label in categories if not _is_hash(label)][:8]
        known = ", ".join([*shown, "..."] if len(categories) > len(shown) else shown)
        raise InputError(f"{name} {labels[unknown[0]]!r} is not among the log's: {known}")
    codes = _places(labels, categories).double()
    return codes.masked_fill(codes < 0, math.nan if column.blank is None else column.blank)


def _places(labels: Sequence[str], categories: tuple[str, ...]) -> Tensor:
    """As `matched`, where some categories may be hashes."""
    if ((found := matched(labels, categories)) >= 0).all():
        return found
    return torch.where(found < 0, positions(map(_hash, labels), categories), found)


def _hash(label: str) -> str:
    text = spellings.loose(unshield(label)).encode(errors="replace")
    return _HASHED + hashlib.blake2b(text, digest_size=_HASH_BYTES).hexdigest()


def _is_hash(label: str) -> bool:
    return label.startswith(_HASHED) and len(label) == len(_HASHED) + 2 * _HASH_BYTES
