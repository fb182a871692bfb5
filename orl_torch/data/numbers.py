"""Numbers as people write them: with either decimal mark, thousands, a currency or a percent."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.data.spellings import number

MARKS = ".,"
UNSURE = "could hold decimals or thousands: write it without thousands, or with a fourth decimal"

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_SIGNED = re.compile(r"([+\-\N{MINUS SIGN}]?)([^\w\s.,+-]?)\s*(.*?)\s*([^\w\s.,]?)")


class Written(NamedTuple):
    """`values` [N], NaN where a cell is no number; those that are `unsure` [N]; and the `mark`."""

    values: Tensor
    unsure: Tensor
    mark: str | None


def readings(texts: Sequence[str]) -> Tensor:
    """[2, N]: the cells of a column by each of `MARKS`, with NaN where that gives no number.

    One currency sign is dropped, and 12% is 0.12. Signs that disagree make no number, and
    $1,250 has no decimal comma.
    """
    cells = [_without_sign(text) for text in texts]
    signs = {sign for text, sign in cells if text[-1:].isdigit() and (sign or text != "0")}
    agree = signs == {"%"} or ("%" not in signs and len(signs - {""}) <= 1)

    def value(text: str, sign: str, mark: str) -> float:
        is_pounds_or_dollars = mark == "," and sign in ("$", "£") and _THOUSANDS.fullmatch(text)
        found = number(text, mark) if (agree or not sign) and not is_pounds_or_dollars else None
        return math.nan if found is None else found / 100 if sign == "%" else found

    by_mark = [[value(text, sign, mark) for text, sign in cells] for mark in MARKS]
    return torch.tensor(by_mark, dtype=torch.float64)


def is_number(text: str) -> bool:
    """Whether it has a reading by either mark."""
    return any(number(_without_sign(text)[0], mark) is not None for mark in MARKS)


def shown_mark(both: Tensor) -> str | None:
    """The mark by which more of these `readings` [2, N] are numbers, if either is."""
    by_point, by_comma = both.isfinite().sum(1).tolist()
    return None if by_point == by_comma else "." if by_point > by_comma else ","


def settled(both: Tensor, mark_for: Callable[[str], str | None]) -> Written:
    """One of these `readings` [2, N].

    Where the column does not show which, `mark_for` is asked, with the mark that its cells hold.
    """
    point, comma = both
    differ = (point - comma).abs() > 0
    mark = shown_mark(both)
    if mark is None and differ.any():
        holds_point = (point.abs() < comma.abs())[differ]
        if holds_point.all() or not holds_point.any():
            mark = mark_for("." if holds_point.all() else ",")
    return Written(comma if mark == "," else point, differ & (mark is None), mark)


def _without_sign(text: str) -> tuple[str, str]:
    """The rest of `text`, and its currency or percent sign if it has one."""
    parts = None if text[:1].isdigit() and text[-1:].isdigit() else _SIGNED.fullmatch(text)
    if parts is None or len(sign := parts[2] + parts[4]) != 1:
        return text, ""
    known = parts[4] == "%" or unicodedata.category(sign) == "Sc"
    return (parts[1] + parts[3], sign) if known else (text, "")
