"""The shrunk table: the model that the default learner plans in and that estimators correct."""

import math
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.kernels.axes import at_step
from orl_torch.kernels.csr import SparseMatrix
from orl_torch.offline.core.backward import backward, sweep
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.tabular.availability import Availability
from orl_torch.offline.nuisance.tabular.shrinkage import (
    Shrinkage,
    Strengths,
    effective,
    fit_shrinkage,
)

FALSE_STEPS = 0.5
"""How many steps each test may be expected to set apart from the pooled table by chance."""


class Table:
    """Backups Q_h(s, a) = r + discount * V_{h+1}(s'), as shrunk means over a log's rows.

    The means pool all steps. With `per_step`, each step adds the shrunk residuals of its own rows.
    Rows are weighted by one over their propensity if it was logged, if there are controls, or if
    `history` matters: a pair's rows are then like all the rows of its state, whatever else the
    behavior policy looked at.
    """

    def __init__(
        self, episodes: Episodes, task: Task, per_step: bool = False, history: bool = False
    ) -> None:
        self.episodes, self.task, self.per_step, self.history = episodes, task, per_step, history
        self.steps = range(task.horizon)
        log, pair = episodes.log, episodes.pair
        weighted = history or episodes.is_confounded
        self._inverse = 1 / episodes.propensity if weighted else torch.ones(len(log)).double()
        self.weight = effective(self._inverse, pair)
        self.evidence = self.weight * episodes.evidence
        self.visits, self.outcomes = map(episodes.by_pair, (self.weight, self.evidence))
        self.paid = task.paid(log, episodes.step)
        self._means = (episodes.by_pair(self.weight * self.paid) / self.visits).nan_to_num(0)
        self._kernel, self._peers = self._counted_kernel(), self._states_by_step()
        self.availability = Availability(episodes, task.horizon)
        self._shrink(Strengths())
        self._shrink(self._strengths())

    def rewards(self, step: int) -> Tensor:
        """The pooled mean reward [S, A]."""
        if self.task.rewards is not None:
            return at_step(self.task.rewards, step)[0]
        return self.shrinkage(self._means, self._peers[step])

    def backup(self, step: int, later: Tensor) -> tuple[Tensor, Tensor]:
        """Q [S, A] from the next step's values [S], and its variance [S, A]."""
        q = self._pooled_backup(step, later)
        if not self.per_step:
            return q, self._variance
        rows = self.episodes.at(step)
        residuals = self.targets(rows, later) - q.flatten()[self.episodes.pair[rows]]
        own, variance = self.departure(rows, residuals)
        return q + own, self._variance + variance

    def q(self, step: int, later: Tensor) -> Tensor:
        """The same without the variance."""
        return self.backup(step, later)[0]

    def departure(self, rows: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """The shrunk means [S, A] of the `residuals` of `rows`, and their variance.

        They are zero unless significant: noise that got through at every step would add up.
        """
        pair, (_, actions) = self.episodes.pair[rows], self.visits.shape
        weight, level = effective(self._inverse[rows], pair), FALSE_STEPS / self.task.horizon
        groups = (pair % actions, pair // actions, pair) if len(rows) else ()
        if not any(p_value(weight * residuals, x, torch.ones_like(weight)) < level for x in groups):
            return torch.zeros_like(self.visits), torch.zeros_like(self.visits)
        shrinkage, means = fit_shrinkage(pair, residuals, weight, self.visits.shape)
        return shrinkage(means, shrinkage.of_state), shrinkage.variance

    def evaluate(self, policy: Tensor) -> tuple[Tensor, Tensor]:
        """Q [H, S, A] and V [H+1, S] of `policy` [H, S, A]."""
        q, v = policy.new_empty(policy.shape), policy.new_zeros(len(policy) + 1, policy.shape[1])

        def value(step: int, q: Tensor) -> Tensor:
            return (policy[step] * q).sum(-1)

        for step, own_q, own_v in backward(self.steps, v[-1], self.q, value):
            q[step] = own_q
            v[step] = own_v
        return q, v

    def value(self, policy: Tensor) -> float:
        """What `policy` is worth from the log's starts, in sample."""
        return float(self.starts @ self.evaluate(policy)[1][0])

    def occupancy(self, policy: Tensor, inflow: Tensor | None = None) -> Tensor:
        """Discounted visits [H, S, A], from the log's starts or from `inflow` [H, S]."""
        visits, mass = policy.new_empty(policy.shape), self.starts * (inflow is None)
        for step in range(self.task.horizon):
            mass = mass if inflow is None else mass + inflow[step]
            visits[step] = mass.unsqueeze(-1) * policy[step]
            mass = self.task.discount * self._push(step, visits[step])
        return visits

    @cached_property
    def starts(self) -> Tensor:
        """The share of episodes [S] that start in each state."""
        state = self.episodes.log.state[self.episodes.first]
        return state.bincount(minlength=self.episodes.states).double() / len(state)

    @cached_property
    def blind_values(self) -> Tensor:
        """[H+1, S], of taking actions by their overall shares, as far as a state shows them."""
        rows = self.episodes.visits
        blind = rows.sum(0) / rows.sum() * (rows > 0)
        blind += (1 - blind.sum(-1, keepdim=True)) * self.episodes.behavior
        return self.evaluate(blind.expand(self.task.horizon, -1, -1))[1]

    @property
    def shares_effects(self) -> bool:
        """Whether the actions differ in the same way across states, clearly enough to go by."""
        return math.isfinite(self.shrinkage.strengths.action)

    def targets(self, rows: Tensor, later: Tensor) -> Tensor:
        """r + discount * V(s') of `rows`, with V from `later` [S]."""
        log = self.episodes.log
        here, there = later[log.state[rows]], later[log.next_state[rows]]
        return self.paid[rows] + self.task.discount * self.onward(rows, here, there)

    def onward(self, rows: Tensor, here: Tensor, there: Tensor) -> Tensor:
        """The next value of `rows`. Those that show it make up for those that do not."""
        return (
            here.lerp(there, self.episodes.censoring_weight[rows])
            * ~self.episodes.log.terminated[rows]
        )

    def _pooled_backup(self, step: int, later: Tensor) -> Tensor:
        means = self._kernel.product(later.unsqueeze(0), False).view_as(self.visits)
        return self.rewards(step) + self.task.discount * self._onward(means, self._peers[step])

    def _push(self, step: int, visits: Tensor) -> Tensor:
        """Where `visits` [S, A] lead [S]. A pair's untrusted share is spread over its state's."""
        episodes, arrived = self.episodes, torch.zeros_like(self.starts)
        if self.per_step:
            rows = self.episodes.at(step)
            # The pooled row counts for one more of this step's.
            visits = visits / (1 + episodes.by_pair(episodes.evidence[rows], rows))
            rows = rows[episodes.moved[rows]]
            mass = visits.flatten()[episodes.pair[rows]] * episodes.evidence[rows]
            arrived.index_add_(0, episodes.log.next_state[rows], mass)
        trusted, departures = self._onward.trust * visits, self.outcomes.sum(-1)
        untrusted = (visits - trusted).sum(-1)
        new = untrusted @ (departures == 0).double() / departures.sum().clamp(min=1e-300)
        spread = (torch.where(departures > 0, untrusted / departures, 0) + new).unsqueeze(-1)
        return (
            arrived + self._kernel.product((trusted + spread * self.outcomes).view(1, -1), True)[0]
        )

    def _shrink(self, strengths: Strengths) -> None:
        self.shrinkage = Shrinkage(self.visits, strengths)
        self._onward, self._variance = Shrinkage(self.outcomes, strengths), self.shrinkage.variance

    def _strengths(self) -> Strengths:
        """From the uncertain part of each row's target, under the behavior policy's values."""
        episodes, task, later = self.episodes, self.task, torch.zeros_like(self.starts)

        def as_logged(step: int, q: Tensor) -> Tensor:
            return (episodes.behavior * q).sum(-1)

        later = sweep(self.steps[1:], later, self._pooled_backup, as_logged)
        expected = (self._pooled_backup(0, later) - self.rewards(0)).flatten()[episodes.pair]
        onward = task.discount * later[episodes.log.next_state] * episodes.moved
        targets = torch.where(episodes.evidence > 0, onward, expected)
        targets += self.paid * (task.rewards is None)
        shrinkage = fit_shrinkage(episodes.pair, targets, self.weight, self.visits.shape)[0]
        return shrinkage.strengths._replace(state=0.0)  # over many steps, it would blur the states

    def _counted_kernel(self) -> SparseMatrix:
        episodes, states = self.episodes, self.episodes.states
        keys = (episodes.pair * states + episodes.log.next_state)[episodes.moved]
        keys, slot = keys.unique(return_inverse=True)
        shares = (
            slot.bincount(self.evidence[episodes.moved]) / self.outcomes.flatten()[keys // states]
        )
        return SparseMatrix(keys // states, keys % states, shares, (self.visits.numel(), states))

    def _states_by_step(self) -> Tensor:
        """The rows [H, S] in each state: a new state is like the others that its step shows."""
        episodes, size = self.episodes, self.task.horizon * self.episodes.states
        cells = episodes.step * episodes.states + episodes.log.state
        return cells[cells < size].bincount(minlength=size).view(-1, episodes.states).double()
