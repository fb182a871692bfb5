"""A policy's Bellman residuals on held-out rows, which every doubly robust estimator weights."""

from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from orl_torch.offline.crossfit import Candidate, CrossFit, Fold
from orl_torch.offline.episodes import LARGEST
from orl_torch.offline.estimators.held_out import HeldOut
from orl_torch.offline.estimators.pooled import Pooled, Prefix
from orl_torch.offline.support import slack, unsupported_pairs


class Residuals(HeldOut):
    """Each row is judged by the table and the policy of its fold. Rows past the horizon are zero.

    Attributes:
        visits, q: the policy's discounted occupancy and action values [H, S, A], as fold means.
        pooled: the scores that treat all steps alike, unless the steps are kept apart.
    """

    fit: CrossFit

    def __init__(self, fit: CrossFit, candidate: Candidate, start: Prefix | None = None) -> None:
        self.fit, self.candidate, rows = fit, candidate, len(fit.episodes.log)
        self.taken, self.error, self.advantage, opening = candidate.policy.new_zeros(
            4, rows
        ).unbind()
        self.visits, self.q = candidate.policy.new_zeros(2, *candidate.policy.shape).unbind()
        self.pooled = None if fit.per_step else Pooled(fit, start)
        for fold, policy in zip(fit.folds, candidate.by_fold, strict=True):
            q, v = fold.table.evaluate(policy)
            visits = fold.table.occupancy(policy, self.pooled.inflow if self.pooled else None)
            self.visits.add_(visits, alpha=1 / len(fit.folds))
            self.q.add_(q, alpha=1 / len(fit.folds))
            opening[fold.rows] = v[0, fit.episodes.log.state[fold.rows]]
            self._judge(fold, policy, q, v)
            if self.pooled:
                self.pooled.add(fold, q, v, visits)
        self.opening = opening[fit.episodes.first]

    @property
    def marginals(self) -> Tensor:
        """By a forward recursion: the weight that arrives in a state is shared among its rows.

        If the folds' policies differ, each fold has its own recursion.
        """
        fit, episodes, log = self.fit, self.fit.episodes, self.fit.episodes.log
        block, size = torch.zeros_like(log.state), len(fit.folds) * episodes.states
        for k, fold in enumerate([] if self.candidate.fixed else fit.folds):
            block[fold.rows] = k * episodes.states
        here, there = block + log.state, block + log.next_state.clamp(min=0)
        raw, steps = self.ratio * episodes.first, episodes.by_step[: fit.task.horizon]
        for before, rows in pairwise(steps):
            arrived = there[before].bincount(raw[before] * episodes.reach[before], size)
            shared = arrived[here[rows]] / here[rows].bincount()[here[rows]]
            raw[rows] = (shared * self.ratio[rows]).clamp(max=LARGEST)
        return raw

    @property
    def kept(self) -> Tensor:
        return (1 - self.leaving / self.visits.sum((1, 2))).nan_to_num(1).clamp(min=0)

    @property
    def leaving(self) -> Tensor:
        return self.unsupported.sum((1, 2))

    @property
    def spread(self) -> Tensor:
        return self.q.amax((1, 2)) - self.q.amin((1, 2))

    @cached_property
    def unsupported(self) -> Tensor:
        """The part of `visits` [H, S, A] for which the log has no evidence, beyond chance."""
        return self.visits * unsupported_pairs(self.fit, self.visits)

    def slack(self, value: float) -> tuple[float, float]:
        return slack(self.fit, self.unsupported, self.q, value)

    def _judge(self, fold: Fold, policy: Tensor, q: Tensor, v: Tensor) -> None:
        episodes, whole, log = self.fit.episodes, self.fit.whole, self.fit.episodes.log
        rows = fold.rows[episodes.step[fold.rows] < len(q)]
        step, state, action = episodes.step[rows], log.state[rows], log.action[rows]
        onward = whole.onward(rows, v[step + 1, state], v[step + 1, log.next_state[rows]])
        expected = q[step, state, action]
        self.taken[rows] = policy[step, state, action]
        self.error[rows] = whole.paid[rows] + whole.task.discount * onward - expected
        self.advantage[rows] = expected - v[step, state]
