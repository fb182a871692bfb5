"""What a model remembers of its log: labels, counts, starts and mean rewards."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_size
from orl_torch.data import Counts, Labels, Log, Transitions, count, tally
from orl_torch.data.labels import as_labels, positions
from orl_torch.models.resizable import Resizable


class Statistics(Resizable):
    """A log's `Counts` as buffers, so that they move and are stored with their model."""

    def __init__(self, states: Any, actions: Any, per_step: bool) -> None:
        super().__init__()
        self.labels = self.as_given = as_labels("states", states), as_labels("actions", actions)
        self.per_step = per_step
        dtypes = {"times": torch.float64, "reward_sums": torch.float64, "terminal": torch.bool}
        for name in Counts._fields:
            self.register_buffer(name, torch.zeros(0, dtype=dtypes.get(name, torch.int64)))

    @property
    def like(self) -> Tensor:
        """A tensor of the record's dtype and device."""
        return self.get_buffer("reward_sums")

    @property
    def empty(self) -> bool:
        return len(self.get_buffer("starts")) == 0

    @property
    def counts(self) -> Counts:
        if self.empty:
            raise InputError("the model has seen no log yet: call fit(log) first")
        return Counts._make(map(self.get_buffer, Counts._fields))

    def record(self, log: Log, labels: tuple[Labels, Labels]) -> None:
        """Forget any earlier log, and count this one under these state and action `labels`."""
        log.require_states("a model of a table")
        counts = count(log.relabel(*labels), self.per_step)
        self.labels = labels
        for name, value in counts._asdict().items():
            setattr(self, name, value.to(self.get_buffer(name)))

    def labels_for(self, log: Log, resizable: bool) -> tuple[Labels, Labels]:
        """Names that came from an earlier log give way to this one's, unless they hold them all.

        A `resizable` model also takes another number of them.
        """

        def chosen(own: Labels, given: Labels, logged: Labels) -> Labels:
            if not _holds(own, logged) and resizable:
                own = own if self.empty else logged
            elif not _holds(own, logged) and isinstance(given, range):
                own = range(len(own))
            return _adopt(own, logged)

        logged = log.state_labels, log.action_labels
        states, actions = map(chosen, self.labels, self.as_given, logged)
        return states, actions

    def tally(self, log: Log) -> Transitions:
        """The distinct transitions of any `log`, under these labels."""
        found = tally(log.relabel(*self.labels), self.counts.terminal, self.per_step)
        return found._replace(times=found.times.to(self.like.dtype)).to(self.like.device)

    def steps(self, horizon: int | None) -> int:
        """T: one if steps are pooled, else `horizon` or the log's."""
        return (horizon or int(self.counts.pairs[0].max()) + 1) if self.per_step else 1

    def by_pair(self, index: Tensor, values: Tensor, horizon: int | None) -> Tensor:
        """`values` [N] summed into the pairs `index` [3, N], without steps past the horizon."""
        steps, (states, actions) = self.steps(horizon), map(len, self.labels)
        check_size("the counts", steps=steps, states=states, actions=actions)
        kept = index[0] < steps
        table = values.new_zeros(steps, states, actions)
        table = table.index_put(tuple(index[:, kept]), values[kept], accumulate=True)
        return table if self.per_step else table[0]

    def state_rewards(self) -> Tensor:
        """[S, 1]: each state's mean reward, or the whole log's where it has none."""
        counts = self.counts
        zeros = self.like.new_zeros(len(self.labels[0]))
        sums = zeros.scatter_add(0, counts.pairs[1], counts.reward_sums)
        visits = zeros.scatter_add(0, counts.pairs[1], counts.visits.to(zeros.dtype))
        return torch.where(visits > 0, sums / visits, sums.sum() / visits.sum()).unsqueeze(-1)


def _adopt(own: Labels, logged: Labels) -> Labels:
    """A model that was given only a count takes the log's names, unless they are its indices."""
    if isinstance(own, range) and isinstance(logged, tuple) and len(own) == len(logged):
        return logged if bool((positions(logged, own) != torch.arange(len(own))).any()) else own
    return own


def _holds(own: Labels, logged: Labels) -> bool:
    if isinstance(logged, range):
        return len(logged) <= len(own)
    return bool((positions(logged, own) >= 0).all())
