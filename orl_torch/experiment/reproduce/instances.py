"""Fitted MDPs for the experiments. Each has a leading axis of independent repeats."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from orl_torch.data import sample_counts
from orl_torch.data.count_sampling import multinomial
from orl_torch.envs import Environment, logging_policy
from orl_torch.kernels import DenseKernel
from orl_torch.mdp import MDP
from orl_torch.planning import evaluate, plan

Series = dict[str, list[float]]
"""One value a repeat, under each series' name."""


def pooled(true: MDP, counts: Tensor) -> MDP:
    """The estimate of [S] from `counts` [R, T, S, A, S+1]: 1/S where unvisited, known rewards."""
    counts = counts.sum(1, keepdim=True)
    rows = (counts[..., :-1] / counts.sum(-1, keepdim=True)).nan_to_num(1 / true.states)
    return MDP(DenseKernel(rows), true.rewards, true.horizon, true.initial, per_step=True)


def per_step(true: MDP, counts: Tensor) -> MDP:
    """OPEMA from `counts` [R, H, S, A, S+1], for an MDP whose rewards have no noise."""
    visits = counts.sum(-1)
    rows, starts = counts[..., :-1] / visits.clamp(min=1).unsqueeze(-1), visits[:, 0].sum(-1)
    initial = starts / starts.sum(-1, keepdim=True)
    return MDP(DenseKernel(rows), true.rewards * (visits > 0), true.horizon, initial)


def logged(env: Environment, episodes: int, repeats: int, seed: int) -> Tensor:
    return sample_counts(env.mdp, logging_policy(env), episodes, repeats, seed)


def generated(true: MDP, samples: int, repeats: int, seed: int) -> Tensor:
    """Counts [R, 1, S, A, S+1] of `samples` draws from every pair."""
    totals = torch.full((repeats, 1, true.states, true.actions), samples)
    counts = multinomial(totals, true.kernel.to_dense(), torch.Generator().manual_seed(seed))
    return torch.nn.functional.pad(counts, (0, 1))


def each(fitted: MDP) -> Iterator[MDP]:
    """The repeats of a `pooled` MDP, one by one."""
    for rows in fitted.kernel.to_dense():
        yield MDP(DenseKernel(rows[0]), fitted.rewards, fitted.horizon, fitted.initial)


def collect(points: Iterable[dict[str, float]]) -> Series:
    rows = list(points)
    return {name: [row[name] for row in rows] for name in rows[0]}


def value_lost(true: MDP, fitted: MDP) -> Tensor:
    """v* - v of each repeat's plan [R], from the start distribution."""
    return plan(true).value - evaluate(true, plan(fitted).policy).value


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64)


def near_ties(true: MDP, tasks: int, samples: float, generator: torch.Generator) -> Tensor:
    """Rewards [tasks, 1, S, A] under which actions truly differ by about 1/sqrt(`samples`).

    Shaping by the true kernel ties them, and noise parts them. With fixed gaps between actions,
    a plan soon makes no mistake at all, and no rate can show.
    """
    potential = uniform(generator, tasks, 1, true.states).round()
    tied = (1 + potential.unsqueeze(-1) - true.kernel.expect(potential)) / 2
    return tied.lerp(uniform(generator, *tied.shape), min(1, samples**-0.5))


def at_worst_tau(lost: Callable[[float, int], Tensor], seed: int) -> list[float]:
    """`lost(tau, seed)` at the edge that loses most, chosen on other draws than those reported."""
    taus = np.geomspace(0.002, 0.4, 16).tolist()
    worst = max(taus, key=lambda tau: float(lost(tau, seed + 1).mean()))
    return lost(worst, seed).tolist()
