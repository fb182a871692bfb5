"""Bounds that hold at any sample size, for all policies at once. See docs/proofs.md."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import NO_STATE, Log, count, tally
from orl_torch.kernels import SparseKernel
from orl_torch.kernels.axes import at_step, ravel
from orl_torch.offline.core.backward import sweep
from orl_torch.offline.core.problem import Problem
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.core.task import Task
from orl_torch.offline.inference import wording

RISK = 0.05


def proved(fit: Problem, *found: tuple[Estimate, Tensor]) -> list[Estimate]:
    """Each estimate with the proved bounds of its policy, which all hold together.

    Where the log rejects the proof's model, the interval also spans the asymptotic one.
    """
    log = fit.episodes.unadjusted
    if log.group is not None and int(fit.episodes.group.max()) + 1 < fit.episodes.count:
        raise InputError(
            "the finite-sample interval is proved for independent episodes, and a group has "
            "several: keep one of each group, or take the asymptotic interval"
        )
    models = [ConfidenceSet(log, fit.task)]
    if fit.diagnosis.time_limit:  # or else the longest episodes ended by chance
        ended = copy.copy(log)
        ended.terminated = log.terminated | ((log.next_state == NO_STATE) & ~log.truncated)
        models.append(ConfidenceSet(ended, fit.asked))
    results = []
    for estimate, policy in found:
        lowers, uppers = zip(*(model.bounds(policy) for model in models), strict=True)
        lower, upper = min(lowers), max(uppers)
        if estimate.question:
            estimate = estimate.spanning(lower, upper, "finite_sample")
        elif fit.diagnosis.per_step or fit.episodes.controls:
            estimate = replace(estimate, assumes=f"{estimate.assumes} {wording.UNPROVED}")
            estimate = estimate.spanning(lower, upper, "finite_sample")
        elif estimate.kind != "none":
            value, kind = min(max(estimate.value, lower), upper), "finite_sample"
            estimate = replace(estimate, value=value, lower=lower, upper=upper, kind=kind)
            estimate = replace(estimate, estimator=kind, assumes=wording.PROVED, widenings={})
        results.append(estimate)
    return results


class ConfidenceSet:
    """The MDPs that the log cannot rule out: with probability 95%, the true one among them."""

    def __init__(self, log: Log, task: Task) -> None:
        self.visits = log.pair_counts().double()
        states, actions = self.visits.shape
        if task.rewards is None and task.reward_range is None:
            raise InputError("a finite-sample interval needs reward_range: (lowest, highest)")
        if (
            log.terminated.any()
            and ((log.next_state == NO_STATE) & log.truncated & ~log.terminated).any()
        ):
            raise InputError("a finite-sample interval needs the next state of each cut-off row")
        self.log, self.task, self.range, self.counts = log, task, task.return_range(log), count(log)
        self.penalty = math.log((2 * states * actions + 1) / RISK)  # rows, rewards and the start
        seen = tally(log, torch.zeros_like(self.counts.terminal))
        pair, shape = seen.state * actions + seen.action, (states, actions, states)
        self.radius = self._radius(pair, seen.times, states * actions).view(states, actions)
        moved, shares = seen.outcome < states, seen.times / pair.bincount(seen.times)[pair]
        self.kernel = SparseKernel(ravel(seen.select(moved)[1:4], shape), shares[moved], shape)

    def bounds(self, policy: Tensor) -> tuple[float, float]:
        """The least and the most that `policy` [H, S, A] can be worth."""
        policy = policy[torch.arange(self.task.horizon).clamp(max=len(policy) - 1)]
        return -self._most(policy, -1), self._most(policy, 1)

    def _most(self, policy: Tensor, sign: int) -> float:
        """Backward induction with the most favourable reward and row at every pair.

        No state counts as terminal, and a state that the log lacks may be worth the most.
        """
        counts, rewards = self.counts, self._rewards(sign)
        caps = sign * self.range[(sign + 1) // 2]

        def backup(step: int, v: Tensor) -> Tensor:
            later = _largest_mean(self.kernel.expect, v, caps[step + 1], self.radius)
            return (at_step(rewards, step) + self.task.discount * later).minimum(caps[step])

        def value(step: int, q: Tensor) -> Tensor:
            return (at_step(policy, step) * q).sum(-1).flatten()

        nothing = self.radius.new_zeros(len(self.radius))
        v = sweep(range(self.task.horizon), nothing, backup, value)
        starts = counts.starts.double()
        radius = self._radius(torch.zeros_like(starts[starts > 0]).long(), starts[starts > 0], 1)
        shares = (starts / starts.sum())[:, None]
        return float(_largest_mean(lambda x: x @ shares, v, caps[0], radius).minimum(caps[0]))

    def _rewards(self, sign: int) -> Tensor:
        """Upper bounds on `sign` times the mean rewards: Hoeffding's, for all counts at once."""
        if self.task.rewards is not None:
            return sign * self.task.rewards
        assert self.task.reward_range is not None
        (low, high), n = self.task.reward_range, self.visits
        pair = self.log.state * n.shape[1] + self.log.action
        means = pair.bincount(self.task.paid(self.log, self.log.step), n.numel()).view_as(n) / n
        radius = (high - low) * ((self.penalty + (2 * n * (n + 1)).log()) / (2 * n)).sqrt()
        bound = torch.where(n > 0, sign * means + radius, math.inf)
        return bound.clamp(max=max(sign * low, sign * high))

    def _radius(self, row: Tensor, times: Tensor, rows: int) -> Tensor:
        """For each row, how large KL(counts || truth) can be, by a Dirichlet-mixture martingale."""
        prior = 1 / (len(self.visits) + 2)  # the states, ending, and one state more
        n = row.bincount(times, minlength=rows).double()
        terms = times * (times / n[row]).log() - (times + prior).lgamma() + math.lgamma(prior)
        return (row.bincount(terms, minlength=rows) + (n + 1).lgamma() + self.penalty) / n


def _largest_mean(
    expect: Callable[[Tensor], Tensor], values: Tensor, other: Tensor, radius: Tensor
) -> Tensor:
    """A bound on p . values over KL(counts || p) <= radius, where ending is worth zero.

    An outcome that has no label in the log is worth `other`.
    By Jensen's inequality every nu above the values gives nu - exp(E log(nu - values) - radius).
    """
    top, bottom = values.max().maximum(other).clamp(min=0), values.min().clamp(max=0)
    nu = top + ((top - bottom) * torch.logspace(-5, 4, 55).to(values)).clamp(min=1e-300)
    logs = expect(((nu[:, None] - values) / nu[:, None]).log())
    nu = nu.view(-1, *[1] * radius.ndim)
    return (-nu * (logs - radius).expm1()).amin(0).minimum(top)
