"""What an experiment gives at one point: its measurements, beside what the theorems say."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from orl_torch.metrics import Bracket
from orl_torch.theory import Rate

Values = dict[str, list[float]]
"""One value a repeat, under each series' name."""

Theorem = Callable[[float], Rate]
"""A rate of `orl.theory` with every argument given but n * d_m."""


class Series(NamedTuple):
    """`values` has one entry a repeat, and `visits` is n * d_m in the sense of their theorem.

    `rate` is that theorem at `visits`, and `first_term` its part in 1/sqrt(visits).
    """

    values: list[float]
    visits: float
    rate: float | None = None
    first_term: float | None = None


Point = dict[str, Series]


def collect(repeats: Iterable[dict[str, float]]) -> Values:
    rows = list(repeats)
    return {name: [row[name] for row in rows] for name in rows[0]}


def record(values: Values, visits: float, theorems: dict[str, Theorem]) -> Point:
    """`values`, measured at n * d_m = `visits`, and the `theorems` of those that have one."""
    return {
        name: Series(found, visits, *(_terms(theorems[name], visits) if name in theorems else ()))
        for name, found in values.items()
    }


def record_ends(name: str, brackets: Iterable[Bracket], visits: float, theorem: Theorem) -> Point:
    """Their lower ends as the series `name`, beside its `theorem`, and the upper as its ceiling."""
    ends = collect({name: lower, f"{name}_ceiling": upper} for lower, upper, _ in brackets)
    return record(ends, visits, {name: theorem})


def _terms(theorem: Theorem, visits: float) -> tuple[float, float]:
    # With visits to spare only the first term is left, and it scales back exactly.
    return theorem(visits).value, theorem(visits * 1e40).value * 1e20
