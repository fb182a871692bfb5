"""The ways in which people write numbers and the same label."""

import math
import re
import unicodedata
from collections.abc import Collection, Sequence

NOT_AVAILABLE = ("na", "n/a", "nan", "null", "#n/a", "<na>")
"""What programs write for a missing value, in lower case."""
UNKNOWN = (*NOT_AVAILABLE, "nat", "(null)", "missing", "unknown", "?", ".")
"""With other marks for a value that was not recorded."""
NO_MEASUREMENT = (*UNKNOWN, "none", "-", "--")
"""And what people write, where a number should be."""
TRUTHS = {"false": 0.0, "true": 1.0}

_DATE = re.compile(
    r"\d+[-/.]\d+[-/.]\d+|\d:\d\d|\d{4}[-/ ]?[WQM]\d|\d{4}-\d\d$|[A-Z][a-z]{2,8}[- ]\d\d"
)
_PLAIN_DATE = re.compile(r"(\d{4}([-/.]\d\d?){2}|(\d\d?[-/.]){2}\d{2,4}|\d\d?:\d\d)($|[ T:])")
_POINT_ZERO = re.compile(r"(?<![^|])(-?\d+)\.0+(?![^|])")
_EXPONENT = re.compile(r"(?<![^|\n])-?\d\.\d{6,}e[+-]\d\d(?![^|\n])")


def number(text: str, decimal: str) -> float | None:
    """`text` as a number with this `decimal` mark and optional groups of thousands."""
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    groups = f"[ '{'.' if decimal == ',' else ','}]"
    whole = rf"[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|\d*"
    found = re.fullmatch(rf"([+-]?)({whole})(?:[{decimal}](\d*))?([eE][+-]?\d+)?", text, re.ASCII)
    if found is None or not (found[2] or found[3]):
        return None
    return float(f"{found[1]}{re.sub(groups, '', found[2])}.{found[3] or 0}{found[4] or ''}")


def measurement(text: str) -> float | None:
    """`text` as a number, or NaN if it stands for none; None if it is something else."""
    if (word := text.lower()) in ("", *NO_MEASUREMENT, *TRUTHS):
        return TRUTHS.get(word, math.nan)
    try:
        return float(text)
    except ValueError:
        return None


def are_dates(cells: Collection[str], plainly: bool = False) -> bool:
    """Whether most look like dates, times or periods; or so `plainly` that they are no ids."""
    found = _PLAIN_DATE.match if plainly else _DATE.search
    return 2 * sum(len(x) < 40 and bool(found(x)) for x in cells) > len(cells)


def header_key(name: str) -> str:
    """A column name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("'").casefold())


def without_exponents(labels: tuple[str, ...]) -> tuple[str, ...]:
    """With 1.000000e+00, as NumPy writes it, as 1. The same tuple if there is none."""
    whole = "\n".join(labels)
    if "e+" not in whole and "e-" not in whole:
        return labels
    return tuple(
        _EXPONENT.sub(lambda x: repr(float(x[0])).removesuffix(".0"), one) for one in labels
    )


def as_whole(label: str) -> str:
    """With 1.0 as 1, also in each part of a joined label."""
    return _POINT_ZERO.sub(r"\1", label) if "." in label else label


def loose(label: str) -> str:
    """What is left of a label once case, spacing, a final stop and a float's .0 are set aside."""
    if label.isascii() and label.isalnum():
        return label.lower()
    words = unicodedata.normalize("NFKC", label).casefold().replace("\0", " ").split()
    return as_whole(" ".join(words)).rstrip(".")


def lookalikes(labels: Sequence[str]) -> dict[int, int]:
    """Maps a label to an earlier one that may mean the same. Lone letters like a and A differ."""
    if (whole := "".join(labels)).isascii() and whole.isdigit():
        return {}
    first: dict[str, int] = {}
    keys = (
        (i, loose(label)) for i, label in enumerate(labels) if len(label) > 1 or label.isdigit()
    )
    return {i: j for i, key in keys if (j := first.setdefault(key, i)) != i}
