"""A log of decisions, one row a step."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_flags,
    as_floats,
    as_indices,
    check_choice,
    check_entries,
    refuse,
)
from orl_torch.data.frames import by_pairs, is_frame
from orl_torch.data.headers import Headers, shared_headers
from orl_torch.data.labels import Labels, as_labels, type_of
from orl_torch.data.observations import Column, Observations
from orl_torch.data.ordering import changes_within, number_stages, row_numbers
from orl_torch.data.relabelling import NO_STATE, reindex, stacked, united
from orl_torch.data.spellings import header_key


class Log:
    """Columns [N] of a log. States and actions are indices into the labels.

    Args:
        episode: any whole numbers; rows with the same one form an episode.
        next_state: may be `NO_STATE` in a terminated or truncated row.
        reward: None for a reward-free log.
        step: counts from 0; if omitted, each episode's rows are taken in the order given.
        terminated: the episode ended for good with this row.
        truncated: the record stops here, though the episode could have gone on.
        state_labels, action_labels: names or a count; by default the indices seen.
        propensity: the chance, in (0, 1], that the logger gave to the action that it took.
        group: any whole numbers; episodes with the same one, such as one person's, are dependent.
        observations: what was measured, as a DataFrame, a dictionary of columns or an array [S, d].
            `state` and `next_state` then index its rows, and no two need be alike.
        target: the action that another policy would take in each row, for `estimate`.
        pretreatment: names of columns that were recorded before each decision, though they may
            not look it.
        control: columns that are adjusted for and never acted on, such as the site or the day,
            as a DataFrame, a dictionary of columns or an array [N, C].

    Attributes:
        stage: which decision each row is [N], from 0. Learners and per-step models go by this.
        control, control_columns: the controls' values [N, C], if there are any, and their names.
        position: each row's place in its source [N], unless the ids of the episodes tell that.
        reading: what `read_log` has to say about its source.
        headers: how that source named and wrote things.
    """

    def __init__(
        self,
        episode: Any,
        state: Any,
        action: Any,
        next_state: Any,
        reward: Any = None,
        step: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        state_labels: Any = None,
        action_labels: Any = None,
        propensity: Any = None,
        group: Any = None,
        observations: Any = None,
        target: Any = None,
        pretreatment: Any = (),
        control: Any = None,
    ) -> None:
        self.reading: dict[str, str] = {}
        if observations is not None and not isinstance(observations, Observations):
            observations = Observations.of(observations)
        self.observations: Observations | None = observations
        state_labels = state_labels if observations is None else len(observations)
        self.state = as_indices("state", state)
        if self.state.ndim != 1 or len(self.state) == 0:
            raise InputError(f"state must be a non-empty vector, not {list(self.state.shape)}")
        self.episode = self._column("episode", as_indices("episode", episode, -(2**63)))
        self.action = self._column("action", as_indices("action", action))
        self.next_state = self._column("next_state", as_indices("next_state", next_state, NO_STATE))
        self.terminated = self._flags("terminated", terminated)
        self.truncated = self._flags("truncated", truncated)
        self.reward: Tensor | None = None
        if reward is not None:
            self.reward = self._column("reward", as_floats("reward", reward))
            check_entries("reward", self.reward, signed=True)
        steps = row_numbers(self.episode) if step is None else as_indices("step", step)
        self.step = self._column("step", steps)
        self.state_labels = _labels("state", state_labels, self.state, next_state=self.next_state)
        self.target = (
            None if target is None else self._column("target", as_indices("target", target))
        )
        given = {} if self.target is None else {"target": self.target}
        self.action_labels = _labels("action", action_labels, self.action, **given)
        unexplained = (self.next_state == NO_STATE) & ~(self.terminated | self.truncated)
        refuse(unexplained, "next_state", "is -1 in a row that is not terminated or truncated")
        self.propensity = None if propensity is None else self._propensity(propensity)
        self.group = None if group is None else self._group(group)
        self.control: Tensor | None = None
        self.control_columns: tuple[Column, ...] = ()
        if control is not None:
            self._set_controls(control)
        self.position: Tensor | None = None
        if (self.episode[1:] < self.episode[:-1]).any():
            self.position = torch.arange(len(self), device=self.state.device)
        onward = self.next_state.masked_fill(self.terminated, NO_STATE)
        self.stage, first_step, step_values = number_stages(
            self.episode, self.step, self.state, onward
        )
        self.headers = Headers(
            first_step=first_step, step_values=step_values, action_type=type_of(action_labels)
        )
        self.confirm(pretreatment)

    def confirm(self, pretreatment: str | Sequence[str]) -> None:
        """State that these columns of the observation or the state precede each decision."""
        names = [pretreatment] if isinstance(pretreatment, str) else list(map(str, pretreatment))
        known = self.headers.state
        if self.observations is not None:
            known = tuple(column.name for column in self.observations.columns)
        by_key = {header_key(name): name for name in known}
        for name in names:
            if header_key(name) not in by_key:
                raise InputError(f"pretreatment names {name!r}, which is not among {list(known)}")
        self.pretreatment = frozenset(by_key[header_key(name)] for name in names)

    @classmethod
    def concat(cls, logs: Sequence["Log"], spellings: str | None = None) -> "Log":
        """One log of several. Labels are matched by name, and episodes stay apart.

        `spellings` is "merge" or "keep", for labels that differ only as 1 and 1.0 or No and no.
        """
        check_choice("spellings", spellings or "keep", ("merge", "keep"))
        if not logs or not all(isinstance(log, Log) for log in logs):
            raise InputError("concat needs a list of at least one Log")
        observations = [log.observations for log in logs if log.observations is not None]
        if 0 < len(observations) < len(logs):
            raise InputError("only some of the logs have observations")
        each = [log.state_labels for log in logs]
        states, moved_states = stacked(each) if observations else united("state", each, spellings)
        actions, moved_actions = united("action", [log.action_labels for log in logs], spellings)
        if len({frozenset(x.name for x in log.control_columns) for log in logs}) > 1:
            raise InputError("the logs do not have the same controls")
        parts, before = [], 0
        for log, to_state, to_action in zip(logs, moved_states, moved_actions, strict=True):
            own = {k: x for k, x in vars(log.to("cpu")).items() if isinstance(x, Tensor)}
            own |= {name: to_state[own[name]] for name in ("state", "next_state")}
            own |= {name: to_action[own[name]] for name in own.keys() & {"action", "target"}}
            del own["stage"]
            own.pop("position", None)
            own.pop("control", None)
            own["episode"] = before + log.episode_index.cpu()
            parts.append(own)
            before += log.episodes
            if odd := own.keys() ^ parts[0].keys():
                raise InputError(f"only some of the logs have a {min(odd)}")
        columns = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        measured = Observations.concat(observations) if observations else None
        controls = [log.controls for log in logs if log.controls is not None]
        given = columns | {"control": Observations.concat(controls) if controls else None}
        whole = cls(**given, state_labels=states, action_labels=actions, observations=measured)
        whole.position = _joined_positions(logs)
        whole.headers = shared_headers([log.headers for log in logs])
        whole.pretreatment = frozenset.intersection(*(log.pretreatment for log in logs))
        return whole.to(logs[0].state.device)

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        return f"Log({len(self):,} rows, {self.episodes:,} episodes, {self.sizes})"

    @property
    def sizes(self) -> str:
        """How many states, or observation columns, and actions it has, in words."""
        states = f"{len(self.state_labels):,} states"
        if self.observations is not None:
            states = f"{len(self.observations.columns):,} observation columns"
        return f"{states}, {len(self.action_labels):,} actions"

    @property
    def controls(self) -> Observations | None:
        """Each row's controls, on the CPU, if there are any."""
        if self.control is None:
            return None
        return Observations(self.control_columns, self.control.cpu())

    @property
    def episode_index(self) -> Tensor:
        """Each row's episode [N], numbered from 0 in the order of the ids."""
        in_order = bool((self.episode[1:] >= self.episode[:-1]).all())
        unique = torch.unique_consecutive if in_order else torch.unique
        index: Tensor = unique(self.episode, return_inverse=True)[1]
        return index

    @property
    def episodes(self) -> int:
        """How many there are."""
        return int(self.episode_index.max()) + 1

    @property
    def group_index(self) -> Tensor:
        """Each row's group [N], numbered from 0. Without groups, each episode is its own."""
        return self.episode_index if self.group is None else self.group.unique(True, True)[1]

    @property
    def horizon(self) -> int:
        """The number of rows in the longest episode."""
        return int(self.episode_index.bincount().max())

    @property
    def is_first(self) -> Tensor:
        """Whether each row [N] is the earliest of its episode."""
        index = self.episode_index
        earliest = self.step.new_zeros(int(index.max()) + 1)
        earliest.scatter_reduce_(0, index, self.step, "amin", include_self=False)
        return self.step == earliest[index]

    def pair_counts(self) -> Tensor:
        """How many rows each pair has [S, A]."""
        states, actions = len(self.state_labels), len(self.action_labels)
        pair = self.state * actions + self.action
        return pair.bincount(minlength=states * actions).view(states, actions)

    def by_pairs(self, name: str, table: Any) -> Any:
        """A DataFrame as [S, A], matched to this log by its labels; anything else as it is."""
        if not is_frame(table) or self.observations is not None:
            return table
        acted = self.state.bincount(minlength=len(self.state_labels)).cpu() > 0
        return by_pairs(name, table, self.state_labels, self.action_labels, acted)

    def folds(self, count: int, seed: int) -> Tensor:
        """Each row's fold [N], in a random split of whole groups into `count` even shares."""
        group = self.group_index
        order = torch.randperm(int(group.max()) + 1, generator=torch.Generator().manual_seed(seed))
        return (order % count).to(group.device)[group]

    def select(self, rows: Tensor) -> "Log":
        """The log of `rows`, a mask or indices, with the same labels.

        Of any observations it keeps only those of its own rows.
        """
        other = self._map(lambda column: column[rows])
        if self.observations is not None:
            both = torch.stack([other.state, other.next_state])
            kept, moved = both.unique(return_inverse=True)
            other.state, other.next_state = moved - int((kept == NO_STATE).sum())
            other.observations = self.observations.select(kept[kept != NO_STATE].cpu())
            other.state_labels = range(len(other.observations))
        return other

    def require_states(self, needer: str) -> None:
        """Refuse a log of observations where only a table will do."""
        if self.observations is not None:
            raise InputError(f"{needer} needs a log of states, and this one has observations")

    def to(self, device: torch.device | str) -> "Log":
        """The log on another device."""
        return self._map(lambda column: column.to(device))

    def first(self, episodes: int) -> "Log":
        """The `episodes` with the lowest ids."""
        wanted = self.episode_index < episodes
        return self if wanted.all() else self.select(wanted)

    def relabel(self, states: Labels, actions: Labels) -> "Log":
        """The same rows as indices into other labels, matched by name."""
        other = copy.copy(self)
        other.state_labels, other.action_labels = states, actions
        if actions != self.action_labels:
            other.headers = self.headers._replace(action_type="str")
        other.state = reindex("state", self.state, self.state_labels, states)
        other.next_state = reindex("state", self.next_state, self.state_labels, states)
        other.action = reindex("action", self.action, self.action_labels, actions)
        if self.target is not None:
            other.target = reindex("action", self.target, self.action_labels, actions)
        return other

    def _map(self, convert: Callable[[Tensor], Tensor]) -> "Log":
        other = copy.copy(self)
        for name, column in vars(self).items():
            if isinstance(column, Tensor):
                setattr(other, name, convert(column))
        return other

    def _propensity(self, given: Any) -> Tensor:
        column = self._column("propensity", as_floats("propensity", given))
        refuse(~((column > 0) & (column <= 1)), "propensity", "is not in (0, 1]", column)
        return column

    def _group(self, given: Any) -> Tensor:
        column = self._column("group", as_indices("group", given, -(2**63)))
        refuse(changes_within(self.episode, column), "group", "changes within its episode")
        return column

    def _set_controls(self, given: Any) -> None:
        controls = given if isinstance(given, Observations) else Observations.of(given)
        if len(controls) != len(self):
            raise InputError(f"control must have {len(self)} rows like state, not {len(controls)}")
        self.control = controls.values.to(self.state.device)
        self.control_columns = controls.columns

    def _column(self, name: str, column: Tensor) -> Tensor:
        if column.shape != self.state.shape:
            raise InputError(f"{name} must be [{len(self)}] like state, not {list(column.shape)}")
        return column.detach().to(self.state.device)

    def _flags(self, name: str, flags: Any) -> Tensor:
        if flags is None:
            return torch.zeros_like(self.state, dtype=torch.bool)
        return self._column(name, as_flags(name, flags))


def _joined_positions(logs: Sequence[Log]) -> Tensor | None:
    """Each log's rows come after those of the logs before it."""
    if all(log.position is None for log in logs):
        return None
    parts = [torch.zeros(1, dtype=torch.int64)]
    for log in logs:
        own = log.episode_index if log.position is None else log.position
        parts.append(parts[-1].max() + 1 + own.cpu())
    return torch.cat(parts[1:])


def _labels(name: str, given: Any, column: Tensor, **others: Tensor) -> Labels:
    columns = {name: column, **others}
    if given is None:
        return range(1 + max(int(indices.max()) for indices in columns.values()))
    labels = as_labels(f"{name}_labels", given)
    for label, indices in columns.items():
        refuse(indices >= len(labels), label, f"is not one of {len(labels)} {name}s", indices)
    return labels
