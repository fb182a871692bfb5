"""A table of rows that a policy is to act on, and that are to be written back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import InputError
from orl_torch.data.headers import Headers
from orl_torch.data.labels import unshield
from orl_torch.data.observations import Column, Observations, unknown_labels
from orl_torch.data.reading.formats.source import Source, Vectors
from orl_torch.data.reading.measurements import read_numbers
from orl_torch.data.reading.opening import open_table
from orl_torch.data.reading.roles import Roles, find_roles
from orl_torch.data.reading.table import Table
from orl_torch.data.spellings import header_key

_PLAIN_TYPES = ("int64", "float64", "bool", "str", "object")


class NewRows:
    """`table` has a role for each of the `columns`, and one for each column of the file."""

    def __init__(self, table: Table, columns: Sequence[Column], headers: Headers) -> None:
        self.table, self.columns, self.headers = table, columns, headers
        table.expected_mark = headers.decimal

    def observations(self) -> Observations:
        table, found = self.table, {"": np.zeros(len(self.table))}  # a policy may need no column
        for i, (name, categories, _) in enumerate(self.columns):
            if categories is None:
                found[name] = read_numbers(table, f"needed{i}").numpy()
            else:
                labels, (codes,) = table.labels(f"needed{i}")
                unknown = pad(unknown_labels(labels, categories), (0, 1))
                table.refuse(unknown[codes], f"needed{i}", "is not among the log's categories")
                found[name] = np.array([*labels, ""])[codes.numpy()]
        return Observations.of(found, self.columns)

    def steps(self, horizon: int) -> Tensor | None:
        """[N], from 0, if the rows have the column that counted the log's."""
        if "step" not in self.table or horizon == 1:
            return None
        if (first := self.headers.first_step) is None:
            raise InputError(
                f"{self.headers.step} does not say which decision a row is: pass --step"
            )
        steps = self.table.whole_numbers("step")
        if (values := self.headers.step_values) is not None:
            schedule = torch.tensor(values[:horizon])
            problem = f"is not one of the log's steps, which begin {schedule[:8].tolist()}"
            self.table.refuse(~torch.isin(steps, schedule), "step", problem)
            return torch.searchsorted(schedule, steps)
        outside = (steps < first) | (steps >= first + horizon)
        self.table.refuse(outside, "step", f"is not from {first} to {first + horizon - 1}")
        return steps - first

    def cells(self) -> tuple[list[str], list[tuple[str, ...]]]:
        """The header and the rows, as the file has them."""
        header = list(map(unshield, self.table.source.header))
        cells = ", ".join(f"coalesce(cell{i}::VARCHAR, '')" for i in range(len(header)))
        return header, self.table.db.execute(
            f"SELECT {cells} FROM cells WHERE NOT blank"
        ).fetchall()


@contextmanager
def open_rows(
    path: Path, columns: Sequence[Column], headers: Headers, encoding: str | None = None
) -> Iterator[NewRows]:
    needed = {f"needed{i}": column.name for i, column in enumerate(columns)}
    names = needed | ({"step": headers.step} if headers.step else {})

    def cast(source: Source) -> Roles:
        every = range(len(source.header))  # the first role makes any cell count as filling its row
        own = {"row": list(every), **{f"cell{i}": [i] for i in every}}
        return own | find_roles(source, names, needed)

    vectors = Vectors([name.rpartition("_")[0] for name in needed.values()], ())
    with open_table(path, list(names.values()), cast, encoding, (), vectors) as table:
        yield NewRows(table, columns, headers)


def read_rows(rows: Any, columns: Sequence[Column], headers: Headers) -> Observations:
    """The `columns` of rows in memory. A DataFrame is read as `read_log` would read it."""
    is_frame = hasattr(rows, "columns") or hasattr(rows, "__arrow_c_stream__")
    if not (is_frame and columns) or getattr(rows, "ndim", 2) != 2:
        return Observations.of(rows, columns, headers.decimal)
    if (plain := _plain_columns(rows, columns)) is not None:  # which saves starting DuckDB
        return Observations.of(plain, columns, headers.decimal)
    names = {f"needed{i}": column.name for i, column in enumerate(columns)}
    with open_table(rows, [], lambda x: find_roles(x, names, names), keep_empty=True) as table:
        return NewRows(table, columns, headers).observations()


def _plain_columns(frame: Any, columns: Sequence[Column]) -> Any:
    """Those of a pandas frame, if it has each of them once, as ordinary numbers or text."""
    if not hasattr(frame, "iloc"):
        return None
    keys = {header_key(column.name) for column in columns}
    needed = frame.loc[:, [header_key(str(name)) in keys for name in frame.columns]]
    ordinary = all(kind.name in _PLAIN_TYPES for kind in needed.dtypes) or not len(needed)
    return needed if ordinary and needed.shape[1] == len(columns) else None
