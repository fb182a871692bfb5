"""Which rows of a table form an episode, and in which order."""

import re
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.data.ordering import changes_within, episode_order, row_numbers
from orl_torch.data.reading import order
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.names import MISSING, read_labels, unknown
from orl_torch.data.reading.roles import SPARE, Roles, no_column, unused
from orl_torch.data.reading.table import EMPTY, Table
from orl_torch.data.spellings import header_key

REUSED = "pass reused_ids=split if a later episode uses the id again"
_ID_WORDS = re.compile(
    r"(^|_)(id|episode|ep|patient|user|customer|subject|session|trajectory|traj)($|_)"
)


class Options(NamedTuple):
    """The settings that settle what could be read in two ways. See `read_log`."""

    ends: str | None
    spellings: str | None
    order: str | None
    reused_ids: str | None


def id_columns(source: Source, roles: Roles) -> Roles:
    """A few unused columns whose names suggest that they tell the episodes apart."""
    named = (i for i in unused(source, roles) if _ID_WORDS.search(header_key(source.header[i])))
    return {
        f"{SPARE}_id_{k}": [i]
        for k, i in zip(range(4), named, strict=False)
        if i not in source.opaque
    }


def episodes_and_steps(
    table: Table, ended: Tensor, options: Options, account: dict[str, str]
) -> tuple[Tensor, Tensor]:
    """Each row's episode and step [N], given the rows that are flagged as having `ended` one."""
    times, counted = order.read_moments(table) if "step" in table else (None, False)
    moments = times.readings[0] if times else None
    if "episode" in table:
        episode = _by_id(table, ended, moments, options, account)
    else:
        episode = _without_ids(table, ended, options, account)
    if times is None:
        if options.order is None:
            order.check_row_order(table, episode)
        account["Order"] = "as the rows come"
        return episode, row_numbers(episode)
    step = order.steps(table, episode, times, counted, options.order == "steps")
    if "episode" not in table:
        again = pad((episode.diff() == 0) & (step.diff() <= 0), (1, 0))
        table.refuse(
            again, "step", "starts again, though no flag ends the episode: name columns.episode"
        )
    return episode, step


def _by_id(
    table: Table,
    ended: Tensor,
    moments: Tensor | None,
    options: Options,
    account: dict[str, str],
) -> Tensor:
    labels, (ids,) = read_labels(table, options.spellings, "episode")
    table.refuse(ids == EMPTY, "episode", "is empty")
    if options.spellings != "keep":
        table.refuse(unknown(labels)[ids], "episode", f"{MISSING} an id")
    if len(table.files) > 1 and options.reused_ids != "join":
        apart = _numbered(table.file * len(labels) + ids)
        if shared := int(apart.max()) + 1 - len(labels):
            account["Ids used again in a later file"] = f"{shared:,}, as episodes of their own"
        if shared and options.reused_ids is None:
            _check_new_episodes(table, ids, ended, moments)
        ids = apart
    if options.reused_ids == "split":
        return _split(ids, ended, moments)
    if options.reused_ids is None and moments is None:
        run = pad((ids.diff() != 0).cumsum(0), (1, 0))
        if 2 * (int(run[-1]) + 1) <= len(ids) and run[-1] > ids.max():  # blocks, not a mix of rows
            problem = f"comes back after other episodes: {REUSED}, or reused_ids=join if it goes on"
            table.refuse(changes_within(ids, run), "episode", problem)
    return ids


def _check_new_episodes(table: Table, ids: Tensor, ended: Tensor, moments: Tensor | None) -> None:
    """Refuse to part an id at a new file if it had not ended, and its steps or dates go on."""
    moments = order.unused_dates(table) if moments is None else moments
    if moments is None:
        return
    parts = ids * len(table.files) + table.file
    rows = episode_order(parts, moments)
    new_part = parts[rows].diff() != 0
    firsts = rows[pad(new_part, (1, 0), value=True)]
    lasts = rows[pad(new_part, (0, 1), value=True)]
    comes_back, lead = ids[firsts].diff() == 0, moments[firsts].diff()
    earlier_last = torch.where(lead > 0, lasts[:-1], lasts[1:])  # the files may be in any order
    goes_on = comes_back & (lead != 0) & ~ended[earlier_last]
    # Files that each number their episodes afresh mostly start them at the same step.
    if not _repeats(ids, moments) or 2 * goes_on.sum() > comes_back.sum():
        bad = torch.zeros_like(ended).index_fill_(0, firsts[1:][goes_on], True)
        problem = f"goes on from an earlier file: pass reused_ids=join if so, or {REUSED[5:]}"
        table.refuse(bad, "episode", problem)


def _split(ids: Tensor, ended: Tensor, moments: Tensor | None) -> Tensor:
    """An id starts anew after an end flag, where its steps start again, or after a break."""
    in_time = moments is not None and not _repeats(ids, moments)
    rows = (
        episode_order(ids, moments) if moments is not None and in_time else ids.argsort(stable=True)
    )
    new = (ids[rows].diff() != 0) | ended[rows[:-1]]
    if moments is not None:
        new |= moments[rows].diff() <= 0
    elif not ended.any():
        new |= rows.diff() != 1
    return torch.empty_like(ids).scatter_(0, rows, pad(new.cumsum(0), (1, 0)))


def _without_ids(table: Table, ended: Tensor, options: Options, account: dict[str, str]) -> Tensor:
    if not ended.any():
        if options.ends != "terminated" or "step" in table:
            advice = ": name it in columns.episode" + (
                ", or pass ends=terminated if each row is a whole episode" * ("step" not in table)
            )
            raise no_column(table.source, "episode", advice)
        account["Episodes"] = "one a row"
        return torch.arange(len(ended))
    episode = pad((ended[:-1] | (table.file.diff() != 0)).cumsum(0), (1, 0))
    for role in (role for role in table.roles if role.startswith(f"{SPARE}_id")):
        labels, (ids,) = table.labels(role)
        if options.order is None and 2 * len(labels) <= len(ids):  # or it numbers the rows
            advice = (
                f"pass columns.episode={table.name(role)}, or order=rows to go by the flags alone"
            )
            table.refuse(changes_within(episode, ids), role, f"changes with no end flag: {advice}")
    account["Episodes"] = "each ends at a flag"
    return episode


def _repeats(ids: Tensor, moments: Tensor) -> bool:
    rows = episode_order(ids, moments)
    return bool(((ids[rows].diff() == 0) & (moments[rows].diff() == 0)).any())


def _numbered(keys: Tensor) -> Tensor:
    index: Tensor = keys.unique(return_inverse=True)[1]
    return index
