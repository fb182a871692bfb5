"""How much one step of two kernels, and of their difference, can stretch a vector."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.kernels import LowRankKernel
from orl_torch.mdp import MDP
from orl_torch.metrics.comparison import Comparison

MAX_NUMBERS = 2**24
ROUNDING = 1 + 2**-30
"""Each norm is raised by this factor, which is far above the eigensolver's error."""


class Split(NamedTuple):
    """Rows as their `mass` [S, A] times a distribution `mean` [S], plus M, whose rows sum to zero.

    Attributes:
        norm, tilt: the spectral norm of M, and the length of M `mean`.
        longest, distance: the largest length of a row of M, and half of its largest l1 norm.
    """

    mass: Tensor
    mean: Tensor
    norm: float
    tilt: float
    longest: float
    distance: float

    @classmethod
    def of(cls, rows: Tensor, mean: Tensor) -> "Split":
        mass = rows.sum(-1)
        rest = (rows - mass.unsqueeze(-1) * mean).flatten(0, 1)
        # An iterative estimate would be too small, and prove nothing.
        norm = torch.linalg.eigvalsh(rest.T @ rest)[-1].clamp(min=0).sqrt()
        sizes = norm, (rest @ mean).norm(), rest.norm(dim=1).max(), rest.abs().sum(1).max() / 2
        return cls(mass, mean, *(ROUNDING * float(x) for x in sizes))


class Spectra(NamedTuple):
    """P, P^ and P^ - P at one step.

    Attributes:
        longest: the largest length of a row of P.
        contraction: a bound on span(M v) / span(v) for the M of P^.
    """

    true: Split
    fitted: Split
    error: Split
    longest: float
    contraction: float

    @classmethod
    def of(cls, pair: Comparison, step: int) -> "Spectra":
        true, fitted = (_rows(mdp, step) for mdp in (pair.true, pair.fitted))
        ours = Split.of(fitted, mean := _mean_row(fitted))
        splits = Split.of(true, _mean_row(true)), ours, Split.of(fitted - true, mean)
        apart = float(ours.mass.max()) * _diameter(pair.fitted, step, mean)
        longest = float(true.norm(dim=-1).max())
        return cls(*splits, ROUNDING * longest, min(ROUNDING * apart, 2 * ours.distance))


def by_step(pair: Comparison) -> list[Spectra]:
    found = [Spectra.of(pair, step) for step in range(pair.horizon if pair.per_step else 1)]
    return found * (pair.horizon // len(found))


def cost(pair: Comparison) -> float:
    """The work of `by_step`: three Gram matrices a step, and their eigenvalues."""
    numbers, steps = pair.states**2 * pair.actions, pair.horizon if pair.per_step else 1
    work = 3 * steps * pair.states * (numbers + 2 * pair.states**2)
    return work if numbers <= MAX_NUMBERS else math.inf


def _rows(mdp: MDP, step: int) -> Tensor:
    """[S, A, S], zero at the pairs that are never used."""
    live = mdp.live.reshape(-1, mdp.states, mdp.actions).any(0)
    return mdp.kernel.at(step).to_dense().reshape(*live.shape, -1) * live.unsqueeze(-1)


def _mean_row(rows: Tensor) -> Tensor:
    """A distribution [S], even if all mass is lost."""
    total = rows.sum((0, 1)) + 1e-100
    return total / total.sum()


def _diameter(mdp: MDP, step: int, mean: Tensor) -> float:
    """In total variation, of a set that holds `mean` and each row's distribution."""
    if not isinstance(kernel := mdp.kernel.at(step), LowRankKernel):
        return 1.0
    basis = kernel.basis.reshape(-1, mdp.states)
    mass = basis.sum(-1, keepdim=True)
    corners = torch.cat([torch.where(mass > 0, basis / mass, mean), mean.unsqueeze(0)])
    return float(torch.cdist(corners, corners, p=1).max()) / 2
