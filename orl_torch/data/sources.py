"""Loading the wanted columns of a file into DuckDB, with text left as text."""

import csv
import glob
import gzip
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from orl_torch.checks import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True)
class Source:
    """A file that DuckDB sees as the view `source`, with the columns c0, c1, ...

    `locate` names the place of the n-th row, from 0, the way the user would look it up.
    """

    header: list[str]
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    encoding: str | None = None


def header_key(name: str) -> str:
    """A column name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def open_source(
    db: "DuckDBPyConnection", path: Path, wanted: Collection[str], encoding: str | None, work: Path
) -> Source:
    """Open a Parquet or delimited text file. `wanted` names help to find a text file's header."""
    if not path.is_file():
        raise InputError("no such file")
    if path.suffix.lower() in (".parquet", ".pq"):
        relation = db.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        columns = ", ".join(f"#{i + 1} AS c{i}" for i in range(len(relation.columns)))
        relation.project(columns).create_view("source")
        return Source(relation.columns)
    return _delimited(db, *_decode(path, encoding), wanted, work)


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    import charset_normalizer

    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if encoding is not None:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if match is None:
        raise InputError("not UTF-8, UTF-16 or Windows-1252 text: name its encoding=")
    return str(match), match.encoding


def _delimited(
    db: "DuckDBPyConnection", text: str, encoding: str, wanted: Collection[str], work: Path
) -> Source:
    copy = work / "source.csv"
    copy.write_text(text.replace("\r\n", "\n").replace("\r", "\n"), "utf-8", newline="")
    separator, header, skipped = _find_header(copy, wanted)
    db.read_csv(
        glob.escape(str(copy)),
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
        lines = (line for line, cells in _records(copy, separator) if line > skipped and cells)
        return f"row {next(islice(lines, row, None))}"

    return Source(header, locate, encoding)


def _records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8", newline="") as file:
        yield from enumerate(csv.reader(file, delimiter=separator, skipinitialspace=True), 1)


def _find_header(path: Path, wanted: Collection[str]) -> tuple[str, list[str], int]:
    """The separator, cells and row number of the first row with the most `wanted` names."""
    keys = set(map(header_key, wanted))
    candidates = [
        (separator, cells, row)
        for separator in SEPARATORS
        for row, cells in islice(_records(path, separator), HEADER_SEARCH_ROWS)
        if cells
    ]
    if not candidates:
        raise InputError("the file is empty")
    return max(candidates, key=lambda c: (len(keys & set(map(header_key, c[1]))), len(c[1])))
