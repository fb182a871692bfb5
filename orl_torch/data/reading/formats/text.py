"""Text tables: finding the header below any title, and with it the separator."""

import csv
import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.decoding import decode
from orl_torch.data.reading.formats.source import (
    HEADER_SEARCH_ROWS,
    Request,
    Source,
    matches,
    numbered,
)

SEPARATORS = ",;\t| "


def open_text(path: Path, request: Request) -> Source:
    return open_delimited(request.scratch, request, f"text in {decode(path, request)}")


def open_rows(rows: Iterable[Sequence[Any]], request: Request, form: str) -> Source:
    """Rows of cells, among which is a header."""
    path = request.scratch.with_suffix(".rows")
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return open_delimited(path, request, form, ",")


def open_delimited(path: Path, request: Request, form: str, separators: str = SEPARATORS) -> Source:
    """`path` is UTF-8 with plain line feeds. Nothing is sniffed, so no cell changes type."""
    separator, header, skipped = _find_header(path, request.wanted, separators)
    if separator == " ":  # columns that are lined up have runs of spaces between them
        rows = (header if n == skipped else cells for n, cells in _records(path, " "))
        return open_rows(rows, request, form)
    line_breaks = _has_odd_quotes(path)
    if line_breaks and separators == SEPARATORS:
        _check_quotes(path, separator, skipped, len(header))
    relation = request.db.read_csv(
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
        parallel=not line_breaks,  # short rows cannot be padded in parallel among quoted breaks
        hive_partitioning=False,
    )

    def locate(row: int) -> str:
        lines = (line for line, cells in _records(path, separator) if line > skipped and cells)
        return f"row {next(islice(lines, row, None), skipped + row + 1)}"

    return Source(
        header, form, lambda places: numbered(relation, places, places), locate, separator
    )


def _records(path: Path, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
        yield from enumerate(rows, 1)


def _find_header(
    path: Path, wanted: Collection[str], separators: str
) -> tuple[str, list[str], int]:
    """The separator, cells and row number of the first row with the most `wanted` names."""
    best, fit = None, (-1, False, 0)
    for separator in separators:
        for row, cells in _first_records(path, separator):
            cells = _uncommented(cells, separator, wanted)
            found = matches(cells, wanted)
            # A title's words may be among the names, so spaces separate only as a last resort.
            this = (
                found * (separator != " " or fit[0] < 2 or not fit[1]),
                separator != " ",
                len(cells),
            )
            if cells and this > fit:
                best, fit = (separator, cells, row), this
    if best is None:
        raise InputError("the file is empty")
    return best


def _first_records(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    try:
        yield from islice(_records(path, separator), HEADER_SEARCH_ROWS)
    except csv.Error:  # under the wrong separator, or after an open quote, a cell can be endless
        return


def _uncommented(cells: list[str], separator: str, wanted: Collection[str]) -> list[str]:
    """Without the mark that NumPy puts before a header."""
    if not cells or not cells[0].startswith("#") or matches(cells[:1], wanted):
        return cells
    name = cells[0].lstrip("# ")
    return [name] * (bool(name) or separator != " ") + cells[1:]


def _has_odd_quotes(path: Path) -> bool:
    """Whether any line leaves a quote open."""
    others = bytes(set(range(256)) - set(b'"\n'))
    with path.open("rb") as file:
        while chunk := file.read(2**22) + file.readline():
            if b'"' in chunk and b'"' in chunk.translate(None, others).replace(b'""', b""):
                return True
    return False


def _check_quotes(path: Path, separator: str, skipped: int, width: int) -> None:
    """Refuse a quote that swallows rows: it is never closed, or closed by chance in a later one."""
    row, advice = (
        0,
        "a quote is left open, which would swallow the rows after it: close or remove it",
    )
    full_row = re.compile(rf"\n(?:[^\n{separator}]*[{separator}]){{{max(width - 1, 2)}}}")
    try:
        for row, cells in _records(path, separator, strict=True):
            if row > skipped and any("\n" in cell and full_row.search(cell) for cell in cells):
                raise InputError(f"row {row}: {advice}")
    except csv.Error:
        raise InputError(f"row {row + 1}: {advice}") from None
