"""A policy's Bellman residuals on held-out rows, which every doubly robust estimator weights."""

from functools import cached_property

from torch import Tensor

from orl_torch.offline.crossfit import Candidate, CrossFit, Fold
from orl_torch.offline.estimators.pooled import Pooled, Prefix
from orl_torch.offline.support import slack, unsupported_pairs


class Residuals:
    """Each row is judged by the table and the policy of its fold. Rows past the horizon are zero.

    Attributes:
        opening: V(s) at each episode's start [E].
        taken: the policy's chance of each row's action [N].
        error, advantage: r + discount * V(s') - Q(s, a), and Q(s, a) - V(s) [N].
        visits, q: the policy's discounted occupancy and action values [H, S, A], as fold means.
        pooled: the scores that treat all steps alike, unless the steps are kept apart.
    """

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

    @cached_property
    def ratio(self) -> Tensor:
        """The importance ratio [N] of each row: the policy's chance over the logger's."""
        return self.taken / self.fit.episodes.propensity

    @cached_property
    def unsupported(self) -> Tensor:
        """The part of `visits` [H, S, A] for which the log has no evidence, beyond chance."""
        return self.visits * unsupported_pairs(self.fit, self.visits)

    def slack(self, value: float) -> tuple[float, float]:
        """What the unsupported visits could take from an estimate of `value`, and add to it."""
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
