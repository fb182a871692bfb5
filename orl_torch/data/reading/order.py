"""The order of an episode's rows: from the step column, or from the file if nothing disagrees."""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.data.ordering import episode_order, row_numbers
from orl_torch.data.reading import sql
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.roles import SPARE, Roles, unused
from orl_torch.data.reading.table import Table
from orl_torch.data.reading.times import COUNT, DAY, SHORT_YEAR, UNREAD, Times, read_times
from orl_torch.data.spellings import are_dates, header_key

PEEKED_ROWS, MAX_SPARES = 200, 32
MIN_PAIRS = 12
"""With fewer neighbouring rows, a column may count through each episode by chance."""
TELLING_PAIRS = 6
"""With fewer, rows that were shuffled may well look as if they had gone round a cycle."""
SHORTEST_CYCLE, HALF_YEAR = 12, 184 * DAY
_SERIAL_DAYS, _SECONDS_FROM = (25_569, 73_050), 10**8
"""Dates as numbers: a spreadsheet's days from 1970 to 2099, and Unix times."""
_ORDER_WORDS = re.compile(
    r"(^|_)(t|time|timestamp|timestep|date|datetime|step|seq|sequence|order|turn|round|period|"
    r"stage|visit|hour|day|week|month|quarter|year)(_?(no|nr|num|number|id|idx|index))?$"
)
_ZONE = r"\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"
_SETTLE = "pass order=rows if the file's rows are in order, or order=steps if this column is"


def order_columns(source: Source, roles: Roles) -> Roles:
    """The unused columns that may hold an order, by their names and their first cells."""
    rest = [i for i in unused(source, roles) if i not in source.opaque]
    if not rest:
        return {}
    rows = source.select(rest).limit(PEEKED_ROWS).project("COLUMNS(*)::VARCHAR").fetchall()
    ranks = {}
    for i, column in zip(rest, zip(*rows, strict=True), strict=False):
        cells = {cell.strip() for cell in column if cell and cell.strip()}
        dated = are_dates(cells)
        counts = len(cells) > 1 and any(
            cells == set(map(str, range(k, k + len(cells)))) for k in (0, 1)
        )
        if dated or counts or _is_order_name(source.header[i]):
            ranks[i] = not dated, not _is_order_name(source.header[i]), -len(cells)
    best = sorted(ranks, key=ranks.__getitem__)[:MAX_SPARES]
    return {f"{SPARE}_order_{header_key(source.header[i]).encode().hex()}": [i] for i in best}


def check_row_order(table: Table, episode: Tensor) -> None:
    """Refuse to take the rows as they come if an unused column gives them another order."""
    spares = [role for role in table.roles if role.startswith(f"{SPARE}_order")]
    earlier, later = _neighbours(episode) if spares else (episode[:0], episode[:0])
    against = {}
    for role in spares if len(later) else ():
        named, times = _is_order_name(table.name(role)), read_times(table, role)
        number = f"coalesce(TRY_CAST({sql.text(role)} AS DOUBLE), 'nan')"
        readings = (
            [x.double().masked_fill(x == UNREAD, torch.nan) for x in times.readings]
            if times
            else [table.fetch(number)]
        )
        change = min((x[later] - x[earlier] for x in readings), key=lambda x: int((x < 0).sum()))
        if not (times or ((change != 0).all() if named else _counts(readings[0], episode))):
            continue
        if (change > 0).all() and (times or named):
            return
        against[role] = torch.zeros_like(episode, dtype=torch.bool).scatter_(0, later, change < 0)
    for role, bad in against.items():
        advice = f"pass columns.step={table.name(role)} to sort by it, or order=rows to ignore it"
        table.refuse(bad, role, f"is earlier than in its episode's row before: {advice}")


def unused_dates(table: Table) -> Tensor | None:
    """The first unused column that dates every row [N], if any does."""
    for role in (role for role in table.roles if role.startswith(f"{SPARE}_order")):
        if (times := read_times(table, role)) and (times.readings[0] != UNREAD).all():
            return times.readings[0]
    return None


def read_moments(table: Table) -> tuple[Times, bool]:
    """The step column, and whether it counts the steps, so that a gap in it is a missing row."""
    if (times := read_times(table, "step")) is None:
        low, high = map(float, (values := table.numbers("step")).aminmax())
        if low >= _SECONDS_FROM or _SERIAL_DAYS[0] <= low <= high <= _SERIAL_DAYS[1]:
            return Times([values.unique(return_inverse=True)[1]]), False
        return Times([table.whole_numbers("step", values)]), True
    table.refuse(table.fetch(sql.is_empty("step")), "step", "is empty")
    table.refuse(times.readings[0] == UNREAD, "step", "is not a date or time like the others")
    if table.kind("step") == "VARCHAR":
        zoned = table.fetch(f"regexp_matches({sql.text('step')}, '{_ZONE}')")
        table.refuse(
            ~zoned & zoned.any(), "step", "has no time zone, but other rows have: give all one"
        )
    return times, False


def first_count(table: Table) -> int | None:
    """The lowest number in the step column, if it counts the steps."""
    number = f"TRY_CAST({sql.text('step')} AS DOUBLE)"
    lowest = table.one(f"SELECT min({number}) FROM cells")
    return None if lowest is None or lowest >= _SERIAL_DAYS[0] else int(lowest)


def steps(table: Table, episode: Tensor, times: Times, counted: bool, trusted: bool) -> Tensor:
    """Each row's step [N]. Dates and times give only the order: the time between is not a gap."""
    moments, *others = times.readings
    if not trusted and (cycle := COUNT if counted else times.cycle):
        _check_falls(table, episode, moments, cycle)
    if counted:
        return moments
    order = episode_order(episode, moments)
    for other in others:
        moved = torch.empty_like(order, dtype=torch.bool).scatter_(
            0, order, order != episode_order(episode, other)
        )
        table.refuse(moved, "step", "could be day or month first: write it as YYYY-MM-DD")
    same = (episode[order].diff() == 0) & (moments[order].diff() == 0)
    repeats = torch.cat([same.new_zeros(1), same]).long()
    return torch.empty_like(order).scatter_(0, order, row_numbers(episode[order]) - repeats)


def _check_falls(table: Table, episode: Tensor, moments: Tensor, cycle: str) -> None:
    """A step that falls within an episode is a question, unless the rows are plainly out of order.

    Sorting would put January before the December that it follows.
    """
    earlier, later = _neighbours(episode)
    change = moments[later] - moments[earlier]
    falls = change < 0
    problem = f"may lie in the next {cycle}"
    if cycle == "day":  # a night shift that was sorted by the clock shows no fall
        gaps = moments.unique().diff()
        if len(gaps) > 0 and gaps.max() > 2 * (DAY - gaps.sum()):
            falls = change.abs() >= gaps.max()
        elif len(change) < TELLING_PAIRS:
            falls = change < -DAY // 6
    elif cycle in (SHORT_YEAR, COUNT) and falls.any():
        own, gaps = episode[later], _widest_gaps(episode, moments)
        turns = _Turns.of(change, own, len(gaps))
        if cycle == SHORT_YEAR:
            problem = "may not hold the year that it seems to"
            falls &= (gaps > HALF_YEAR)[own] | turns.plainly_round
        else:
            together = bool((later - earlier == 1).all())
            falls &= _may_wrap(turns, gaps, int(moments.max() - moments.min()), together)[own]
    bad = torch.zeros_like(episode, dtype=torch.bool).scatter_(0, later, falls)
    table.refuse(bad, "step", f"{problem}: {_SETTLE}")


class _Turns(NamedTuple):
    """How often each episode's step `falls` and `rises` [E] from row to row.

    `round` says that every episode could go once round a cycle, all in the same direction.
    """

    falls: Tensor
    rises: Tensor
    round: bool

    @classmethod
    def of(cls, change: Tensor, episode: Tensor, episodes: int) -> "_Turns":
        falls, rises = (episode[x].bincount(None, episodes) for x in (change < 0, change > 0))
        # Once round is at most one fall, counting the way back from the end to the start.
        net = torch.zeros_like(falls).index_add_(0, episode, change)
        forward, backward = (falls + (net > 0) <= 1).all(), (rises + (net < 0) <= 1).all()
        return cls(falls, rises, bool(forward or backward))

    @property
    def plainly_round(self) -> bool:
        turning = (self.falls > 0) & (self.rises > 0)
        return self.round and int((self.falls + self.rises - 1)[turning].sum()) >= TELLING_PAIRS


def _may_wrap(turns: _Turns, gaps: Tensor, span: int, together: bool) -> Tensor:
    """The episodes [E] whose falling counts are not explained by rows shuffled or reversed.

    Args:
        gaps, span: each episode's widest gap once it is sorted [E], and the range of all counts.
        together: each episode's rows stand together in the file.
    """
    if not turns.rises.any():  # newest first, though two rows such as 12 and 1 cannot show that
        return (gaps > 1) & (turns.falls.max() == 1)
    across = (2 * gaps > span) & (span + 1 >= SHORTEST_CYCLE)
    return ((gaps > 1) & (across | turns.round | together)) | turns.plainly_round


def _widest_gaps(episode: Tensor, moments: Tensor) -> Tensor:
    """[E], between each episode's neighbouring moments once they are sorted."""
    order = episode_order(episode, moments)
    gaps = moments[order].diff() * (episode[order].diff() == 0)
    widest = gaps.new_zeros(int(episode.max()) + 1)
    return widest.scatter_reduce_(0, episode[order[1:]], gaps, "amax")


def _neighbours(episode: Tensor) -> tuple[Tensor, Tensor]:
    """Each row that has a later one of its episode in the file, and the first such."""
    order = episode_order(episode, torch.arange(len(episode)))
    same = episode[order].diff() == 0
    return order[:-1][same], order[1:][same]


def _counts(values: Tensor, episode: Tensor) -> bool:
    """Whether `values` number the rows of every episode, in whatever order."""
    if len(values) - int(episode.max()) <= MIN_PAIRS or values.isnan().any():
        return False
    order = episode_order(episode, values)
    return bool(((values[order].diff() == 1) | (episode[order].diff() != 0)).all())


def _is_order_name(name: str) -> bool:
    return _ORDER_WORDS.search(header_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))) is not None
