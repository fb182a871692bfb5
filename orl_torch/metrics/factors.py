"""A kernel as mixes of a few anchors' rows, as far as it is made of `LowRankKernel` terms."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.kernels import Kernel, LowRankKernel, ScaledKernel, SumKernel
from orl_torch.mdp import MDP


class Factors(NamedTuple):
    """One step's rows as `weights` [S, A, K] @ `basis` [K, S], where `basis` holds distributions.

    A mass of `rest` [S, A] is in terms that are not low-rank. The weights count it as if it were
    spread evenly over the anchors. Both are zero at the pairs that are never used.
    """

    weights: Tensor
    basis: Tensor
    rest: Tensor

    @classmethod
    def of(cls, mdp: MDP, step: int) -> "Factors":
        live = mdp.live.reshape(-1, mdp.states, mdp.actions).any(0)
        rest = mdp.rewards.new_zeros(live.shape)
        parts = []
        bases = []
        for scale, term in _terms(mdp.kernel.at(step)):
            share = (live * scale).reshape(live.shape)
            if type(term) is LowRankKernel:
                parts.append(share.unsqueeze(-1) * term.weights.reshape(term.weights.shape[-3:]))
                bases.append(term.basis.reshape(-1, mdp.states))
            else:
                rest = rest + share * term.mass().reshape(mdp.states, -1)
        basis = torch.cat(bases)
        mass = basis.sum(-1, keepdim=True)
        weights = torch.cat(parts, -1) * mass.flatten() + rest.unsqueeze(-1) / len(basis)
        return cls(weights, torch.where(mass > 0, basis / mass, 1 / mdp.states), rest)


def by_step(mdp: MDP) -> list[Factors]:
    """The factors of each of the H steps. The MDP must have at least one anchor."""
    found = [Factors.of(mdp, step) for step in range(mdp.kernel.steps)]
    return found * (mdp.finite_horizon // len(found))


def anchors(kernel: Kernel) -> int:
    """K, over all low-rank terms."""
    return sum(term.basis.shape[-2] for _, term in _terms(kernel) if type(term) is LowRankKernel)


def is_low_rank(kernel: Kernel) -> bool:
    """Whether it has no other terms."""
    return all(type(term) is LowRankKernel for _, term in _terms(kernel))


def _terms(kernel: Kernel) -> Iterator[tuple[Tensor | float, Kernel]]:
    """Each term with the scale of its rows. A subclass stays whole: its product may be another."""
    if type(kernel) is SumKernel:
        for term in kernel.terms:
            yield from _terms(term)
    elif type(kernel) is ScaledKernel:
        for scale, term in _terms(kernel.rows):
            yield scale * kernel.weights, term
    else:
        yield 1.0, kernel
