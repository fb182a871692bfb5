"""Reading a user's log."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice
from orl_torch.data.labels import positions
from orl_torch.data.log import NO_STATE, Log, row_numbers
from orl_torch.data.table import EMPTY, Table, open_table

REQUIRED = ("episode", "state", "action")
ROLES = (*REQUIRED, "step", "reward", "next_state", "terminated", "truncated")


def read_log(
    path: str | Path,
    columns: Mapping[str, str] | None = None,
    ends: str | None = None,
    terminal_states: Sequence[str] = (),
    encoding: str | None = None,
) -> Log:
    """Read a CSV or Parquet log, keeping its labels as text.

    Args:
        columns: the file's own name for any of episode, step, state, action, reward,
            next_state, terminated and truncated.
        ends: "terminated" or "truncated": what an episode's last row means if nothing says.
        terminal_states: labels of the states that end an episode.
        encoding: overrules the detected text encoding.
    """
    renamed = dict(columns or {})
    for role in renamed:
        check_choice("a key of columns", role, ROLES)
    if ends is not None:
        check_choice("ends", ends, ("terminated", "truncated"))
    names = {role: role for role in ROLES if role not in renamed.values()} | renamed
    names = {role: role for role in REQUIRED} | names
    with open_table(path, names, (*REQUIRED, *renamed), encoding) as table:
        return _Reader(table).read(ends, terminal_states)


class _Reader:
    """Holds columns sorted by episode and step, and reports faults by their row in the file."""

    def __init__(self, table: Table) -> None:
        self.table = table
        _, (episode,) = table.labels("episode")
        table.refuse(episode == EMPTY, "episode", "is empty")
        step = table.whole_numbers("step") if "step" in table else row_numbers(episode)
        by_step = step.argsort(stable=True)
        self.order = by_step[episode[by_step].argsort(stable=True)]
        self.episode, self.step = episode[self.order], step[self.order] - step.min()
        self.last = self.episode != _next(self.episode, EMPTY)
        repeated = ~self.last & (self.step == _next(self.step, 0))
        self._refuse(repeated.roll(1), "step", "is repeated in its episode")

    def read(self, ends: str | None, terminal_states: Sequence[str]) -> Log:
        states, state, next_state = self._states()
        actions, (action,) = self.table.labels("action")
        self.table.refuse(action == EMPTY, "action", "is empty")
        terminated = self._flags("terminated") | _enters(next_state, states, terminal_states)
        self._refuse(terminated & ~self.last, "episode", "goes on after it has terminated here")
        truncated = self._flags("truncated")
        if ends == "terminated":
            terminated |= self.last & ~truncated
        elif ends is None and not terminal_states and "terminated" not in self.table:
            self._refuse_ambiguous_ends(truncated)
        truncated = ~terminated & (truncated | self.last | (next_state == NO_STATE))
        reward = self.table.numbers("reward")[self.order] if "reward" in self.table else None
        columns = (self.episode, state, action[self.order], next_state, reward, self.step)
        return Log(*columns, terminated, truncated, states, actions)

    def _states(self) -> tuple[tuple[str, ...], Tensor, Tensor]:
        roles = [role for role in ("state", "next_state") if role in self.table]
        labels, codes = self.table.labels(*roles)
        state = codes[0][self.order]
        self._refuse(state == EMPTY, "state", "is empty")
        if "next_state" in self.table:
            next_state = codes[1][self.order]
            self._refuse((next_state == EMPTY) & ~self.last, "next_state", "is empty")
            return labels, state, next_state
        joined = ~self.last & (_next(self.step, 0) == self.step + 1)
        return labels, state, torch.where(joined, _next(state, NO_STATE), NO_STATE)

    def _flags(self, role: str) -> Tensor:
        given = role in self.table
        return self.table.flags(role)[self.order] if given else torch.zeros_like(self.last)

    def _refuse_ambiguous_ends(self, truncated: Tensor) -> None:
        lengths = self.episode.bincount()
        if lengths.min() != lengths.max() and not truncated[self.last].all():
            raise InputError(
                f"episodes have from {lengths.min()} to {lengths.max()} rows and nothing says why: "
                "pass ends=terminated if they ended for good, or ends=truncated if cut short"
            )

    def _refuse(self, bad: Tensor, role: str, problem: str) -> None:
        if bad.any():
            self.table.refuse(torch.empty_like(bad).scatter_(0, self.order, bad), role, problem)


def _next(column: Tensor, final: int) -> Tensor:
    """Each row's successor in `column`, and `final` for the last."""
    return torch.cat([column[1:], column.new_tensor([final])])


def _enters(next_state: Tensor, labels: tuple[str, ...], terminal_states: Sequence[str]) -> Tensor:
    codes = positions(terminal_states, labels)
    if (codes < 0).any():
        unknown = terminal_states[int(codes.argmin())]
        raise InputError(f"terminal_states names {unknown!r}, which the log never shows")
    return torch.isin(next_state, codes)
