"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError, check_size
from orl_torch.data.reading.formats.source import (
    HEADER_SEARCH_ROWS,
    Request,
    Source,
    check_bytes,
    matches,
)
from orl_torch.data.reading.formats.text import open_rows
from orl_torch.data.spellings import header_key
from orl_torch.files import unpacked_size

NO_VALUE = "=formula without a value"
MAX_CELLS = 2**27
Row = list[Any]


def open_workbook(path: Path, request: Request) -> Source:
    """The sheets that were named, in turn; or else the one whose header fits best."""
    try:
        with warnings.catch_warnings(action="ignore"), ExitStack() as files:
            book, starts = _Book(path, files), dict[str, int]()
            names = list(request.sheets) or [book.only_sheet(request)]
            form = f"workbook, sheet {', '.join(map(repr, names))}"
            source = open_rows(book.joined(names, request, starts), request, form)
    except InputError:
        raise
    except Exception as error:  # a damaged archive can raise anything
        raise InputError(f"not a readable workbook: {error}") from error

    def locate(row: int) -> str:
        line = int(source.locate(row).removeprefix("row "))
        name = [name for name, start in starts.items() if start < line][-1]
        return f"sheet {name!r}, " * (len(names) > 1) + f"row {line - starts[name]}"

    return replace(source, locate=locate, missing=NO_VALUE)


class _Book:
    def __init__(self, path: Path, files: ExitStack) -> None:
        import openpyxl

        def sheets(values: bool) -> dict[str, Any]:
            file = files.enter_context(path.open("rb"))
            found = openpyxl.load_workbook(file, read_only=True, data_only=values).worksheets
            for sheet in found:
                sheet.reset_dimensions()  # some programs store wrong ones, which would cut rows
            return {sheet.title: sheet for sheet in found}

        with zipfile.ZipFile(path) as archive:
            check_bytes(unpacked_size(path))
            parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
            has_formulas = any(re.search(rb"<(\w+:)?f[ >/]", part) for part in parts)
            # Programs that cannot calculate set this flag, and may store zeros as the values.
            about = b"".join(
                archive.read(x) for x in archive.namelist() if x.endswith("workbook.xml")
            )
        self.uncalculated = re.search(rb'fullCalcOnLoad="(1|true)"', about) is not None
        self.values, self.formulas = sheets(True), sheets(False) if has_formulas else None

    def rows(self, name: str) -> Iterator[Row]:
        if name not in self.values:
            raise InputError(f"no sheet {name!r} among {', '.join(map(repr, self.values))}")
        if self.formulas is None:
            yield from map(list, self.values[name].iter_rows(values_only=True))
            return
        for row in zip(self.values[name].iter_rows(), self.formulas[name].iter_rows(), strict=True):
            yield [self._value(*cell) for cell in zip(*row, strict=True)]

    def only_sheet(self, request: Request) -> str:
        """The sheet with the best header, unless another may hold more of the same rows."""
        tops = {name: list(islice(self.rows(name), HEADER_SEARCH_ROWS)) for name in self.values}
        fits = {name: _header(top, request)[0] for name, top in tops.items()}
        best = max(fits, key=fits.__getitem__)
        shapes = set(map(_shape, tops[best][_header(tops[best], request)[1] + 1 :]))
        for name, top in tops.items():
            filled = [_shape(row) in shapes for row in top if any(x is not None for x in row)]
            # A sheet of notes or a small lookup table has other cells than the log's rows.
            if (
                name != best
                and fits[best]
                and (fits[name] == fits[best] or 2 * sum(filled) > len(filled))
            ):
                raise InputError(
                    f"the sheets {best!r} and {name!r} both hold such rows: keep only one or, for "
                    "a log, name those to read in sheet="
                )
        return best

    def joined(
        self, names: Sequence[str], request: Request, starts: dict[str, int]
    ) -> Iterator[Row]:
        """The rows of all the sheets, with later headers blanked. Notes where each sheet starts."""
        header, lines, cells = None, 0, 0
        for name in names:
            top = list(islice(self.rows(name), HEADER_SEARCH_ROWS))
            fit, place = _header(top, request)
            keys = [header_key(str(x)) for x in top[place] if x is not None] if fit > 1 else None
            if starts and keys not in (None, header):
                raise InputError(f"the sheets {names[0]!r} and {name!r} have different headers")
            blanked, header = (place + 1) * bool(starts and keys), header if starts else keys
            starts[name] = lines
            for i, row in enumerate(self.rows(name)):
                lines, cells = lines + 1, cells + len(row) + 1
                check_size("the workbook", MAX_CELLS, cells=cells)
                yield [] if i < blanked else _trimmed(row)

    def _value(self, stored: Any, written: Any) -> Any:
        absent = stored.value is None and stored.data_type != "str"
        stale = absent or (self.uncalculated and stored.value == 0)
        return NO_VALUE if written.data_type == "f" and stale else stored.value


def _header(top: list[Row], request: Request) -> tuple[int, int]:
    """How many wanted names the best row holds, and its place."""
    fits = [matches(row, request.wanted) for row in top] or [0]
    return max(fits), fits.index(max(fits))


def _shape(row: Row) -> tuple[bool | None, ...]:
    """Which cells are filled, and which of those with text."""
    return tuple(None if x is None else isinstance(x, str) for x in _trimmed(row))


def _trimmed(row: Row) -> Row:
    while row and row[-1] is None:
        row.pop()
    return row
