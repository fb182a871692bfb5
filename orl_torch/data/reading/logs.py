"""Reading a user's log."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice
from orl_torch.data.labels import positions
from orl_torch.data.log import NO_STATE, Log, changes_within, episode_order, row_numbers
from orl_torch.data.reading.spellings import is_whole_float, lookalikes
from orl_torch.data.reading.table import EMPTY, Names, Table, open_table

REQUIRED = ("episode", "state", "action")
ROLES = (*REQUIRED, "step", "reward", "next_state", "terminated", "truncated", "propensity")
ON_REQUEST = ("group",)
"""Read only if `columns` names it: a column called group is as often a trial's arm."""
MAX_LABELS = 2**20
MAX_GAPS = 50
"""Past this, steps that are mostly gaps are taken for something else, such as seconds."""


def read_log(
    path: Any,
    columns: Names | None = None,
    ends: str | None = None,
    terminal_states: Sequence[Any] = (),
    encoding: str | None = None,
    spellings: str | None = None,
) -> Log:
    """Read CSV, Parquet, JSON Lines, xlsx, a Minari folder or a DataFrame. Labels stay text.

    Args:
        columns: the table's own name for any of episode, step, state, action, reward,
            next_state, terminated, truncated, propensity and group. A list of names makes one
            label of them.
        ends: "terminated" or "truncated": what an episode's last row means if nothing says.
        terminal_states: labels of the states that end an episode.
        encoding: overrules the detected text encoding.
        spellings: "merge" or "keep", for labels that differ only as Wait and wait do.
    """
    renamed = dict(columns or {})
    for role in renamed:
        check_choice("a key of columns", role, ROLES + ON_REQUEST)
    check_choice("ends", ends or "truncated", ("terminated", "truncated"))
    check_choice("spellings", spellings or "keep", ("merge", "keep"))
    names = {role: role for role in ROLES if role in REQUIRED or role not in renamed.values()}
    if not isinstance(renamed.get("state", ""), str):
        names.pop("next_state", None)  # one column cannot be the next of several
    terminal = [terminal_states] if isinstance(terminal_states, str) else list(terminal_states)
    with open_table(path, {**names, **renamed}, (*REQUIRED, *renamed), encoding) as table:
        return _Reader(table, spellings).read(ends, terminal)


class _Reader:
    """Holds columns sorted by episode and step, and reports faults by their row in the file."""

    def __init__(self, table: Table, merge: str | None) -> None:
        self.table, self.merge = table, merge
        _, (episode,) = table.labels("episode")
        table.refuse(episode == EMPTY, "episode", "is empty")
        step = self._steps(episode)
        self.order = episode_order(episode, step)
        self.episode, self.step = episode[self.order], step[self.order] - step.min()
        self.last = self.episode != _next(self.episode, EMPTY)
        repeated = ~self.last & (self.step == _next(self.step, 0))
        self._refuse(repeated.roll(1), "step", "is repeated in its episode")
        self.joined = ~self.last & (_next(self.step, 0) == self.step + 1)

    def read(self, ends: str | None, terminal_states: list[Any]) -> Log:
        states, state, next_state = self._states()
        actions, (action,) = self._labels("action")
        terminal = _codes(terminal_states, states)
        reward = self.table.numbers("reward", False)[self.order] if "reward" in self.table else None
        closing = self._closing_rows(torch.isin(state, terminal), action, reward, next_state)
        next_state = torch.where(_next(closing, False), _next(state, NO_STATE), next_state)
        terminated = self._flags("terminated") | torch.isin(next_state, terminal)
        terminated, truncated = (
            _absorb(x, closing) > 0 for x in (terminated, self._flags("truncated"))
        )
        reward = None if reward is None else _absorb(reward.nan_to_num(0), closing)
        account = self._account(int(closing.sum()))
        if closing.any():
            self._keep(~closing)
            used, action = action[~closing].unique(return_inverse=True)
            state, next_state = state[~closing], next_state[~closing]
            actions = tuple(actions[i] for i in used)
        terminated = self._endings(terminated, truncated, ends, bool(terminal_states))
        truncated = ~terminated & (truncated | self.last | (next_state == NO_STATE))
        columns = self.episode, state, action, next_state, reward, self.step, terminated, truncated
        log = Log(*columns, states, actions, self._propensities(), self._groups())
        log.reading = account
        return log

    def _closing_rows(
        self, terminal: Tensor, action: Tensor, reward: Tensor | None, next_state: Tensor
    ) -> Tensor:
        """The rows that hold no decision and only say where their episode ended up."""
        unpaid = torch.ones_like(self.last) if reward is None else reward.isnan()
        only_a_state = self.last & (action == EMPTY) & unpaid & (next_state == NO_STATE)
        closing = (terminal | only_a_state) & ~self.last.roll(1)
        self._refuse(terminal & ~closing, "state", "is terminal, but starts an episode")
        idle = (action == EMPTY) & ~closing
        self._refuse(idle & ~self.last, "action", "is empty")
        self._refuse(
            idle, "action", "is empty: if this state ends episodes, add it to terminal_states="
        )
        self._refuse(unpaid & ~closing & (reward is not None), "reward", "is empty")
        return closing

    def _keep(self, rows: Tensor) -> None:
        self.order, self.episode, self.step = self.order[rows], self.episode[rows], self.step[rows]
        self.last = self.episode != _next(self.episode, EMPTY)

    def _endings(
        self, terminated: Tensor, truncated: Tensor, ends: str | None, told: bool
    ) -> Tensor:
        """The rows that end their episode for good."""
        self._refuse(terminated & ~self.last, "episode", "goes on after it has terminated here")
        if ends == "terminated":
            return terminated | (self.last & ~truncated)
        shortest, longest = self.episode.bincount().aminmax()
        told = told or bool(ends) or "terminated" in self.table or bool(truncated[self.last].all())
        if shortest != longest and not told:
            raise InputError(
                f"episodes have from {shortest} to {longest} rows and nothing says why: "
                "pass ends=terminated if they ended for good, or ends=truncated if cut short"
            )
        return terminated

    def _steps(self, episode: Tensor) -> Tensor:
        """Dates and times give only the order: the time between two rows is not a gap."""
        if "step" not in self.table:
            return row_numbers(episode)
        if not (readings := self.table.moments("step")):
            return self.table.whole_numbers("step")
        order, *others = (episode_order(episode, moments) for moments in readings)
        for other in others:
            moved = torch.empty_like(order, dtype=torch.bool).scatter_(0, order, order != other)
            self.table.refuse(moved, "step", "could be day or month first: write it as YYYY-MM-DD")
        same = (episode[order].diff() == 0) & (readings[0][order].diff() == 0)
        repeats = torch.cat([same.new_zeros(1), same]).long()
        return torch.empty_like(order).scatter_(0, order, row_numbers(episode[order]) - repeats)

    def _states(self) -> tuple[tuple[str, ...], Tensor, Tensor]:
        labels, (state, *given) = self._labels(
            *(r for r in ("state", "next_state") if r in self.table)
        )
        self._refuse(state == EMPTY, "state", "is empty")
        if given:
            self._refuse(
                (given[0] == EMPTY) & self.joined & ~self._flags("terminated"),
                "next_state",
                "is empty",
            )
            return labels, state, given[0]
        gaps, joined = int((~self.joined & ~self.last).sum()), int(self.joined.sum())
        if gaps > joined and (joined == 0 or gaps > MAX_GAPS):
            raise InputError(
                "few steps of an episode are consecutive: number them 0, 1, 2, ... or give dates"
            )
        return labels, state, torch.where(self.joined, _next(state, NO_STATE), NO_STATE)

    def _labels(self, *roles: str) -> tuple[tuple[str, ...], list[Tensor]]:
        """Labels and sorted codes, with the spellings that mean the same made one."""
        labels, codes = self.table.labels(*roles)
        if len(labels) > MAX_LABELS and roles != ("group",):
            raise InputError(
                f"{len(labels):,} different {roles[0]}s are past the limit of {MAX_LABELS:,}. "
                "Raw measurements are the usual cause: group them into bins"
            )
        names = list(labels)
        if len(codes) > 1:
            _undo_floats(names, *codes)
        for later, first in lookalikes(names).items():
            if self.merge == "merge":
                names[later] = names[first]
            elif self.merge is None and names[later] != names[first]:
                for role, column in zip(roles, codes, strict=True):
                    problem = f"may mean {names[first]!r}: pass spellings=merge or spellings=keep"
                    self.table.refuse(column == later, role, problem)
        distinct = tuple(dict.fromkeys(names))
        moved = torch.cat([positions(names, distinct), torch.tensor([EMPTY])])
        return distinct, [moved[column[self.order]] for column in codes]

    def _propensities(self) -> Tensor | None:
        if "propensity" not in self.table:
            return None
        chance = self.table.numbers("propensity", False)[self.order]
        self._refuse(chance.isnan(), "propensity", "is empty")
        self._refuse((chance <= 0) | (chance > 1), "propensity", "is not in (0, 1]")
        return chance

    def _groups(self) -> Tensor | None:
        if "group" not in self.table:
            return None
        group = self._labels("group")[1][0]
        self._refuse(group == EMPTY, "group", "is empty")
        problem = "changes within its episode: if each group numbers its own, list both as episode"
        self._refuse(changes_within(self.episode, group), "group", problem)
        return group

    def _flags(self, role: str) -> Tensor:
        given = role in self.table
        return self.table.flags(role)[self.order] if given else torch.zeros_like(self.last)

    def _account(self, closing: int) -> dict[str, str]:
        account = {"Form": self.table.source.form, "Rows read": f"{len(self.last):,}"}
        if closing:
            account["Rows that only close an episode"] = f"{closing:,}, joined to the row before"
        if "propensity" in self.table:
            account["Propensities"] = "as logged"
        if "next_state" not in self.table:
            gaps = int((~self.joined & ~self.last).sum())
            account["Next states"] = f"from the next row, except across {gaps:,} gaps in the steps"
        return account

    def _refuse(self, bad: Tensor, role: str, problem: str) -> None:
        if bad.any():
            in_file = bad.new_zeros(int(self.order.max()) + 1).scatter_(0, self.order, bad)
            self.table.refuse(in_file, role, problem)


def _next(column: Tensor, final: int) -> Tensor:
    """Each row's successor in `column`, and `final` for the last."""
    return torch.cat([column[1:], column.new_tensor([final])])


def _absorb(column: Tensor, closing: Tensor) -> Tensor:
    """`column` without the `closing` rows, each of which is added to the row before it."""
    return ((~closing).cumsum(0) - 1).bincount(column.double()) if closing.any() else column


def _codes(terminal_states: list[Any], labels: tuple[str, ...]) -> Tensor:
    codes = positions(terminal_states, labels)
    if (codes < 0).any():
        unknown = terminal_states[int(codes.argmin())]
        raise InputError(
            f"terminal_states names {unknown!r}, which the log never shows. "
            f"Its states are like {labels[-1]!r}"
        )
    return codes


def _undo_floats(names: list[str], state: Tensor, next_state: Tensor) -> None:
    """One missing cell makes pandas write a column of whole numbers as 3.0, but the other as 3."""
    used = [
        column[column != EMPTY].bincount().nonzero().flatten().tolist()
        for column in (state, next_state)
    ]
    floats = [[is_whole_float(names[i]) for i in column] for column in used]
    if all(floats[1]) and not any(floats[0]):
        for i in used[1]:
            names[i] = names[i].removesuffix(".0")
