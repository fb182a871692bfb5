"""Text tables: finding the header below any title, and with it the separator."""

import csv
import glob
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orl_torch.checks import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True)
class Source:
    """A table that DuckDB sees as `source`, with the columns c0, c1, ...

    `locate` names the place of the n-th row, from 0, the way the user would look it up.
    """

    header: list[str]
    form: str
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str | None = None


def header_key(name: str) -> str:
    """A column name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def matches(cells: Iterable[Any], wanted: Collection[str]) -> int:
    """How many of the `wanted` column names are among `cells`."""
    return len({header_key(str(cell)) for cell in cells} & set(map(header_key, wanted)))


def open_delimited(
    db: "DuckDBPyConnection", path: Path, wanted: Collection[str], form: str
) -> Source:
    """`path` is UTF-8 with plain line feeds. Nothing is sniffed, so no cell changes type."""
    separator, header, skipped = _find_header(path, wanted)
    db.read_csv(
        glob.escape(str(path)),
        columns={f"c{i}": "VARCHAR" for i in range(len(header))},
        sep=separator,
        skiprows=skipped,
        header=False,
        auto_detect=False,
        quotechar='"',
        escapechar='"',
        comment="",
        null_padding=True,
        parallel=False,  # padding short rows needs it where quoted cells hold line breaks
        hive_partitioning=False,
    ).create_view("source")

    def locate(row: int) -> str:
        lines = (line for line, cells in _records(path, separator) if line > skipped and cells)
        return f"row {next(islice(lines, row, None))}"

    return Source(header, form, locate, separator)


def write_rows(path: Path, rows: Iterable[Sequence[Any]]) -> Path:
    """`rows` as a file for `open_delimited`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def _records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), 1)


def _find_header(path: Path, wanted: Collection[str]) -> tuple[str, list[str], int]:
    """The separator, cells and row number of the first row with the most `wanted` names."""
    candidates = [
        (separator, cells, row)
        for separator in SEPARATORS
        for row, cells in islice(_records(path, separator), HEADER_SEARCH_ROWS)
        if cells
    ]
    if not candidates:
        raise InputError("the file is empty")
    return max(candidates, key=lambda found: (matches(found[1], wanted), len(found[1])))
