"""Witness policies for the global and the local uniform error.

Fix a first pair and a sign. With the state distributions of both models held, the error is
linear in each step's policy, so a backward pass can improve every step in turn. Alternating that
with a forward pass climbs to a local optimum; many starts run as one batch.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.kernels.axes import at_step
from orl_torch.metrics.budget import Budget, batch_size, sweep_cost
from orl_torch.metrics.comparison import Comparison, action_values
from orl_torch.metrics.mixtures import best_mixture
from orl_torch.planning import plan
from orl_torch.planning.sweeps import forward_sweep

ROUNDS = 8
RESTARTS = 4
MIN_CANDIDATES = 256
UNREACHED = 1e-12
"""The weight of a state that neither model reaches, so that it too picks its largest error."""

SLACK_DECAYS = (1.0, 8.0, 0.5, 0.0)
"""Step h may fall eps_opt / h^decay below the optimum: slack spent late is lost to early steps."""


class PolicySearch:
    """Searches all policies or, given `eps_opt`, those of the local class."""

    def __init__(self, pair: Comparison, eps_opt: float | None = None) -> None:
        self.pair, self.eps_opt = pair, eps_opt
        self.optimal = plan(pair.fitted).v
        self.best_error, self.best_policy = -math.inf, pair.zeros()

    def run(self, budget: Budget) -> Tensor:
        """The best policy found [H, S, A]."""
        pair = self.pair
        even = pair.zeros(1, pair.horizon, pair.states) + 1
        signs, decay = even.new_tensor([1, -1]), even.new_ones(2)
        _, errors = self._improve(even, even, signs, decay)
        promise = (signs.view(2, 1, 1) * errors).masked_fill(~pair.allowed(0), -math.inf)
        starts = promise.flatten().argsort(descending=True, stable=True)
        for start, restart, policy in self._candidates(starts[: 2 * int(pair.allowed(0).sum())]):
            if not self._climb(start, restart, policy, budget):
                break
        return self.best_policy

    def _candidates(self, starts: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Batches of starts, restart numbers and first policies: uniform, then random ones."""
        pair, generator = self.pair, self.pair.generator()
        total, size = max(RESTARTS * len(starts), MIN_CANDIDATES), batch_size(pair)
        for first in range(0, total, size):
            number = torch.arange(first, min(first + size, total), device=starts.device)
            restart = number // len(starts)
            noise = pair.rand(generator, len(number), pair.horizon, pair.states, pair.actions)
            logits = noise * (restart > 0).view(-1, 1, 1, 1) * 100
            policy = logits.masked_fill(~pair.true.allowed, -math.inf).softmax(-1)
            yield starts[number % len(starts)], restart, policy

    def _climb(self, start: Tensor, restart: Tensor, policy: Tensor, budget: Budget) -> bool:
        """Alternate the two passes while a candidate still gains. False once out of budget."""
        pairs = self.pair.states * self.pair.actions
        sign, first = 1.0 - 2 * (start // pairs), start % pairs
        decay = policy.new_tensor(SLACK_DECAYS)[restart % len(SLACK_DECAYS)]
        reached = policy.new_full(start.shape, -math.inf)
        for _ in range(ROUNDS):
            if not budget.spend(2 * sweep_cost(self.pair, len(first))):
                return False
            fitted_mass, true_mass = self._weights(first, policy)
            policy, errors = self._improve(fitted_mass, true_mass, sign, decay)
            error = sign * errors.flatten(1).gather(1, first.unsqueeze(1)).squeeze(1)
            gained = error > reached + 1e-9 * error.abs()
            if not gained.any():
                break
            first, sign, decay, policy, reached = (
                part[gained] for part in (first, sign, decay, policy, error)
            )
        return True

    def _weights(self, first: Tensor, policy: Tensor) -> Iterator[Tensor]:
        """The state distributions [B, H, S] after the pair `first`: fitted, then true."""
        pair = self.pair
        state = one_hot(first // pair.actions, pair.states).to(policy).unsqueeze(1)
        action = one_hot(first % pair.actions, pair.actions).to(policy).view(len(first), 1, 1, -1)
        for mdp in (pair.fitted, pair.true):
            mass, _ = forward_sweep(
                mdp, lambda h: at_step(policy, h) if h else action, state, 1.0, 0
            )
            yield mass + UNREACHED

    def _improve(
        self, fitted_mass: Tensor, true_mass: Tensor, sign: Tensor, decay: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One backward pass: the new policies [B, H, S, A] and their Q^_1 - Q_1 [B, S, A]."""
        pair, steps = self.pair, []
        fitted_v = true_v = pair.zeros(len(sign), 1, pair.states)
        for step in reversed(range(pair.horizon)):
            fitted_q = action_values(pair.fitted, fitted_v, step)
            true_q = action_values(pair.true, true_v, step)
            score = fitted_mass[:, step, None, :, None] * fitted_q
            score = (score - true_mass[:, step, None, :, None] * true_q) * sign.view(-1, 1, 1, 1)
            steps.append(self._choose(score, fitted_q, decay, step))
            fitted_v, true_v = (steps[-1] * fitted_q).sum(-1), (steps[-1] * true_q).sum(-1)
        policy, errors = torch.cat(steps[::-1], 1), (fitted_q - true_q).squeeze(1) * pair.allowed(0)
        largest, which = errors.abs().flatten(1).amax(1).max(0)
        if largest > self.best_error:
            self.best_error, self.best_policy = float(largest), policy[which].clone()
        return policy, errors

    def _choose(self, score: Tensor, fitted_q: Tensor, decay: Tensor, step: int) -> Tensor:
        """The best-scoring action, or the best mix that keeps V^ close enough to V^*."""
        masked = ~self.pair.allowed(step)
        score = score.masked_fill(masked, -math.inf)
        if self.eps_opt is None:
            return torch.zeros_like(score).scatter_(-1, score.argmax(-1, keepdim=True), 1)
        best = fitted_q.masked_fill(masked, -math.inf).amax(-1, keepdim=True)
        slack = self.eps_opt * max(step, 1) ** -decay.view(-1, 1, 1, 1)
        limit = (best - self.optimal[step].unsqueeze(-1) + slack).clamp(min=0)
        return best_mixture(score, best - fitted_q, limit)
