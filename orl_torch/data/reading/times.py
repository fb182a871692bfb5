"""A column of dates, times or periods, read for its order alone. DuckDB does the parsing."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from orl_torch.data.reading import sql
from orl_torch.data.reading.table import Table
from orl_torch.data.spellings import number

UNREAD = 1 - 2**63
DAY = 24 * 3600 * 10**6
COUNT, SHORT_YEAR = "round of the count", "short year"

_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_DAY_FIRST = [f"%d{x}%m{x}%{year}" for x in "/.-" for year in "yY"]
_MONTH_FIRST = [f"%m{x}%d{x}%{year}" for x in "/-" for year in "yY"]
_PLAIN = [
    *("%Y-%m-%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%m.%Y", "%b %d, %Y", "%B %d, %Y"),
    *(f"%d{x}%{month}{x}%{year}" for x in ("-", " ", "") for month in "bB" for year in "yY"),
    *(f"%{month}{year}" for month in "bB" for year in ("-%y", "-%Y", " %Y")),
]
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")


class Times(NamedTuple):
    """Each way [N] to read a column, with `UNREAD` in the rows that do not fit.

    `cycle` is "day" or "year" if the column does not say in which one each row lies, and `COUNT`
    for numbers that may start again, as weeks do. It is `SHORT_YEAR` if the two digits that were
    read as the year may be something else.
    """

    readings: list[Tensor]
    cycle: str | None = None


def read_times(table: Table, role: str) -> Times | None:
    """By the first kind that fits every cell, or else the most. None if it holds plain numbers."""
    text = sql.text(role)
    first = table.one(f"SELECT first({text}) FROM (FROM cells WHERE {text} NOT NULL LIMIT 1)")
    if first is None or not (number(first, ".") is None or _COMPACT.fullmatch(first)):
        return None
    filled, nearest, fewest = ~table.fetch(sql.is_empty(role)), None, len(table)
    for expressions, cycle in _kinds(text, first, table.kind(role)):
        sample = f"(FROM cells WHERE {text} NOT NULL LIMIT 1)"
        fitting = (x for x in expressions if table.one(f"SELECT ({x}) NOT NULL FROM {sample}"))
        readings = [table.fetch(f"coalesce({x}, {UNREAD})") for x in fitting]
        misses = [int(((times == UNREAD) & filled).sum()) for times in readings]
        if 0 in misses:
            return Times([x for x, n in zip(readings, misses, strict=True) if n == 0], cycle)
        if misses and min(misses) < fewest and not first.isdigit():
            nearest, fewest = Times([readings[misses.index(min(misses))]], cycle), min(misses)
    return nearest


def _kinds(text: str, first: str, kind: str) -> Iterator[tuple[list[str], str | None]]:
    """SQL for whole numbers in the order of time; NULL where a cell is not of that kind."""

    def parsed(formats: list[str]) -> str:
        moment = f"try_strptime({text}, {formats})"
        return f"epoch_us(if(year({moment}) >= 1000, {moment}, NULL))"

    def matched(pattern: str, group: int) -> str:
        return f"TRY_CAST(regexp_extract({text}, '(?i)^{pattern}$', {group}) AS DOUBLE)"

    duration = f"epoch_us(TRY_CAST({text} AS INTERVAL))"
    if first.isdigit():
        yield [parsed(["%Y%m%d" if len(first) == 8 else "%Y%m"])], None
        return
    if kind == "INTERVAL":
        yield [duration], None
    start = rf"regexp_replace({text}, '/\d{{4}}-.*', '')"  # of a span such as pandas' weeks
    iso = rf"regexp_matches({text}, '^\d{{4}}[-/.]\d\d?[-/.]\d')"  # a short year is never first
    yield [f"if({iso}, epoch_us(TRY_CAST({start} AS TIMESTAMPTZ)), NULL)"], None
    clocks = ["", *(f" {clock}" for clock in _CLOCKS)] if ":" in first else ["", " %H:%M"]
    for kinds in ((_DAY_FIRST, _MONTH_FIRST), (_PLAIN,)):
        yield (
            [parsed([date + clock for date in dates for clock in clocks]) for dates in kinds],
            None if re.search(r"\d{4}", first) else SHORT_YEAR,
        )
    for pattern, year, part in (
        (r"(\d{4})[-/ ]?[WQMH](\d\d?)", 1, 2),
        (r"[WQH](\d\d?)[-/ ](\d{4})", 2, 1),
    ):
        yield [f"(100 * {matched(pattern, year)} + {matched(pattern, part)})::BIGINT"], None
    yield [f"epoch_us(try_strptime({text}, {list(_CLOCKS)})::TIME)"], "day"
    yield [parsed(["%b", "%B"])], "year"
    yield [f"{matched('Q([1-4])', 1)}::BIGINT"], "year"
    yield [duration], None
    left_end = matched(r"[\[(](-?[\d.]+), .*[\])]", 1)  # of pandas' intervals
    yield [f"TRY_CAST(1e6 * {left_end} AS BIGINT)"], None
    # Such as Week 1 and Week 2: a number after the same word in every row.
    word = rf"regexp_replace(lower({text}), '[ _]*\d+$', '')"
    count = matched(r"[\pL_ ]+(\d{1,9})", 1)
    yield [f"if((SELECT count(DISTINCT {word}) FROM cells) = 1, {count}::BIGINT, NULL)"], COUNT
