"""Doubly robust scores in which a row stands in for its pair at every step.

An episode's score is the table's value of its start, plus its rows' Bellman residuals. A row is
weighted by how often the policy takes its pair, over how often the log does. This needs no
propensities, and holds only if the state is Markov and nothing changes with the step.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.data.counts import terminal_states
from orl_torch.kernels.csr import sampled_outer
from orl_torch.offline.core import constants
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.task import Task
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.tabular.support import unseen_pairs
from orl_torch.offline.nuisance.tabular.tables import Fold, Tables


class Prefix(NamedTuple):
    """For each episode [E]: the return `earned` before a policy takes over, at `step` in `state`.

    At a `step` of H, nothing is left to take over.
    """

    earned: Tensor
    step: Tensor
    state: Tensor

    @classmethod
    def at_start(cls, episodes: Episodes) -> "Prefix":
        state = episodes.log.state[episodes.first]
        return cls(torch.zeros(len(state), dtype=torch.float64), torch.zeros_like(state), state)

    @classmethod
    def at_cut(cls, episodes: Episodes, task: Task) -> "Prefix":
        """Each episode as it was logged, up to where it ends or its record first breaks off."""
        log, episode, step = episodes.log, episodes.episode, episodes.step
        # A row without a next state cannot be followed. All episodes are handed over before the
        # first step that has one, since picking only those rows would pick by their outcome.
        blind = ~episodes.moved & ~log.terminated & (step < task.horizon - 1)
        cut = step == step.masked_fill(~blind, task.horizon).min()
        stops = ~episodes.follows.roll(-1) | cut | (step == task.horizon - 1)
        row = torch.arange(len(log))
        last = row[episodes.first]
        last.scatter_reduce_(0, episode[stops], row[stops], "amin", include_self=False)
        redone = cut[last]
        done = ~redone & (log.terminated[last] | (step[last] == task.horizon - 1))
        counted = row <= (last - redone.long())[episode]
        earned = episode.bincount(task.paid(log, step) * task.discount ** step.double() * counted)
        state = torch.where(done | redone, log.state[last], log.next_state[last])
        return cls(earned, torch.where(done, task.horizon, step[last] + ~redone), state)


class Pooled:
    """The scores of one policy, gathered fold by fold."""

    def __init__(self, fit: Tables, start: Prefix | None) -> None:
        episodes, task = fit.episodes, fit.task
        self.fit, self.start = fit, start or Prefix.at_start(episodes)
        self._discount = task.discount ** self.start.step.double()
        self.inflow = self._discount.new_zeros(task.horizon + 1, episodes.states)
        self.inflow.index_put_(self.start[1:], self._discount / episodes.count, accumulate=True)
        self._scores, self._errors = self.start.earned.clone(), torch.zeros_like(fit.whole.paid)
        self._later, self._new_state_risk = torch.zeros_like(self.inflow[0]), 0.0

    def add(self, fold: Fold, q: Tensor, v: Tensor, visits: Tensor) -> None:
        """Score the fold's episodes, given a policy's values and occupancy in the fold's table."""
        whole, episodes, rows = self.fit.whole, self.fit.episodes, fold.rows
        pair, own = episodes.pair[rows], episodes.episode[rows[episodes.first[rows]]]
        outcome = episodes.log.next_state[rows].masked_fill(~episodes.moved[rows], episodes.states)
        share = whole.evidence[rows] / whole.outcomes.flatten()[pair].clamp(min=1e-9)
        taken, part = (
            visits.sum(0).flatten()[pair],
            whole.weight[rows] / whole.visits.flatten()[pair],
        )

        def reached(values: Tensor) -> tuple[Tensor, Tensor]:
            """`values` where each episode is taken over, and where each row's visits lead."""
            led = sampled_outer(visits.flatten(1), pad(values[1:], (0, 1)), pair, outcome)
            start = self._discount[own] * values[self.start.step[own], self.start.state[own]]
            return start, whole.task.discount * share * led

        rewards = fold.table.rewards(0) if whole.task.rewards is None else whole.task.rewards
        initial, onward = reached(v)
        errors = onward - share * (visits * (q - rewards)).sum(0).flatten()[pair]
        if whole.task.rewards is None:
            errors += part * taken * (whole.paid[rows] - rewards.flatten()[pair])
        self._scores[own] += initial
        self._scores.index_add_(0, episodes.episode[rows], episodes.count * errors)
        self._errors[rows] = errors / (part * taken).clamp(min=1e-300)
        self._later += v[1] / len(self.fit.folds)
        if (new := episodes.lone_states & ~fold.table.visits.any(-1)).any():
            # From a new state, the policy may fare no better than one that ignores the state.
            initial, onward = reached((v - fold.table.blind_values).clamp(min=0) * new)
            self._new_state_risk += float(initial.sum() / episodes.count + onward.sum())

    def scored(self, visits: Tensor, unsupported: Tensor) -> Scored:
        """Given the policy's `visits` [H, S, A] and their `unsupported` part, not allowed for."""
        episodes, rows, taken = self.fit.episodes, self.fit.whole.visits, visits.sum(0)
        # The pairs that were seen once stand in for those that were missed.
        missed = float((visits * unseen_pairs(self.fit) - unsupported).sum())
        single = ((episodes.visits == 1) & (taken > 0)).flatten()[episodes.pair]
        stand_in = episodes.episode.bincount(self._errors * single) / single.sum().clamp(min=1)
        scores = self._scores + missed * episodes.count * stand_in
        size = float(taken.sum() / (taken.square() / rows.clamp(min=1)).sum().clamp(min=1e-300))
        floor = (
            constants.RARE_OUTCOME
            * self._outcome_range()
            * float((taken / (rows + 1) * (rows > 0)).max())
        )
        scored = Scored(scores, episodes.group, "pooled_dr", size, floor)
        return scored.widened("new_states", self._new_state_risk, 0.0)

    def _outcome_range(self) -> float:
        """What one unforeseen outcome could change."""
        task, paid = self.fit.task, self.fit.whole.paid
        log = self.fit.episodes.log
        going = ~terminal_states(log)
        later = pad(self._later[going], (0, int(log.terminated.any())))
        low, high = task.reward_range or (float(paid.min()), float(paid.max()))
        return max(float(later.max() - later.min()), (high - low) * (task.rewards is None))
