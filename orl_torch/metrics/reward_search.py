"""Witness rewards for the reward-free gap, from two searches that take turns.

Shaping: under r = phi - discount * P^ phi every action ties in the fitted model, while in truth a
pair earns discount * (P - P^) phi more. A small bonus steers the fitted plan to the actions that
are worst in truth. With both policies held the gap is linear in phi, which gives the next phi.

Ascent: where coverage is poor, large gaps need no ties, and gradient steps on the reward find them.
"""

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from orl_torch.kernels import DenseKernel
from orl_torch.kernels.axes import as_tasks
from orl_torch.metrics.budget import Budget, batch_size, chunks, sweep_cost
from orl_torch.metrics.comparison import Best, Comparison, follow, paying
from orl_torch.planning import Solution, backends, plan

SHAPED, SHAPING_ROUNDS = 128, 10
BONUSES = (1e-4, 1e-2, 1e-6, 1e-3)
"""All far above rounding error, so that every correct planner takes the same actions."""

ASCENTS, ASCENT_STEPS = 16, 24
JITTER = 1e-4
"""Noise that keeps rewards at the ends of [0, 1] from tying."""

SMALL_TABLE = 2**15
"""Up to this size a product is fastest with the full table."""


class RewardSearch:
    """Searches rewards [B, T, S, A] in [0, 1]: stationary ones, or per step if a kernel is."""

    def __init__(self, pair: Comparison) -> None:
        self.pair, self.steps = pair, pair.horizon if pair.per_step else 1
        self.generator, self.kernel = pair.generator(), pair.fitted.kernel
        if self.kernel.shape.numel() <= SMALL_TABLE:
            self.kernel = DenseKernel(self.kernel.to_dense())
        self.best = Best(pair)

    def run(self, budget: Budget, guesses: Any = None) -> Tensor:
        """The best reward found: [S, A], or [H, S, A] if per step."""
        self._score(self._rand(1))
        if guesses is not None:
            self._try(self.pair.true.with_rewards(guesses).rewards)
        # Each search yields the cost of its next round before it runs that round.
        for costs in zip_longest(self._shaping(), self._ascent(), fillvalue=0.0):
            if not budget.spend(sum(costs)):
                break
        return self.best.candidate if self.pair.per_step else self.best.candidate[0]

    def _try(self, guesses: Tensor) -> None:
        tasks = as_tasks(guesses)
        tasks = tasks[((tasks >= 0) & (tasks <= 1)).flatten(1).all(1)]
        if len(tasks) and tasks.shape[1] <= self.steps:
            for chunk in chunks(self.pair, tasks.expand(-1, self.steps, -1, -1)):
                self._score(chunk)

    def _batches(self, candidates: int) -> tuple[Tensor, ...]:
        number = torch.arange(candidates, device=self.pair.true.device)
        batches: tuple[Tensor, ...] = number.view(-1, 1, 1, 1).split(
            max(1, batch_size(self.pair) // 8)
        )
        return batches

    def _rand(self, batch: int) -> Tensor:
        return self.pair.rand(
            self.generator, batch, self.steps, self.pair.states, self.pair.actions
        )

    def _score(self, reward: Tensor) -> tuple[Solution, Tensor, Tensor]:
        """Keep the best of `reward`. Gives the true and the fitted plan, and their worst start."""
        true = paying(self.pair.unrestricted, reward)
        best, chosen = plan(true), plan(paying(self.pair.fitted, reward)).policy
        gap, start = (best.v[:, 0] - follow(true, chosen)[:, 0]).max(-1)
        self.best.update(gap, reward)
        return best, chosen, one_hot(start, self.pair.states).to(reward)

    def _ascent(self) -> Iterator[float]:
        for number in self._batches(ASCENTS):
            noise = self._rand(len(number))
            reward, momentum = noise, torch.zeros_like(noise)
            for rate in torch.logspace(-0.4, -1.7, ASCENT_STEPS).tolist():
                yield 6 * sweep_cost(self.pair, len(number))
                start = self._score(reward.lerp(noise, JITTER))[2]
                slope = self._soft_slope(reward, start, temperature=rate / 4)
                momentum = momentum / 2 + slope / (slope.abs().mean((1, 2, 3), True) + 1e-300)
                reward = (reward + rate * momentum.clamp(-1, 1)).clamp(0, 1)

    def _soft_slope(self, reward: Tensor, start: Tensor, temperature: float) -> Tensor:
        """The gradient of the gap when the fitted plan is softened, which lets it respond."""
        with torch.enable_grad():
            reward = reward.clone().requires_grad_()
            true = paying(self.pair.unrestricted, reward)
            chosen = plan(paying(self.pair.fitted, reward), temperature).policy
            gap = (plan(true).v[:, 0] - follow(true, chosen)[:, 0]) * start
            return torch.autograd.grad(gap.sum(), reward)[0]

    def _shaping(self) -> Iterator[float]:
        for number in self._batches(SHAPED):
            noise = self._rand(len(number))
            bonus, lift = noise.new_tensor(BONUSES)[number // 2 % len(BONUSES)], number % 2
            potential = noise[..., 0].round()
            for round_ in range(SHAPING_ROUNDS):
                yield 8 * sweep_cost(self.pair, len(number))
                gains = self._gains(*self._score(self._steer(potential, bonus, lift, noise)))
                coarse = round_ < SHAPING_ROUNDS // 3
                potential = (gains > 0).to(gains) if coarse else self._refine(potential, gains)

    def _shaped(self, potential: Tensor) -> Tensor:
        """The tying reward of `potential` [B, T, S]; NaN at the pairs that are never used."""
        fitted, live = self.pair.fitted, self.pair.true.live
        potential = potential.masked_fill(fitted.terminal, 0)
        later = pad(potential[:, 1:], (0, 0, 0, 1)) if self.pair.per_step else potential
        reward = potential.unsqueeze(-1) - fitted.scalar_discount * self.kernel.expect(later)
        return reward.masked_fill(~live.reshape(-1, *live.shape[-2:]).any(0), math.nan)

    def _steer(self, potential: Tensor, bonus: Tensor, lift: Tensor, noise: Tensor) -> Tensor:
        """The tying reward within [0, 1], with the truly worst actions just ahead."""
        pair, steps, reward = self.pair, self.steps, self._shaped(potential)
        reward = (reward - reward.nan_to_num(math.inf).amin((-2, -1), keepdim=True)).nan_to_num(0)
        worst = plan(paying(pair.true, -reward)).policy[:, :steps]
        # Where episodes end early, moving the reward up broke the ties. Advantages restore them.
        fitted = plan(paying(pair.fitted, reward))
        behind = (fitted.v[:, :steps].unsqueeze(-1) - fitted.q[:, :steps]).nan_to_num(posinf=0)
        reward = reward + lift * behind.clamp(min=0) + bonus * (worst + 0.1 * noise)
        return reward / reward.amax((1, 2, 3), keepdim=True)

    def _gains(self, best: Solution, chosen: Tensor, start: Tensor) -> Tensor:
        """The slope [B, T, S] in the potential of the gap between two policies."""
        true, inflow = self.pair.true, start.unsqueeze(1)

        def visits(policy: Tensor) -> Tensor:
            return backends.forward(true, policy, inflow, true.scalar_discount, self.steps)[1]

        return self._pull(visits(best.policy) - visits(chosen))

    def _pull(self, weights: Tensor) -> Tensor:
        """The slope in the potential of `weights` . its tying reward."""
        fitted = self.pair.fitted
        arrivals = fitted.scalar_discount * self.kernel.push(weights)
        earlier = pad(arrivals[:, :-1], (0, 0, 1, 0)) if self.pair.per_step else arrivals
        return (weights.sum(-1) - earlier).masked_fill(fitted.terminal, 0)

    def _refine(self, potential: Tensor, gains: Tensor) -> Tensor:
        """Climb the gap over the reward's range, since the reward is scaled to fit in [0, 1]."""
        for _ in range(max(8, 2 * self.pair.horizon // self.steps)):
            reward = self._shaped(potential).flatten(2)
            top, bottom = (40 * side * reward for side in (1, -1))
            ends = top.nan_to_num(-1e9).softmax(-1) - bottom.nan_to_num(-1e9).softmax(-1)
            span = (ends * reward.nan_to_num(0)).sum(-1, keepdim=True).clamp(min=1e-3)
            gap = (gains * potential).sum(-1, keepdim=True).abs()
            slope = gains - gap / span * self._pull(ends.view(*potential.shape, -1))
            potential = potential + 0.03 * slope / (slope.abs().amax(-1, keepdim=True) + 1e-300)
            potential = potential / span.sqrt()
        return potential
