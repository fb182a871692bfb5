"""The one place where a table's rows become a `Log`."""

import hashlib
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data.headers import Headers
from orl_torch.data.labels import Labels, matched
from orl_torch.data.log import Log
from orl_torch.data.observations import Column, Observations
from orl_torch.data.ordering import changes_within, episode_order
from orl_torch.data.reading import measurements
from orl_torch.data.reading.controls import read_controls
from orl_torch.data.reading.episodes import REUSED, Options, episodes_and_steps
from orl_torch.data.reading.names import MISSING, read_labels, unknown, used
from orl_torch.data.reading.order import first_count
from orl_torch.data.reading.resets import reset_rows
from orl_torch.data.reading.table import EMPTY, Table
from orl_torch.data.relabelling import NO_STATE
from orl_torch.data.spellings import NOT_AVAILABLE, loose

MAX_LABELS = 2**20
MAX_GAPS = 50
"""Past this, steps that are mostly gaps are taken for something else, such as seconds."""
_PERHAPS_NOTHING = ("none", "-", "--", "?", "")


class Rows:
    """Holds columns sorted by episode and step, and reports faults by their row in the file."""

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options, self.account = table, options, dict[str, str]()
        unflagged = torch.zeros(len(table), dtype=torch.bool)
        flags = [table.flags(x) if x in table else unflagged for x in ("terminated", "truncated")]
        episode, step = episodes_and_steps(table, flags[0] | flags[1], options, self.account)
        self.order = episode_order(episode, step)
        self.episode, self.step = episode[self.order], step[self.order] - step.min()
        self.terminated, self.truncated = (flag[self.order] for flag in flags)
        self.last = self.episode != _next(self.episode, EMPTY)
        repeated = ~self.last & (self.step == _next(self.step, 0))
        self._refuse(
            repeated.roll(1), "step", f"is repeated in its episode: remove a row, or {REUSED}"
        )
        self.joined = ~self.last & (_next(self.step, 0) == self.step + 1)

    def log(self, terminal_states: list[Any]) -> Log:
        observations = None
        if "state" in self.table:
            states, state, next_state = self._states()
        else:
            observations, next_state = self._observations()
            states, state = range(len(observations)), torch.arange(len(self.order))
        actions, action, unsure = self._actions()
        terminal = _codes(terminal_states, states)
        closing = self._closing_rows(torch.isin(state, terminal), action, next_state, unsure)
        next_state = torch.where(_next(closing, False), _next(state, NO_STATE), next_state)
        terminated = _absorb(self.terminated | torch.isin(next_state, terminal), closing) > 0
        truncated, reward = _absorb(self.truncated, closing) > 0, None
        if "reward" in self.table:
            reward = _absorb(self._numbers("reward", ~closing).nan_to_num(0), closing)
        if closing.any():
            self.account["Rows that only close an episode"] = (
                f"{int(closing.sum()):,}, joined to the row before"
            )
            self._keep(~closing)
            state, next_state, action = state[~closing], next_state[~closing], action[~closing]
        actions, (action,) = used(actions, action)
        if self.options.spellings != "keep":
            self._refuse(unknown(actions)[action], "action", f"{MISSING} an action")
        terminated = self._endings(terminated, truncated, bool(terminal_states))
        truncated = ~terminated & (truncated | self.last | (next_state == NO_STATE))
        columns = self.episode, state, action, next_state, reward, self.step, terminated, truncated
        extras = self._propensities(), self._groups(), observations, self._targets(actions)
        log = Log(*columns, states, actions, *extras, control=self._controls())
        if (self.order[1:] < self.order[:-1]).any():
            log.position = self.order
        log.headers = self._headers(log)
        if observations is None and (reset := reset_rows(log)).any():
            log.next_state = log.next_state.masked_fill(reset, NO_STATE)
            self.account["Next states of cut-off rows"] = (
                "left out: they are drawn like first states, as after a reset"
            )
        return log

    def _states(self) -> tuple[Labels, Tensor, Tensor]:
        labels, (state, *given) = self._labels(
            *(x for x in ("state", "next_state") if x in self.table)
        )
        self._refuse(state == EMPTY, "state", "is empty")
        measurements.check_labels(self.table, labels)
        if given:
            absent = self._only_in(self.last | ~self.joined, labels, NOT_AVAILABLE, given[0], state)
            following = given[0].masked_fill(absent & (self.options.spellings != "keep"), EMPTY)
            self._refuse(
                (following == EMPTY) & self.joined & ~self.terminated, "next_state", "is empty"
            )
            labels, (state, following) = used(labels, state, following)
            return labels, state, following
        return labels, state, self._from_next_row(state)

    def _observations(self) -> tuple[Observations, Tensor]:
        """A state for each row, and for each next observation that no row goes on from."""
        own, given = measurements.read_observations(self.table, self.options.spellings)
        values, state = own.values[self.order], torch.arange(len(own))
        self.account["Observations"] = ", ".join(map(_described, own.columns, own.values.T))
        if given is None:
            return Observations(own.columns, values), self._from_next_row(state)
        ends = (~self.joined & ~self.terminated).nonzero()[:, 0]
        last = given[self.order[ends]]
        # After a reset, a vector environment shows the next episode's first observation.
        reset = last.isclose(values[(ends + 1) % len(values)], 0, 0, equal_nan=True).all(1)
        shown = ~last.isnan().all(1) & ~reset
        following = torch.where(self.joined, state + 1, NO_STATE)
        following[ends[shown]] = len(values) + torch.arange(int(shown.sum()))
        return Observations(own.columns, torch.cat([values, last[shown]])), following

    def _from_next_row(self, state: Tensor) -> Tensor:
        gaps, joined = int((~self.joined & ~self.last).sum()), int(self.joined.sum())
        if gaps > joined and (joined == 0 or gaps > MAX_GAPS):
            raise InputError(
                "few steps of an episode are consecutive: number them 0, 1, 2, ... or give dates"
            )
        self.account["Next states"] = "from the next row" + f", except across {gaps:,} gaps" * (
            gaps > 0
        )
        return torch.where(self.joined, _next(state, NO_STATE), NO_STATE)

    def _actions(self) -> tuple[tuple[str, ...], Tensor, Tensor]:
        """NA is no action if it only ever ends an episode. Also gives the rows that may be so."""
        labels, (action,) = self._labels("action")
        final, spellings = self.last & ~self.last.roll(1), self.options.spellings
        absent, unsure = (
            self._only_in(final, labels, x, action) for x in (NOT_AVAILABLE, _PERHAPS_NOTHING)
        )
        absent = (absent & (spellings != "keep")) | (unsure & (spellings == "merge"))
        return labels, action.masked_fill(absent, EMPTY), unsure & (spellings is None)

    def _closing_rows(
        self, terminal: Tensor, action: Tensor, next_state: Tensor, unsure: Tensor
    ) -> Tensor:
        """The rows that hold no decision and only say where, and how well, their episode ended."""
        outcome = self.last & (action == EMPTY) & (next_state == NO_STATE)
        closing = (terminal | outcome) & ~self.last.roll(1)
        self._refuse(terminal & ~closing, "state", "is terminal, but starts an episode")
        self._refuse((action == EMPTY) & ~closing, "action", "is empty")
        advice = "pass spellings=merge if it stands for no action, or spellings=keep if it is one"
        self._refuse(unsure & ~closing, "action", f"only ever ends an episode: {advice}")
        return closing

    def _keep(self, rows: Tensor) -> None:
        self.order, self.episode, self.step = self.order[rows], self.episode[rows], self.step[rows]
        self.last = self.episode != _next(self.episode, EMPTY)

    def _endings(self, terminated: Tensor, truncated: Tensor, told: bool) -> Tensor:
        """The rows that end their episode for good."""
        ends, role = self.options.ends, "episode" if "episode" in self.table else "state"
        self._refuse(
            terminated & ~self.last, role, f"goes on after it has terminated here: {REUSED}"
        )
        resumed = truncated & ~self.last & (_next(self.step, 0) == self.step + 1)
        problem = f"goes on after it was truncated here: {REUSED}, or reused_ids=join if not"
        self._refuse(resumed & (self.options.reused_ids is None), role, problem)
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

    def _propensities(self) -> Tensor | None:
        if "propensity" not in self.table:
            return None
        chance = self._numbers("propensity", torch.ones_like(self.last))
        self._refuse((chance <= 0) | (chance > 1), "propensity", "is not in (0, 1]")
        return chance

    def _targets(self, actions: Labels) -> Tensor | None:
        if "target" not in self.table:
            return None
        labels, (codes,) = self.table.labels("target")
        self._refuse(codes[self.order] == EMPTY, "target", "is empty")
        found = matched(labels, actions)[codes[self.order]]
        self._refuse(found < 0, "target", "is no action that the log shows, so it has no value")
        return found

    def _headers(self, log: Log) -> Headers:
        table = self.table
        state = tuple(table.source.header[i].strip() for i in table.roles.get("state", ()))
        step, target = (table.name(x) if x in table else None for x in ("step", "target"))
        return log.headers.counted_from(first_count(table) if step else None)._replace(
            state=state,
            step=step,
            target=target,
            decimal=table.decimal,
            percentages=tuple(
                table.name(role) for role in table.percentages if role.startswith(measurements.NOW)
            ),
            action_type=table.label_type("action"),
        )

    def _controls(self) -> Observations | None:
        if (controls := read_controls(self.table, self.options.spellings)) is None:
            return None
        controls = controls.select(self.order)
        self.account["Controls"] = ", ".join(map(_described, controls.columns, controls.values.T))
        return controls

    def _groups(self) -> Tensor | None:
        """Numbered by a hash of the label, so that a group is the same in every log."""
        if "group" not in self.table:
            return None
        labels, (codes,) = read_labels(self.table, self.options.spellings, "group")
        group = codes[self.order]
        self._refuse(group == EMPTY, "group", "is empty")
        problem = "changes within its episode: if each group numbers its own, list both as episode"
        self._refuse(changes_within(self.episode, group), "group", problem)
        digests = (hashlib.blake2b(label.encode(), digest_size=8).digest() for label in labels)
        return torch.frombuffer(bytearray().join(digests), dtype=torch.int64)[group]

    def _labels(self, *roles: str) -> tuple[tuple[str, ...], list[Tensor]]:
        labels, codes = read_labels(self.table, self.options.spellings, *roles)
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{len(labels):,} different {roles[0]}s are past the limit of {MAX_LABELS:,}. "
                f"Raw measurements are the usual cause: {measurements.ADVICE}"
            )
        return labels, [codes.pop(0)[self.order] for _ in roles]

    def _numbers(self, role: str, needed: Tensor) -> Tensor:
        return self.table.numbers(role, self._in_file(needed))[self.order]

    @staticmethod
    def _only_in(
        rows: Tensor,
        labels: tuple[str, ...],
        words: tuple[str, ...],
        codes: Tensor,
        *others: Tensor,
    ) -> Tensor:
        """Where `codes` [N] hold one of `words` that neither other `rows` nor `others` hold."""
        listed = torch.tensor([len(x) < 6 and loose(x) in words for x in labels] + [False])
        for elsewhere in (codes[~rows], *others) if listed.any() else ():
            listed[elsewhere] = False
        return listed[codes]

    def _in_file(self, flags: Tensor) -> Tensor:
        return flags.new_zeros(len(self.table)).scatter_(0, self.order, flags)

    def _refuse(self, bad: Tensor, role: str, problem: str) -> None:
        if bad.any():
            self.table.refuse(self._in_file(bad), role, problem)


def _described(column: Column, values: Tensor) -> str:
    if (values == values[0]).all() or values.isnan().all():
        return f"{column.name} (constant)"
    return f"{column.name} (categories)" if column.categories else column.name


def _next(column: Tensor, final: int) -> Tensor:
    """Each row's successor in `column`, and `final` for the last."""
    return torch.cat([column[1:], column.new_tensor([final])])


def _absorb(column: Tensor, closing: Tensor) -> Tensor:
    """`column` without the `closing` rows, each of which is added to the row before it."""
    return ((~closing).cumsum(0) - 1).bincount(column.double()) if closing.any() else column


def _codes(terminal_states: list[Any], labels: Labels) -> Tensor:
    if terminal_states and isinstance(labels, range):
        raise InputError("terminal_states needs a state: with observations, use columns.terminated")
    if ((codes := matched(terminal_states, labels)) < 0).any():
        unknown = terminal_states[int(codes.argmin())]
        raise InputError(
            f"terminal_states names {unknown!r}, which the log never shows. "
            f"Its states are like {labels[-1]!r}"
        )
    return codes
