"""Whether a file's 1.250 is a little over one or over a thousand, by its other columns."""

import re
from collections.abc import Collection, Iterable

from orl_torch.data import numbers
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.spellings import NO_MEASUREMENT

PEEKED_ROWS = 500

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


def may_be_thousands(cells: Iterable[str]) -> bool:
    """Whether each of these cells with a point would also be a number under a decimal comma."""
    return {bool(_THOUSANDS.fullmatch(cell)) for cell in cells} == {True}


def shown_marks(source: Source, labels: Collection[int]) -> set[str]:
    """The decimal marks without which some column's first cells would not all be numbers.

    Between commas a label such as "1,2" is likelier a pair, so the columns of `labels` are skipped.
    """
    skipped = {*source.opaque, *(labels if source.separator in (",", None) else ())}
    places = [i for i in range(len(source.header)) if i not in skipped]
    rows = source.select(places).limit(PEEKED_ROWS).project("COLUMNS(*)::VARCHAR").fetchall()
    marks = set()
    for column in zip(*rows, strict=True):
        cells = {cell.strip().lower() for cell in column if cell} - {"", *NO_MEASUREMENT}
        both = numbers.readings(list(cells))
        if both.isfinite().all(1).any() and (mark := numbers.shown_mark(both)):
            marks.add(mark)
    return marks


def decimal_mark(source: Source, shown: set[str], written: str, expected: str | None) -> str | None:
    """The mark to read cells by that hold the `written` one; None if it is unsure.

    Args:
        shown: the marks of the source's other columns.
        expected: that of the log whose policy the rows are for.
    """
    usual = "," if source.separator == ";" else "."
    if len(shown) == 1:
        return next(iter(shown))
    if not shown and expected:
        return expected if expected == usual else None
    return usual if written == usual else None
