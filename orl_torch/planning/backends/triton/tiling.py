"""How a sweep is shared among programs. The sizes are those that were fastest on an H100.

A team of programs takes one member of the batch. Each program takes tiles of states, and a tile
holds, for each term, a stretch of every row of those states.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from orl_torch.planning.backends.triton.factors import Term

HELD_ALONE, HELD_IN_A_TEAM = 4096, 8192
"""The most entries that a program keeps in its registers from step to step."""


class Rows(NamedTuple):
    """A term's outer factor: a state's rows in a tile, and the sizes of its `Factor`."""

    height: int
    longest: int
    usual: int
    sparse: bool
    per_step: bool


class Tiling(NamedTuple):
    """A team of programs with `warps` each, on tiles of `states`.

    Attributes:
        widths: the entries of a row that are read at once, for each term.
        held: whether each program has one tile, whose entries it reads only once.
        stages, registers: Triton's `num_stages` and `maxnreg`.
    """

    team: int
    states: int
    widths: tuple[int, ...]
    warps: int
    held: bool = False
    stages: int = 1
    registers: int | None = None


def rows_of(term: Term, height: int) -> Rows:
    """For a tile with `height` rows a state, which a shared term does not need."""
    outer = term.outer
    height = 1 if term.shared else height
    return Rows(height, outer.longest, outer.usual, outer.sparse, outer.per_step)


def power_of_two(number: int) -> int:
    """The least that is no smaller than `number`."""
    return 1 << max(0, number - 1).bit_length()


@lru_cache(maxsize=256)
def tiling(states: int, terms: tuple[Rows, ...], members: int, processors: int) -> Tiling:
    """For a batch of `members`, on a GPU with this many multiprocessors."""
    share = processors // members
    if not any(rows.per_step for rows in terms) and (held := _held(states, terms, share)):
        return held
    long_rows = any(rows.height * rows.longest >= 256 for rows in terms)
    if share < 2 or not long_rows or any(rows.sparse for rows in terms):
        # With 64 registers a thread, eight programs of four warps fit on each multiprocessor.
        widths = [min(power_of_two(rows.usual) // 4, 1024 // rows.height) or 1 for rows in terms]
        tile = min(512 // _largest(terms, widths), power_of_two(states)) or 1
        team = min(-(-states // tile), 8 * processors // members) or 1
        return Tiling(team, tile, tuple(widths), warps=4, registers=64)
    tallest = max(rows.height for rows in terms)
    tile = min(power_of_two(-(-states // share)), 64 // tallest, 8) or 1
    widths = [min(power_of_two(x.longest), 4096 // (tile * x.height)) or 1 for x in terms]
    return Tiling(min(share, -(-states // tile)), tile, tuple(widths), warps=16, stages=4)


def _held(states: int, terms: Sequence[Rows], share: int) -> Tiling | None:
    """One tile a program, if the kernel fits the registers of a `share` of the multiprocessors."""
    widths = tuple(power_of_two(rows.longest) for rows in terms)
    entries = sum(rows.height * width for rows, width in zip(terms, widths, strict=True))
    whole = power_of_two(states)
    if whole * entries <= HELD_ALONE:
        warps = power_of_two(whole * entries // (256 if share else 1024))
        return Tiling(1, whole, widths, min(16, warps), held=True)
    if share < 2:
        return None
    programs = min(share, 64) if whole * entries < 2**17 else share
    tile = power_of_two(-(-states // programs))
    if tile * entries > HELD_IN_A_TEAM:
        return None
    warps = power_of_two(tile * entries // 256)
    return Tiling(-(-states // tile), tile, widths, min(16, max(4, warps)), held=True)


def _largest(terms: Sequence[Rows], widths: Sequence[int]) -> int:
    return max(rows.height * width for rows, width in zip(terms, widths, strict=True))
