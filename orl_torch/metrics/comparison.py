"""A true and a fitted MDP, made ready to be compared."""

import copy
import math
from functools import lru_cache

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.kernels import FunctionKernel
from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.metrics.overlap import overlap
from orl_torch.modes import ordinary_mode
from orl_torch.planning import Solution, evaluate, plan
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed

MOST_STORED = 2**24


class Comparison:
    """Both MDPs in float64 on the true one's device. Policies use the actions that both allow.

    Errors are taken over the `first` pairs [S, A]: by default, all that are allowed.
    """

    @ordinary_mode()
    def __init__(self, true: MDP, fitted: MDP, first: Tensor | None = None) -> None:
        for name, mdp in (("true", true), ("fitted", fitted)):
            if not isinstance(mdp, MDP) or mdp.batch_shape:
                raise InputError(f"{name} must be one MDP without batch axes")
        true.scalar_discount, fitted.scalar_discount  # noqa: B018 - refuses a tensor
        for name in ("states", "actions", "horizon", "discount"):
            if (ours := getattr(true, name)) != (theirs := getattr(fitted, name)):
                raise InputError(f"true and fitted differ in {name}: {ours} and {theirs}")
        true, fitted = (_differentiable(_stored(mdp.settled())) for mdp in (true, fitted))
        self.unrestricted = true.to(dtype=torch.float64)
        self.true = self.unrestricted.with_allowed(fitted.allowed)
        self.fitted = fitted.to(true.device, torch.float64).with_allowed(true.allowed)
        self.states, self.actions = true.states, true.actions
        self.overlap = lru_cache(maxsize=1)(overlap)  # slow to find, and every ceiling wants it
        self.per_step = max(true.kernel.steps, fitted.kernel.steps) > 1
        self.first = self.allowed(0) if first is None else first

    @property
    def horizon(self) -> int:
        """H. The exact metrics do without one, and the brackets need it."""
        return self.true.finite_horizon

    def allowed(self, step: int) -> Tensor:
        """[S, A]."""
        return at_step(self.true.allowed, step).reshape(self.states, self.actions)

    def zeros(self, *shape: int) -> Tensor:
        return self.true.rewards.new_zeros(shape)

    def generator(self) -> torch.Generator:
        """Searches are seeded, so a bracket depends on its arguments alone, not on their device."""
        return torch.Generator().manual_seed(0)

    def rand(self, generator: torch.Generator, *shape: int) -> Tensor:
        drawn = torch.rand(shape, generator=generator, dtype=torch.float64, device=generator.device)
        return drawn.to(self.true.device)

    def error(self, policy: Tensor) -> Tensor:
        """max |Q^_1 - Q_1| over the first pairs, for each policy [...]."""
        second = 0 if self.true.horizon is None else 1
        fitted, true = (
            action_values(mdp, evaluate(mdp, policy).v.narrow(-2, second, 1), 0)
            for mdp in (self.fitted, self.true)
        )
        return ((fitted - true).abs() * self.first).amax((-3, -2, -1))

    def gaps(self, rewards: Tensor | None = None) -> Tensor:
        """V*_1 - V_1 of the fitted plan [..., S], for `rewards` [..., T, S, A] or the MDPs' own."""
        true, fitted = self.unrestricted, self.fitted
        if rewards is not None:
            true, fitted = (mdp.with_rewards(rewards, per_step=True) for mdp in (true, fitted))
        return plan(true).v[..., 0, :] - follow(true, plan(fitted).policy)[..., 0, :]


def _stored(mdp: MDP) -> MDP:
    """A search takes thousands of products, so a small `FunctionKernel` is computed once."""
    kernel = mdp.kernel
    if (
        type(kernel) is not FunctionKernel
        or kernel.shape[:-1].numel() * kernel.events > MOST_STORED
    ):
        return mdp
    other = copy.copy(mdp)
    other.kernel = kernel.to_sparse()
    return other


def _differentiable(mdp: MDP) -> MDP:
    """A search takes gradients through it, which tensors from inference mode do not allow."""
    tensors = mdp.rewards, mdp.allowed, mdp.terminal, mdp.initial, *mdp.kernel.tensors
    if not any(x.is_inference() for x in tensors):
        return mdp
    other = copy.copy(mdp)
    other.kernel = mdp.kernel.map(Tensor.clone)
    vars(other).update({k: x.clone() for k, x in vars(mdp).items() if isinstance(x, Tensor)})
    return other


def follow(mdp: MDP, policy: Tensor) -> Tensor:
    """`evaluate(mdp, policy).v` for a plan's own policy, whose checks would take as long again."""
    return Solution(Backup(mdp, Fixed(policy))).v


def paying(mdp: MDP, rewards: Tensor) -> MDP:
    """`mdp.with_rewards` for a settled MDP and a search's own rewards, whose check would wait."""
    other = copy.copy(mdp)
    other.pair_rewards = rewards
    return other


class Best:
    """The candidate with the highest score so far. A GPU keeps it without a synchronisation."""

    def __init__(self, pair: Comparison) -> None:
        self.score = pair.zeros() - math.inf
        self.candidate = pair.zeros()

    def update(self, scores: Tensor, candidates: Tensor) -> None:
        """With `scores` [B] of `candidates` [B, ...]. The first of equal ones stays."""
        score, which = scores.max(0, keepdim=True)
        better = score[0] > self.score
        self.score = score[0].where(better, self.score)
        self.candidate = candidates.index_select(0, which)[0].where(better, self.candidate)


def action_values(mdp: MDP, later: Tensor, step: int) -> Tensor:
    """Q [..., 1, S, A] from the next values [..., 1, S]: finite, and zero in terminal states."""
    q = at_step(mdp.rewards, step).add(mdp.kernel.at(step).expect(later), alpha=mdp.scalar_discount)
    return q.masked_fill(mdp.terminal.unsqueeze(-1), 0)
