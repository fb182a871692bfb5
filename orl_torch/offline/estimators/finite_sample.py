"""Bounds that hold at any sample size, for all policies at once. See docs/proofs.md."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import NO_STATE, tally
from orl_torch.kernels import SparseKernel
from orl_torch.kernels.axes import at_step, ravel
from orl_torch.offline.problem import Sample, Task
from orl_torch.offline.support import return_range

RISK = 0.05


class ConfidenceSet:
    """The MDPs that the log cannot rule out: with probability 95%, the true one among them."""

    def __init__(self, sample: Sample, task: Task) -> None:
        log, (states, actions) = sample.log, sample.visits.shape
        if task.rewards is None and task.reward_range is None:
            raise InputError("a finite-sample interval needs reward_range: (lowest, highest)")
        if (
            log.terminated.any()
            and ((log.next_state == NO_STATE) & log.truncated & ~log.terminated).any()
        ):
            raise InputError("a finite-sample interval needs the next state of each cut-off row")
        self.sample, self.task, self.range = sample, task, return_range(sample, task)
        self.penalty = math.log((2 * states * actions + 1) / RISK)  # rows, rewards and the start
        seen = tally(log, torch.zeros_like(sample.model.counts.terminal))
        pair, shape = seen.state * actions + seen.action, (states, actions, states)
        self.radius = self._radius(pair, seen.times, states * actions).view(states, actions)
        moved, shares = seen.outcome < states, seen.times / sample.outcomes.flatten()[pair]
        self.kernel = SparseKernel(ravel(seen.select(moved)[1:4], shape), shares[moved], shape)

    def bounds(self, policy: Tensor) -> tuple[float, float]:
        """The least and the most that `policy` [H, S, A] can be worth."""
        return -self._most(policy, -1), self._most(policy, 1)

    def _most(self, policy: Tensor, sign: int) -> float:
        """Backward induction with the most favourable reward and row at every pair."""
        counts, rewards = self.sample.model.counts, self._rewards(sign)
        caps, v = sign * self.range[(sign + 1) // 2], self.radius.new_zeros(len(self.radius))
        for step in reversed(range(self.task.horizon)):
            later = _largest_mean(self.kernel.expect, v, self.radius)
            q = (at_step(rewards, step) + self.task.discount * later).minimum(caps[step])
            v = (at_step(policy, step) * q).sum(-1).flatten().masked_fill(counts.terminal, 0)
        starts = counts.starts.double()
        radius = self._radius(torch.zeros_like(starts[starts > 0]).long(), starts[starts > 0], 1)
        return float(_largest_mean(lambda x: x @ (starts / starts.sum())[:, None], v, radius))

    def _rewards(self, sign: int) -> Tensor:
        """Upper bounds on `sign` times the mean rewards: Hoeffding's, for all counts at once."""
        if self.task.rewards is not None:
            return sign * self.task.rewards
        assert self.task.reward_range is not None
        (low, high), n = self.task.reward_range, self.sample.visits
        radius = (high - low) * ((self.penalty + (2 * n * (n + 1)).log()) / (2 * n)).sqrt()
        bound = torch.where(n > 0, sign * self.sample.model.mean_rewards() + radius, math.inf)
        return bound.clamp(max=max(sign * low, sign * high))

    def _radius(self, row: Tensor, times: Tensor, rows: int) -> Tensor:
        """For each row, how large KL(counts || truth) can be, by a Dirichlet-mixture martingale."""
        prior = 1 / (len(self.sample.visits) + 1)
        n = row.bincount(times, minlength=rows).double()
        terms = times * (times / n[row]).log() - (times + prior).lgamma() + math.lgamma(prior)
        return (row.bincount(terms, minlength=rows) + (n + 1).lgamma() + self.penalty) / n


def _largest_mean(expect: Callable[[Tensor], Tensor], values: Tensor, radius: Tensor) -> Tensor:
    """A bound on p . values over KL(counts || p) <= radius, where ending is worth zero.

    By Jensen's inequality every nu above the values gives nu - exp(E log(nu - values) - radius).
    """
    top, bottom = values.max().clamp(min=0), values.min().clamp(max=0)
    nu = top + ((top - bottom) * torch.logspace(-5, 4, 55).to(values)).clamp(min=1e-300)
    logs = expect(((nu[:, None] - values) / nu[:, None]).log())
    nu = nu.view(-1, *[1] * radius.ndim)
    return (-nu * (logs - radius).expm1()).amin(0).minimum(top)
