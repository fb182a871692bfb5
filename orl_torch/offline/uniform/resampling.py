"""MDPs that could have given a log: the Bayesian bootstrap, with room for what it never showed."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.data.counts import row_outcomes
from orl_torch.kernels import Kernel, LowRankKernel, SparseKernel, SumKernel
from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.offline.core.backward import backward
from orl_torch.offline.core.task import Task

UNSEEN = 0.5
"""The rows' or groups' worth of weight that each pair gives to an outcome that it has not shown."""


class _Draw(NamedTuple):
    """A kernel and rewards, and the share [T, S, A] that each leaves to an extreme outcome."""

    kernel: Kernel
    unseen: Tensor
    rewards: Tensor
    unpaid: Tensor


class Resampler:
    """Draws MDPs with the mask and terminal states of `fitted`, from the rows of `log`.

    Each row, or each group if the log has them, gets an exponential weight. Alone, that would
    leave a pair of one row as it is, and no successor would be new. So a pair gives Good and
    Turing's share, that of its successors seen once, to the states that the log arrives in. And it
    gives a random share, all if it has no rows, to the best outcome that there is or to the worst.
    The first states are redrawn like one more pair's successors.
    """

    def __init__(self, log: Log, fitted: MDP, per_step: bool, seed: int) -> None:
        self.log, self.fitted, self.rng = log, fitted, np.random.default_rng(seed)
        self.start_rng = np.random.default_rng([seed, 1])
        self.shape = (fitted.finite_horizon if per_step else 1, fitted.states, fitted.actions)
        step = log.stage * per_step
        self.rows = step < self.shape[0]
        self.unit = (torch.arange(len(log)) if log.group is None else log.group_index)[self.rows]
        pair = (step * fitted.states + log.state) * fitted.actions + log.action
        outcome, self.evidence = (x[self.rows] for x in row_outcomes(log, fitted.terminal, pair))
        self.pair, self.moved = pair[self.rows], (outcome < fitted.states) & (self.evidence > 0)
        keys = (self.pair * fitted.states + outcome)[self.moved]
        self.keys, self.slot, times = keys.unique(return_inverse=True, return_counts=True)
        self.visits, self.outcomes = map(
            self._sums, (torch.ones_like(self.evidence), self.evidence)
        )
        self.novel = self._sums((times == 1).double(), self.keys // fitted.states) / (
            self.visits + 1
        )
        self.unit_rows = 1.0 if log.group is None else self._group_rows()
        self.may_end = (self.outcomes == 0) | log.terminated.any()
        arrivals = outcome[self.moved].bincount(minlength=fitted.states).double()
        self.arrivals = arrivals.unsqueeze(0) / arrivals.sum().clamp(min=1)

    def draw(self, task: Task, sign: int) -> MDP:
        """An MDP whose unseen outcomes are the best for `task` or, at a `sign` of -1, the worst."""
        fitted, drawn = self.fitted, self._reweighted(task)
        go, end = task.most_paid(self.log, sign) if task.rewards is None else (0.0, 0.0)
        values = self._mean_values(drawn, sign, go, end)
        ends = self.may_end & (go + fitted.scalar_discount * values.max() < end)
        there = (torch.arange(fitted.states) == values.argmax()).double().unsqueeze(0)
        kernel = SumKernel(drawn.kernel, LowRankKernel((drawn.unseen * ~ends)[..., None], there))
        rewards = drawn.rewards + sign * torch.where(ends, drawn.unpaid * end, drawn.unpaid * go)
        frame = self._starts(there[0]), fitted.scalar_discount, fitted.allowed, fitted.terminal
        return MDP(kernel, rewards, fitted.finite_horizon, *frame, per_step=True)

    def _starts(self, extreme: Tensor) -> Tensor:
        """A start distribution [S], with a random share for the `extreme` state [S]."""
        state, group = self._first_rows
        sizes = group.bincount().double()
        weights = torch.from_numpy(self.start_rng.exponential(size=len(sizes)))[group]
        unseen = self.start_rng.gamma(UNSEEN) * float(sizes.square().sum() / sizes.sum())
        counts = state.bincount(weights, self.fitted.states) + unseen * extreme
        return counts / counts.sum()

    @cached_property
    def _first_rows(self) -> tuple[Tensor, Tensor]:
        """Each episode's first state and its group [E]."""
        first = self.log.is_first
        return self.log.state[first], self.log.group_index[first]

    def _reweighted(self, task: Task) -> _Draw:
        weight = torch.from_numpy(self.rng.exponential(size=len(self.log)))[self.unit]
        prior = torch.from_numpy(self.rng.gamma(UNSEEN, size=self.shape)).clamp(min=1e-100)
        prior = prior * self.unit_rows
        total = self._sums(weight)
        unseen = prior / (prior + total * (self.outcomes > 0))
        kernel = self._kernel(weight, 1 - unseen)
        if task.rewards is not None:
            return _Draw(kernel, unseen, task.rewards, torch.zeros_like(unseen))
        earned = self._sums(weight * task.paid(self.log, self.log.stage)[self.rows])
        return _Draw(kernel, unseen, earned / (total + prior), prior / (total + prior))

    def _kernel(self, weight: Tensor, mass: Tensor) -> Kernel:
        """With this `mass` [T, S, A] for the next states and for ending."""
        pair, shape = self.keys // self.fitted.states, (*self.shape, self.fitted.states)
        # The power gives back the variance that is lost with the share for new successors.
        weight = self.evidence * weight ** (1 + 1.5 * self.novel.flatten()[self.pair])
        counts = self.slot.bincount(weight[self.moved], len(self.keys))
        shares = counts * (mass / self._sums(weight)).flatten()[pair]
        new = LowRankKernel((self.novel * self._sums(shares, pair)).unsqueeze(-1), self.arrivals)
        kept = shares * (1 - self.novel).flatten()[pair]
        return SumKernel(SparseKernel(self.keys, kept, shape), new)

    def _mean_values(self, drawn: _Draw, sign: int, go: float, end: float) -> Tensor:
        """The most [S] that arriving in a state can be worth, times `sign`, over the steps."""
        fitted = self.fitted

        def backup(step: int, later: Tensor) -> Tensor:
            unseen, rewards, unpaid, may_end = (
                at_step(x, step) for x in (*drawn[1:], self.may_end)
            )
            going = unpaid * go + fitted.scalar_discount * unseen * later.max()
            extreme = torch.where(may_end, going.maximum(unpaid * end), going)
            onward = fitted.scalar_discount * drawn.kernel.at(step).expect(later)
            return sign * rewards + onward + extreme

        def best(step: int, q: Tensor) -> Tensor:
            q = q.masked_fill(~at_step(fitted.allowed, step), -torch.inf)
            return q.amax(-1).masked_fill(fitted.terminal, 0)

        total = torch.zeros(1, fitted.states, dtype=torch.float64)
        for _, _, v in backward(range(1, fitted.finite_horizon), total, backup, best):
            total = total + v
        return total[0] / fitted.finite_horizon

    def _group_rows(self) -> Tensor:
        """The size [T, S, A] of a row's group within its pair: so many rows count as one."""
        cells, sizes = (self.pair * len(self.log) + self.unit).unique(return_counts=True)
        return (self._sums(sizes.double() ** 2, cells // len(self.log)) / self.visits).nan_to_num(1)

    def _sums(self, values: Tensor, pair: Tensor | None = None) -> Tensor:
        """[T, S, A], of the rows' `values`, or of others by their `pair`."""
        pair = self.pair if pair is None else pair
        return pair.bincount(values, math.prod(self.shape)).double().view(self.shape)
