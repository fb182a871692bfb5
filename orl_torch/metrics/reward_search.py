"""Witness rewards for the reward-free gap.

Under r = phi - discount * P^ phi every action ties in the fitted model, while in truth a pair
earns discount * (P - P^) phi more. A small bonus then steers the fitted plan to the actions that
are worst in truth. With both policies held, the gap is linear in phi, which gives the next phi.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from orl_torch.kernels.axes import at_step
from orl_torch.metrics.budget import Budget, batch_size, sweep_cost
from orl_torch.metrics.comparison import Comparison
from orl_torch.planning import evaluate, plan
from orl_torch.planning.sweeps import forward_sweep

ROUNDS = 6
CANDIDATES = 192
BONUSES = (1e-4, 1e-2, 1e-6, 1e-3)
"""All far above rounding error, so that every correct planner takes the same actions."""


class RewardSearch:
    """Searches rewards in [0, 1]: stationary ones, or per step if a kernel is."""

    def __init__(self, pair: Comparison) -> None:
        self.pair, self.steps = pair, pair.horizon if pair.per_step else 1
        self.generator = pair.generator()
        self.best_gap, self.best_reward = -math.inf, pair.zeros()

    def run(self, budget: Budget) -> Tensor:
        """The best reward found: [S, A], or [H, S, A] if per step."""
        pair = self.pair
        self._score(self._rand(1))
        for number in torch.arange(CANDIDATES).split(batch_size(pair)):
            if not self._climb(number.to(pair.true.device), budget):
                break
        return self.best_reward if pair.per_step else self.best_reward[0]

    def _rand(self, batch: int) -> Tensor:
        return self.pair.rand(
            self.generator, batch, self.steps, self.pair.states, self.pair.actions
        )

    def _climb(self, number: Tensor, budget: Budget) -> bool:
        """Improve one batch of potentials. False once out of budget."""
        noise = self._rand(len(number))
        bonus = noise.new_tensor(BONUSES)[number // 2 % len(BONUSES)].view(-1, 1, 1, 1)
        lift = (number % 2).view(-1, 1, 1, 1)
        for round_ in range(ROUNDS + 1):
            if not budget.spend(8 * sweep_cost(self.pair, len(number))):
                return False
            if round_ == 0:  # plain rewards find the large gaps that poor coverage leaves
                self._score(0.99 * noise.round() + 0.01 * self._rand(len(number)))
                potential = noise[..., 0].round()
            else:
                reward = self._steer(self._shaped(potential), bonus, lift, noise)
                potential = self._next_potential(*self._score(reward))
        return True

    def _shaped(self, potential: Tensor) -> Tensor:
        """The tying reward [B, T, S, A] of `potential` [B, T, S], moved to start at zero."""
        fitted = self.pair.fitted
        potential = potential.masked_fill(fitted.terminal, 0)
        later = pad(potential[:, 1:], (0, 0, 0, 1)) if self.pair.per_step else potential
        reward = potential.unsqueeze(-1) - fitted.discount * fitted.kernel.expect(later)
        return self._used(reward - self._used(reward, math.inf).amin((-2, -1), keepdim=True), 0)

    def _steer(self, reward: Tensor, bonus: Tensor, lift: Tensor, noise: Tensor) -> Tensor:
        """`reward` with the truly worst actions just ahead in the fitted model, within [0, 1]."""
        pair, steps = self.pair, self.steps
        worst = plan(pair.true.with_rewards(-reward)).policy[:, :steps]
        # Where episodes end early, moving the reward up broke the ties. Advantages restore them.
        fitted = plan(pair.fitted.with_rewards(reward))
        behind = (fitted.v[:, :steps].unsqueeze(-1) - fitted.q[:, :steps]).nan_to_num(posinf=0)
        reward = reward + lift * behind.clamp(min=0) + bonus * (worst + 0.1 * noise)
        return reward / reward.amax((1, 2, 3), keepdim=True)

    def _used(self, reward: Tensor, fill: float) -> Tensor:
        live = self.pair.true.live.reshape(-1, *reward.shape[-2:])
        return reward.masked_fill(~live.any(0), fill)

    def _score(self, reward: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Keep the best of `reward` [B, T, S, A]. Gives both plans and their worst start [B]."""
        true = self.pair.unrestricted.with_rewards(reward)
        best, chosen = plan(true), plan(self.pair.fitted.with_rewards(reward)).policy
        gap, start = (best.v[:, 0] - evaluate(true, chosen).v[:, 0]).max(-1)
        if gap.max() > self.best_gap:
            self.best_gap, self.best_reward = float(gap.max()), reward[gap.argmax()].clone()
        return best.policy, chosen, start

    def _next_potential(self, best: Tensor, chosen: Tensor, start: Tensor) -> Tensor:
        """One wherever a higher potential widens the gap between the two policies [B, T, S]."""
        true, fitted = self.pair.true, self.pair.fitted
        inflow = one_hot(start, true.states).to(best).unsqueeze(1)

        def visits(policy: Tensor) -> Tensor:
            return forward_sweep(true, lambda h: at_step(policy, h), inflow, true.discount)[1]

        surplus = visits(best) - visits(chosen)
        if not self.pair.per_step:
            surplus = surplus.sum(1, keepdim=True)
        arrivals = true.discount * fitted.kernel.push(surplus)
        earlier = pad(arrivals[:, :-1], (0, 0, 1, 0)) if self.pair.per_step else arrivals
        return (surplus.sum(-1) > earlier).to(best)
