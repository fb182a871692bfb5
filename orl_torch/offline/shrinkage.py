"""The cautious model: each pair is pulled toward its state, as far as the log's noise warrants."""

import math
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.data import NO_STATE
from orl_torch.mdp import MDP
from orl_torch.offline.problem import Sample, Task
from orl_torch.planning import evaluate


class ShrunkModel:
    """A sample's model for one task.

    Attributes:
        plain, mdp: the fitted MDP without shrinkage, and with it.
        noise: the variance of r + V(s') within a pair, under the logging policy's values.
        strength: how many rows the state's pooled row counts for: `noise` over the variance
            between a state's actions, by a one-way analysis of variance.
    """

    def __init__(self, sample: Sample, task: Task) -> None:
        self.sample, self.task = sample, task
        self.plain = self._mdp(0.0)
        self.noise, self.strength = _analyse_variance(sample, self._returns())
        self.mdp = self._mdp(self.strength)

    @cached_property
    def blind_values(self) -> Tensor:
        """[H+1, S], of taking actions by their overall shares, whatever the state."""
        shares = self.sample.visits.sum(0) / self.sample.visits.sum()
        return evaluate(self.mdp, shares.expand_as(self.sample.visits)).v

    def _mdp(self, strength: float) -> MDP:
        model, task = self.sample.model, self.task
        rewards = model.shrunk_rewards(strength) if task.rewards is None else task.rewards
        starts = model.counts.starts.double()
        return MDP(
            model.shrunk_kernel(strength),
            rewards,
            task.horizon,
            starts / starts.sum(),
            task.discount,
            terminal=model.counts.terminal,
            per_step=True,
        )

    def _returns(self) -> Tensor:
        """The uncertain part [N] of each row's r + V(s')."""
        sample, task, log = self.sample, self.task, self.sample.log
        mdp = self.plain
        values = evaluate(mdp, sample.behavior).v[1]
        expected = mdp.kernel.expect(values).flatten()[sample.pair]
        later = torch.where(log.next_state == NO_STATE, expected, values[log.next_state])
        later = task.discount * later.masked_fill(log.terminated, 0)
        return later + task.paid(log, log.step) if task.rewards is None else later


def _analyse_variance(sample: Sample, returns: Tensor) -> tuple[float, float]:
    """The variance within pairs, and its ratio to the variance between a state's actions."""
    n, in_state = sample.visits, sample.visits.sum(-1, keepdim=True).clamp(min=1)
    sums = sample.by_pair(returns)
    means = sums / n.clamp(min=1)
    pairs, states = int((n > 0).sum()), int(n.any(-1).sum())
    if len(returns) == pairs:  # no pair was tried twice, so all variation may be noise
        return float(returns.var(correction=0)), 1.0
    within = float((returns - means.flatten()[sample.pair]).square().sum()) / (len(returns) - pairs)
    between = float((n * (means - sums.sum(-1, keepdim=True) / in_state).square()).sum())
    contrasts, size = pairs - states, len(returns) - float((n.square() / in_state).sum())
    if contrasts == 0 or within <= 1e-20 * float(returns.square().mean()):
        return within, 0.0
    # An excess below its own standard error is not told from one of that size.
    excess = max(between / within - contrasts, math.sqrt(2 * contrasts))
    return within, size / excess
