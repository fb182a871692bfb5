"""A log in order, with what every learner and estimator derives from its rows."""

import copy
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from orl_torch.data import NO_STATE, Log
from orl_torch.data.counts import outcome_weights
from orl_torch.data.ordering import episode_order
from orl_torch.offline.core.controls import Control
from orl_torch.offline.core.probabilities import fitted_probability

LARGEST = 1e100
"""Of an importance weight, which must not overflow."""
FOLDS = 5
MIN_EPISODES = 2 * FOLDS
"""With fewer independent ones, no interval is given."""


class Episodes:
    """The rows of a log by episode and step, on the CPU. Tensors are [N] unless stated.

    Attributes:
        step: counted from each episode's first row.
        follows: the row takes up where the one before it left off.
        moved: it shows a next state from which the episode could go on.
        visits: the rows of each pair [S, A].
        seed: splits the groups into folds.
        controls: what the behavior policy may have gone by, besides the states.
        unadjusted: the log with its rewards as they were logged.
    """

    def __init__(
        self, log: Log, seed: int = 0, source: "tuple[Episodes, Tensor] | None" = None
    ) -> None:
        self.seed = seed
        log = log.to("cpu")
        self.log = log = log if source else log.select(episode_order(log.episode, log.step))
        self.unadjusted = log
        self.controls: tuple[Control, ...] = ()
        self.episode, self._source = log.episode_index, source
        self.first = self.episode != torch.nn.functional.pad(self.episode[:-1], (1, 0), value=-1)
        self.count, self.visits = int(self.first.sum()), log.pair_counts().double()
        self.states, self.actions = self.visits.shape
        self.pair = log.state * self.actions + log.action
        self.step = log.stage - log.stage[self.first][self.episode]
        self.moved = ~log.terminated & (log.next_state != NO_STATE)
        joined = (self.moved & (log.next_state == log.state.roll(-1))).roll(1)
        self.follows = joined & ~self.first & (self.step == self.step.roll(1) + 1)
        self._training_sets: dict[int, Episodes] = {}

    def adjusted(self, controls: tuple[Control, ...], reward: Tensor | None) -> Self:
        """The same episodes with these `controls`, and the `reward` that is left without them."""
        other = copy.copy(self)
        other.log = copy.copy(self.log)
        other.log.reward = reward
        other.controls = controls
        other._training_sets = {}
        for stale in ("propensity", "censoring_weight", "continuation_weight"):
            vars(other).pop(stale, None)
        return other

    @property
    def is_confounded(self) -> bool:
        """Whether the propensities may know more than the states, so that fits must heed them."""
        source = self._source[0] if self._source else self
        return self.log.propensity is not None or bool(source.controls)

    @cached_property
    def group(self) -> Tensor:
        """Each episode's group [E]."""
        return self.log.group_index[self.first]

    @property
    def too_few(self) -> bool:
        return int(self.group.max()) + 1 < MIN_EPISODES

    @cached_property
    def lone_states(self) -> Tensor:
        """The states [S] that one group alone acted in. New episodes meet new states as often."""
        group, state = self.group[self.episode], self.log.state
        low, high = (
            state.new_full((self.states,), start).scatter_reduce(0, state, group, how)
            for start, how in ((self.count, "amin"), (-1, "amax"))
        )
        return low == high

    @cached_property
    def by_step(self) -> tuple[Tensor, ...]:
        """The rows of each step, up to the log's last."""
        return self.step.argsort(stable=True).split_with_sizes(self.step.bincount().tolist())

    @cached_property
    def behavior(self) -> Tensor:
        """The behavior policy as counted [S, A]; in a new state, the actions' overall shares."""
        counts = torch.where(self.visits.any(-1, keepdim=True), self.visits, self.visits.sum(0))
        return counts / counts.sum(-1, keepdim=True)

    @cached_property
    def evidence(self) -> Tensor:
        """Each row's weight as evidence of what follows its pair; zero if it shows nothing."""
        return outcome_weights(self.log, self.pair)

    @cached_property
    def propensity(self) -> Tensor:
        """The chance of each row's action: as logged, or else fitted."""
        if self.log.propensity is not None:
            return self.log.propensity.double()
        if self._source:
            return self._source[0].propensity[self._source[1]]
        log, reward = self.log, self.paid
        common = (log.action == self.visits.sum(0).argmax()).double()
        numbers = reward.roll(1) * ~self.first, self.running(reward), self.running(common)
        recent = log.state, self.previous(log.action), self.previous(log.state)
        earliest = log.state[self.first][self.episode]
        levels = (control.level for control in self.controls)
        return fitted_probability(log.action, [*recent, self.step, earliest, *numbers, *levels])

    @cached_property
    def censoring_weight(self) -> Tensor:
        """One over the chance that a row shows its next state; zero where it does not."""
        if self._source:
            return self._source[0].censoring_weight[self._source[1]]
        return self._inverse_probability(self.moved, ~self.log.terminated)

    @cached_property
    def continuation_weight(self) -> Tensor:
        """One over the chance that the record went on to this row from the one before."""
        went_on = self._inverse_probability(self.follows.roll(-1), self.moved, True)
        return (self.censoring_weight * went_on).roll(1) * self.follows

    def commonest(self, count: int, among: Tensor | bool = True) -> list[int]:
        """Up to so many logged actions with the most rows, `among` [A] some, by index."""
        rows = self.visits.sum(0) * among
        return sorted(rows.topk(min(count, int((rows > 0).sum()))).indices.tolist())

    def at(self, step: int) -> Tensor:
        """The rows of `step`, which may be past the log's last."""
        return self.by_step[step] if step < len(self.by_step) else self.by_step[0][:0]

    def previous(self, column: Tensor) -> Tensor:
        """An index of each row's previous row, plus one; zero in an episode's first."""
        return (column.roll(1) + 1) * ~self.first

    def running(self, values: Tensor) -> Tensor:
        """The sum of `values` over the earlier rows of each row's episode."""
        total = torch.zeros_like(values)
        for rows in self.by_step[1:]:  # one running sum over the log would round equal sums apart
            total[rows] = total[rows - 1] + values[rows - 1]
        return total

    def by_pair(self, values: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Sums [S, A] of the `values` of `rows` over each pair."""
        return self.pair[rows].bincount(values, self.visits.numel()).double().view_as(self.visits)

    def step_visits(self, horizon: int) -> Tensor:
        """The rows of each pair at each step [H, S, A]."""
        cells = (self.step * self.visits.numel() + self.pair)[self.step < horizon]
        return cells.bincount(minlength=horizon * self.visits.numel()).view(-1, *self.visits.shape)

    @property
    def late(self) -> Tensor:
        """The rows of the episodes whose first logged step is not the log's lowest."""
        return (self.log.step[self.first] > self.log.step.min())[self.episode]

    @property
    def folds(self) -> range:
        """With too few episodes to split there is one, which is judged in sample."""
        return range(1 if self.too_few else FOLDS)

    @cached_property
    def fold(self) -> Tensor:
        """Each row's fold. A group is never split."""
        return self.log.folds(len(self.folds), self.seed)

    def held_out(self, fold: int) -> Tensor:
        """The rows of `fold`."""
        return (self.fold == fold).nonzero()[:, 0]

    def without(self, fold: int | None) -> "Episodes":
        """The episodes of the other folds; all of them for None, or if they are too few."""
        if fold is None or self.too_few:
            return self
        if fold not in self._training_sets:
            rows = self.fold != fold
            self._training_sets[fold] = Episodes(self.log.select(rows), self.seed, (self, rows))
        return self._training_sets[fold]

    @property
    def paid(self) -> Tensor:
        """Each row's logged reward, or zero."""
        reward = self.log.reward
        return torch.zeros_like(self.step).double() if reward is None else reward.double()

    def _seen(self, next_too: bool) -> list[Tensor]:
        """What the chance of being cut short may depend on, beyond the action, step and rewards."""
        return [self.log.state, self.log.next_state][: 1 + next_too]

    def _inverse_probability(self, kept: Tensor, exposed: Tensor, next_too: bool = False) -> Tensor:
        """Being cut short is one more choice with a fitted chance, which a target never makes."""
        weight, rows = kept.double(), exposed & (self.step < self.step.max())
        if not kept[rows].all():
            log, reward = self.log, self.paid
            first, *more = self._seen(next_too) or [self.step]
            contexts = first, log.action, self.step, reward, self.running(reward) + reward, *more
            contexts += tuple(control.level for control in self.controls)
            weight[rows] /= fitted_probability(kept[rows].long(), [x[rows] for x in contexts])
        return weight
