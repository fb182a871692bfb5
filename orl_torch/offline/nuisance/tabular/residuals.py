"""A policy's Bellman residuals on held-out rows, which every doubly robust estimator weights."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from orl_torch.models import TabularModel
from orl_torch.offline.core.episodes import LARGEST
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.results import Support
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.positivity import ratios_account_for
from orl_torch.offline.nuisance.tabular.pooled import Pooled, Prefix
from orl_torch.offline.nuisance.tabular.support import (
    path_support,
    rare_pairs,
    unsupported_bounds,
    unsupported_pairs,
)
from orl_torch.offline.nuisance.tabular.tables import Fold
from orl_torch.planning import evaluate

if TYPE_CHECKING:
    from orl_torch.offline.nuisance.tabular.representation import Tabular


class TableHeldOut(HeldOut):
    """Each row is judged by the table and the policy of its fold. Rows past the horizon are zero.

    With a `shift`, it is judged by those of the fold so many further on.

    Attributes:
        visits, q: the policy's discounted occupancy and action values [H, S, A], as fold means.
        pooled: the scores that treat all steps alike, unless the steps are kept apart.
    """

    fit: "Tabular"
    visits: Tensor
    q: Tensor
    is_smoothed = False

    def __init__(
        self, fit: "Tabular", candidate: Candidate, start: Prefix | None = None, shift: int = 0
    ) -> None:
        self.fit = fit
        self.candidate = candidate
        self._start = start
        by_row = candidate.policy.new_zeros(4, len(fit.episodes.log))
        self.taken, self.residual, self.advantage, initial = by_row.unbind()
        self.visits, self.q = candidate.policy.new_zeros(2, *candidate.policy.shape).unbind()
        self.pooled = None if fit.per_step else Pooled(fit, start)
        for k, policy in enumerate(candidate.by_fold):
            fold = Fold(fit.folds[k - shift].rows, fit.folds[k].table)
            q, v = fold.table.evaluate(policy)
            visits = fold.table.occupancy(policy, self.pooled.inflow if self.pooled else None)
            self.visits.add_(visits, alpha=1 / len(fit.folds))
            self.q.add_(q, alpha=1 / len(fit.folds))
            initial[fold.rows] = v[0, fit.episodes.log.state[fold.rows]]
            self._judge(fold, policy, q, v)
            if self.pooled:
                self.pooled.add(fold, q, v, visits)
        self.initial_value = initial[fit.episodes.first]

    @cached_property
    def swapped(self) -> "TableHeldOut":
        return TableHeldOut(self.fit, self.candidate, self._start, shift=1)

    @cached_property
    def marginals(self) -> Tensor:
        """By a forward recursion: the weight that arrives in a state is shared among its rows.

        If the folds' policies differ, each fold has its own recursion.
        """
        fit, episodes, log = self.fit, self.fit.episodes, self.fit.episodes.log
        block, size = torch.zeros_like(log.state), len(fit.folds) * episodes.states
        for k, fold in enumerate([] if is_fixed(self.candidate) else fit.folds):
            block[fold.rows] = k * episodes.states
        here, there = block + log.state, block + log.next_state.clamp(min=0)
        raw, steps = self.ratio * episodes.first, episodes.by_step[: fit.task.horizon]
        for before, rows in pairwise(steps):
            arrived = there[before].bincount(raw[before] * episodes.censoring_weight[before], size)
            shared = arrived[here[rows]] / here[rows].bincount()[here[rows]]
            raw[rows] = (shared * self.ratio[rows]).clamp(max=LARGEST)
        return raw

    @property
    def supported_share(self) -> Tensor:
        return (1 - self.unsupported_mass / self.visits.sum((1, 2))).nan_to_num(1).clamp(min=0)

    @property
    def unsupported_mass(self) -> Tensor:
        return self.unsupported.sum((1, 2))

    @property
    def q_range(self) -> Tensor:
        return self.q.amax((1, 2)) - self.q.amin((1, 2))

    @cached_property
    def unsupported(self) -> Tensor:
        """The part of `visits` [H, S, A] for which the log has no evidence, beyond chance."""
        unsupported = unsupported_pairs(self.fit, self.visits)
        if self.fit.episodes.log.propensity is not None and unsupported.any():
            decisions = (self.fit.episodes.step < self.fit.task.horizon).double()
            if ratios_account_for(decisions, self.ratio):
                unsupported &= ~rare_pairs(self.fit)
        return self.visits * unsupported

    @cached_property
    def support(self) -> Support:
        return path_support(self.fit, self.candidate.policy)

    def bias_bounds(self, value: float) -> tuple[float, float]:
        return unsupported_bounds(self.fit, self.unsupported, self.q, value)

    def plug_in(self) -> tuple[float, str]:
        """In the plain counts, with all steps pooled."""
        log = self.fit.episodes.log
        task = self.fit.task
        model = TabularModel(log.state_labels, log.action_labels).fit(log)
        mdp = model.mdp(task.horizon, task.rewards, task.discount, per_step=True)
        return evaluate(mdp, self.candidate.policy).value.item(), "direct"

    def pooled_scores(self) -> Scored | None:
        return None if self.pooled is None else self.pooled.scored(self.visits, self.unsupported)

    def _judge(self, fold: Fold, policy: Tensor, q: Tensor, v: Tensor) -> None:
        episodes, whole, log = self.fit.episodes, self.fit.whole, self.fit.episodes.log
        rows = fold.rows[episodes.step[fold.rows] < len(q)]
        step, state, action = episodes.step[rows], log.state[rows], log.action[rows]
        onward = whole.onward(rows, v[step + 1, state], v[step + 1, log.next_state[rows]])
        expected = q[step, state, action]
        self.taken[rows] = policy[step, state, action]
        self.residual[rows] = whole.paid[rows] + whole.task.discount * onward - expected
        self.advantage[rows] = expected - v[step, state]


def is_fixed(candidate: Candidate) -> bool:
    """Whether every fold has the policy itself."""
    return all(own is candidate.policy or own.equal(candidate.policy) for own in candidate.by_fold)
