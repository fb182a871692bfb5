"""The ways in which people write numbers, dates and the same label."""

import re
import unicodedata
from collections.abc import Sequence

_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DATES = (
    ("%d/%m/%y", "%d.%m.%y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%Y"),
    ("%Y-%m", "%d %b %Y", "%d %B %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b %Y"),
)
TIME_FORMATS = [
    *([date + time for date in dates for time in _TIMES] for dates in _DATES),
    [time.strip() for time in _TIMES[1:]],
]
"""Besides ISO: day first, month first, named months, and times of day. A column keeps to one."""

COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")


def number(text: str, decimal: str) -> float | None:
    """`text` as a number with this `decimal` mark and optional groups of thousands."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    groups = f"[ '{'.' if decimal == ',' else ','}]"
    whole = rf"[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|\d*"
    found = re.fullmatch(rf"([+-]?)({whole})(?:[{decimal}](\d*))?([eE][+-]?\d+)?", text, re.ASCII)
    if found is None or not (found[2] or found[3]):
        return None
    return float(f"{found[1]}{re.sub(groups, '', found[2])}.{found[3] or 0}{found[4] or ''}")


def loose(label: str) -> str:
    """What is left of a label once case, spacing, a final stop and a float's .0 are set aside."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return text.removesuffix(".0") if is_whole_float(text) else text.rstrip(".")


def is_whole_float(label: str) -> bool:
    return re.fullmatch(r"-?\d+\.0", label) is not None


def lookalikes(labels: Sequence[str]) -> dict[int, int]:
    """Maps a label to an earlier one that may be the same word. Codes like a and A differ."""
    first: dict[str, int] = {}
    words = ((i, label) for i, label in enumerate(labels) if sum(map(str.isalpha, label)) > 2)
    return {i: j for i, label in words if (j := first.setdefault(loose(label), i)) != i}
