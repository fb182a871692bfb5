"""Witness policies for the global and the local uniform error.

Fix a first pair and a sign. With the state distributions of both models held, the error is
linear in each step's policy, so a backward pass can improve every step in turn. Alternating that
with a forward pass climbs to a local optimum; many starts run as one batch.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from orl_torch.metrics.budget import Budget, batch_size, sweep_cost
from orl_torch.metrics.comparison import Best, Comparison, action_values, follow
from orl_torch.metrics.mixtures import best_mixture
from orl_torch.planning import backends, plan
from orl_torch.planning.backends.numba import Numba
from orl_torch.planning.backends.triton import Triton
from orl_torch.planning.backends.triton.fallback import attempt

ROUNDS, START_ROUNDS = 8, 3
RESTARTS = 4
MIN_CANDIDATES = 256
SCOUTS = 16
"""Of many starts, these few go first, so that a budget sees at least some climb to the top."""
UNREACHED = 1e-12
"""The weight of a state that neither model reaches, so that it too picks its largest error."""

SLACK_DECAYS = (1.0, 8.0, 0.5, 0.0)
"""Step h may fall eps_opt / h^decay below the optimum: slack spent late is lost to early steps."""


class PolicySearch:
    """Searches all policies or, given `eps_opt`, those of the local class."""

    def __init__(self, pair: Comparison, eps_opt: float | None = None) -> None:
        self.pair, self.eps_opt = pair, eps_opt
        self.optimal = plan(pair.fitted).v
        self.best = Best(pair)

    def run(self, budget: Budget) -> Tensor:
        """The best policy found [H, S, A]."""
        pair = self.pair
        even = pair.zeros(1, pair.horizon, pair.states) + 1
        signs, decay = even.new_tensor([1, -1]), even.new_ones(2)
        _, errors = self._improve((even, even), signs, decay)
        promise = (signs.view(2, 1, 1) * errors).masked_fill(~pair.first, -math.inf)
        starts = promise.flatten().argsort(descending=True, stable=True)
        for start, restart, policy in self._candidates(starts[: 2 * int(pair.first.sum())]):
            if not self._climb(start, restart, policy, budget):
                break
        return self.best.candidate

    def value_error(self) -> float:
        """The largest |V^ - V| that it finds, each value being from its own MDP's start."""
        pair, mdps = self.pair, (self.pair.fitted, self.pair.true)
        signs, allowed = self.optimal.new_tensor([1, -1]), pair.true.allowed.double()
        policy = (allowed / allowed.sum(-1, keepdim=True)).expand(2, pair.horizon, -1, -1)
        largest = pair.zeros()
        for _ in range(START_ROUNDS):
            masses = (backends.forward(x, policy, x.initial[None], 1.0, 0)[0] for x in mdps)
            policy, _ = self._improve((x + UNREACHED for x in masses), signs, signs.abs())
            fitted, true = (follow(x, policy)[:, 0] @ x.initial for x in mdps)
            largest = largest.maximum((fitted - true).abs().max())
        return float(largest)

    def _candidates(self, starts: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Batches of starts, restart numbers and first policies: uniform, then random ones."""
        pair, generator = self.pair, self.pair.generator()
        total, size = max(RESTARTS * len(starts), MIN_CANDIDATES), batch_size(pair)
        head = min(size, SCOUTS) if len(starts) > MIN_CANDIDATES else 0
        for first, last in pairwise(sorted({0, *range(head, total, size), total})):
            number = torch.arange(first, last, device=starts.device)
            restart = number // len(starts)
            weights = pair.true.allowed.double()
            if last > len(starts):
                noise = pair.rand(generator, len(number), pair.horizon, pair.states, pair.actions)
                weights = noise.mul_(100 * (restart > 0).view(-1, 1, 1, 1)).exp_().mul_(weights)
            yield starts[number % len(starts)], restart, weights / weights.sum(-1, keepdim=True)

    def _climb(self, start: Tensor, restart: Tensor, policy: Tensor, budget: Budget) -> bool:
        """Alternate the two passes while a candidate still gains. False once out of budget."""
        pairs = self.pair.states * self.pair.actions
        sign, first = 1.0 - 2 * (start // pairs), start % pairs
        decay = policy.new_tensor(SLACK_DECAYS)[restart % len(SLACK_DECAYS)]
        reached = policy.new_full(start.shape, -math.inf)
        for _ in range(ROUNDS):
            if not budget.spend(2 * sweep_cost(self.pair, len(first))):
                return False
            policy, errors = self._improve(self._masses(first, policy), sign, decay)
            error = sign * errors.flatten(1).gather(1, first.unsqueeze(1)).squeeze(1)
            gained = (error > reached + 1e-9 * error.abs()).nonzero()[:, 0]
            if len(gained) == 0:
                break
            kept = slice(None) if len(gained) == len(first) else gained  # copies are slow
            first, sign, decay, policy, reached = (
                part[kept] for part in (first, sign, decay, policy, error)
            )
        return True

    def _masses(self, first: Tensor, policy: Tensor) -> Iterator[Tensor]:
        """The state distributions [B, H, S] after the pair `first`: fitted, then true."""
        pair = self.pair
        visits = one_hot(first, pair.states * pair.actions).to(policy)
        for mdp in (pair.fitted, pair.true):
            taken = visits.view(-1, 1, pair.states, pair.actions) * ~mdp.terminal.unsqueeze(-1)
            inflow = pad(mdp.kernel.at(0).push(taken), (0, 0, 1, 0))[:, : pair.horizon]
            mass = backends.forward(mdp, policy, inflow, 1.0, steps=0)[0]
            mass[:, :1] = taken.sum(-1)
            yield mass.add_(UNREACHED)

    def _improve(
        self, masses: Iterable[Tensor], sign: Tensor, decay: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`improve`, keeping the best policy. Only the first pairs have errors."""
        pair, floor = self.pair, None
        fitted, true = (sign.view(-1, 1, 1) * mass for mass in masses)
        if self.eps_opt is not None:
            steps = torch.arange(pair.horizon, device=sign.device).clamp(min=1)
            slack = self.eps_opt * steps ** -decay.unsqueeze(-1)
            floor = self.optimal[:-1] - slack.unsqueeze(-1)
        policy, errors = fastest_improve(pair, (fitted, true), floor)
        errors = errors * pair.first
        self.best.update(errors.abs().flatten(1).amax(1), policy)
        return policy, errors


def improve(
    pair: Comparison, weights: tuple[Tensor, Tensor], floor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """One backward pass: new policies [B, H, S, A] and their Q^_1 - Q_1 [B, S, A].

    Each state maximises w^ Q^ - w Q for the two `weights` [B, H, S]: by one action or, given a
    `floor` [B, H, S], by the best mix that keeps V^ above it.
    """
    steps, fitted_v = [], pair.zeros(len(weights[0]), 1, pair.states)
    true_v = fitted_v
    for step in reversed(range(pair.horizon)):
        fitted_q = action_values(pair.fitted, fitted_v, step)
        true_q, masked = action_values(pair.true, true_v, step), ~pair.allowed(step)
        ours, theirs = (weight[:, step, None, :, None] for weight in weights)
        score = (ours * fitted_q - theirs * true_q).masked_fill(masked, -math.inf)
        if floor is None:
            steps.append(torch.zeros_like(score).scatter_(-1, score.argmax(-1, keepdim=True), 1))
        else:
            best = fitted_q.masked_fill(masked, -math.inf).amax(-1, keepdim=True)
            limit = (best - floor[:, step, None, :, None]).clamp(min=0)
            steps.append(best_mixture(score, best - fitted_q, limit))
        fitted_v, true_v = (steps[-1] * fitted_q).sum(-1), (steps[-1] * true_q).sum(-1)
    return torch.cat(steps[::-1], 1), (fitted_q - true_q).squeeze(1)


def fastest_improve(
    pair: Comparison, weights: tuple[Tensor, Tensor], floor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """`improve`, compiled if as many policies would be in both models."""
    batch = (len(weights[0]),)
    requests = (backends.Request("policy", mdp, batch) for mdp in (pair.fitted, pair.true))
    chosen = {type(backends.choose(request)) for request in requests}
    # Both compilers are slow to import.
    if chosen == {Numba}:
        from orl_torch.metrics import numba_search

        return numba_search.improve(pair, weights, floor)
    if chosen == {Triton}:
        from orl_torch.metrics import triton_search

        with attempt(pair.true.device):
            return triton_search.improve(pair, weights, floor)
    return improve(pair, weights, floor)
