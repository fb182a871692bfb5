"""Recording which log a policy was learned from, so that it is never scored on the same rows.

The record is a sketch: the lowest few hashes of the log's rows, which survive a change of ids.
"""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from orl_torch.data.hashing import ODD, by_episode, hashed
from orl_torch.data.labels import Labels
from orl_torch.data.log import Log
from orl_torch.data.observations import Column
from orl_torch.data.ordering import episode_order, row_numbers
from orl_torch.data.spellings import loose

POLICY_FILE, DESIGN_FILE, HEADERS_FILE = "policy.csv", "design.csv", "columns.json"
SKETCH = 64
DISTINCT = 0.99
"""If a smaller share of some hashes differ, another log could show them by chance."""
SHARED = 0.1
"""The share of a sketch that a log must hold to count as its origin."""

_of_tables = WeakIdKeyDictionary()


def sketch(log: Log, columns: Sequence[Column] = ()) -> Tensor:
    """Of a log, by these `columns` of its observations if it has any."""
    if log.observations is not None:
        rows, runs = _observed_hashes(log, columns)
        distinct: Tensor = rows.unique()
        if len(distinct) < DISTINCT * len(log):
            distinct = runs.unique()
        return distinct[:SKETCH].clone()
    whole, *parts = _table_hashes(log)
    for hashes in parts:
        lowest = hashes.topk(min(len(hashes), 16 * SKETCH), largest=False).values
        if len(distinct := lowest.unique()) >= max(DISTINCT * len(lowest), SKETCH):
            return torch.cat([whole, distinct[: SKETCH - 1]])
    return whole


def is_origin(log: Log, known: Tensor | None, columns: Sequence[Column] = ()) -> bool:
    """Whether `log` has episodes of the log whose sketch is `known`."""
    if known is None:
        return False
    is_table = log.observations is None
    hashes = torch.cat(_table_hashes(log) if is_table else _observed_hashes(log, columns))
    shared = torch.isin(known, hashes[torch.isin(hashes, known)])
    return bool(shared.double().mean() > SHARED or (is_table and shared[0]))


def record(table: Tensor, known: Tensor | None) -> Tensor:
    """`table`, which `recorded` will know, with its views, as learned from that sketch's log."""
    if known is not None:
        _of_tables[table if table._base is None else table._base] = known
    return table


def recorded(table: object) -> Tensor | None:
    """The sketch that `record` was given for a policy's table, if any."""
    if not isinstance(table, Tensor):
        return None
    known: Tensor | None = _of_tables.get(table if table._base is None else table._base)
    return known


def beside(path: str | Path) -> Tensor | None:
    """The sketch that a run wrote beside its policy table at `path`, if it is one."""
    path = Path(path).expanduser()
    try:
        if path.name in (POLICY_FILE, DESIGN_FILE):
            stored = json.loads(path.with_name(HEADERS_FILE).read_bytes())
            return torch.tensor(stored["sketch"], dtype=torch.int64)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        pass  # a table of the user's own, or of an earlier format
    return None


def _observed_hashes(log: Log, columns: Sequence[Column]) -> tuple[Tensor, Tensor]:
    """Of each row [N], and of each run of rows [N]."""
    assert log.observations is not None
    assert log.reward is not None
    state = log.state.cpu()
    cells = (column[state] for column in log.observations.like(columns).values.T)
    rows = hashed(*cells, log.reward.cpu())
    return rows, _runs(rows * (2 * log.action.cpu() + 1))


def _table_hashes(log: Log) -> tuple[Tensor, Tensor, Tensor]:
    """Of all the episodes in any order [1], of each one [E], and of each run of rows [N]."""
    log = log.to("cpu")
    order = episode_order(log.episode, log.step)
    episode = log.episode_index[order]
    rows = hashed(
        row_numbers(episode) + 1,
        _label_hashes(log.state_labels)[log.state[order]],
        _label_hashes(log.action_labels)[log.action[order]],
        *([] if log.reward is None else [log.reward[order]]),
    )
    episodes = hashed(by_episode(rows, episode, int(episode[-1]) + 1))
    return episodes.sum(0, keepdim=True), episodes, _runs(rows)


def _label_hashes(labels: Labels) -> Tensor:
    return torch.tensor([zlib.crc32(loose(str(x)).encode(errors="replace")) for x in labels])


def _runs(hashes: Tensor) -> Tensor:
    """Of each row with the 63 before it."""
    for width in (1, 2, 4, 8, 16, 32):
        hashes = hashes * ODD + (hashes ^ (hashes >> 29)).roll(width)
    return hashes
