"""The experiments' data, fitted MDPs and rewards. A leading axis holds independent repeats."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import check_count
from orl_torch.data import sample_counts
from orl_torch.data.count_sampling import multinomial
from orl_torch.envs import Environment, logging_policy
from orl_torch.experiment.reproduce.series import Theorem
from orl_torch.kernels import DenseKernel, LowRankKernel
from orl_torch.mdp import MDP
from orl_torch.planning import evaluate, plan
from orl_torch.theory import anchor_rate, minimal_occupancy


def pooled(true: MDP, counts: Tensor) -> MDP:
    """The estimate of [S] from `counts` [R, T, S, A, S+1]: 1/S where unvisited, known rewards."""
    counts = counts.sum(1, keepdim=True)
    rows = (counts[..., :-1] / counts.sum(-1, keepdim=True)).nan_to_num(1 / true.states)
    return MDP(DenseKernel(rows), true.rewards, true.finite_horizon, true.initial, per_step=True)


def per_step(true: MDP, counts: Tensor) -> MDP:
    """OPEMA from `counts` [R, H, S, A, S+1], for an MDP whose rewards have no noise."""
    visits = counts.sum(-1)
    rows, starts = counts[..., :-1] / visits.clamp(min=1).unsqueeze(-1), visits[:, 0].sum(-1)
    initial = starts / starts.sum(-1, keepdim=True)
    return MDP(DenseKernel(rows), true.rewards * (visits > 0), true.finite_horizon, initial)


def anchored(true: MDP, samples: int, repeats: int, seed: int) -> MDP:
    """The estimate of [S] H.1 for a low-rank `true`, from `samples` draws at each anchor."""
    weights, rows = true.kernel.tensors
    totals = torch.full((repeats, 1, len(rows)), samples)
    counts = multinomial(totals, rows, torch.Generator().manual_seed(seed))
    kernel = LowRankKernel(weights, counts / samples)
    return MDP(kernel, true.rewards, true.finite_horizon, true.initial, per_step=True)


def logged(env: Environment, episodes: int, repeats: int, seed: int) -> Tensor:
    return sample_counts(env.mdp, logging_policy(env), episodes, repeats, seed)


def generated(true: MDP, samples: int, repeats: int, seed: int) -> Tensor:
    """Counts [R, 1, S, A, S+1] of `samples` draws from every pair."""
    totals = torch.full((repeats, 1, true.states, true.actions), samples)
    counts = multinomial(totals, true.kernel.to_dense(), torch.Generator().manual_seed(seed))
    return torch.nn.functional.pad(counts, (0, 1))


def episode_visits(env: Environment, episodes: int, per_step: bool = False) -> float:
    """n * d_m of `logged` counts: averaged over steps as in [S], or `per_step` as in [T]."""
    d_m = minimal_occupancy(env.mdp, logging_policy(env), per_step)
    return check_count("episodes", episodes) * d_m


class Logs(NamedTuple):
    """`repeats` independent logs of `episodes` each, to be fitted `per_step` or pooled."""

    episodes: int
    repeats: int
    seed: int
    per_step: bool

    def fit(self, env: Environment) -> MDP:
        """The estimates of `env.mdp`, one a repeat."""
        estimate = per_step if self.per_step else pooled
        return estimate(env.mdp, logged(env, self.episodes, self.repeats, self.seed))

    def visits(self, env: Environment) -> float:
        """n * d_m, in the sense of the estimate's theorems."""
        return episode_visits(env, self.episodes, self.per_step)


def sample_visits(true: MDP, samples: int) -> float:
    """The n * d_m that is worth `samples` draws of a row, as pooling gives it n H d_m of them."""
    return check_count("samples", samples) / true.finite_horizon


def anchor_theorem(true: MDP) -> Theorem:
    """[S] Theorem 6.2, which counts samples, as a function of their `sample_visits`."""
    return lambda visits: anchor_rate(
        true.finite_horizon, true.states, visits * true.finite_horizon
    )


def each(fitted: MDP) -> Iterator[MDP]:
    """The repeats of a `pooled` or a `per_step` MDP, one by one."""
    horizon = fitted.finite_horizon
    for repeat, rows in enumerate(fitted.kernel.to_dense()):
        if fitted.kernel.steps == 1:
            yield MDP(DenseKernel(rows[0]), fitted.rewards, horizon, fitted.initial)
        else:
            rewards = fitted.rewards[repeat]
            yield MDP(DenseKernel(rows), rewards, horizon, fitted.initial[repeat], per_step=True)


def value_lost(true: MDP, fitted: MDP) -> Tensor:
    """v* - v of each repeat's plan [R], from the start distribution."""
    return plan(true).value - evaluate(true, plan(fitted).policy).value


def seeded(seed: int) -> torch.Generator:
    """For rewards: its draws are not those of the data with this `seed`."""
    return torch.Generator().manual_seed(seed + 1)


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=generator, dtype=torch.float64)


def ties(true: MDP, tasks: int, generator: torch.Generator) -> Tensor:
    """Rewards [tasks, 1, S, A], shaped by the true kernel so that actions tie."""
    potential = uniform(generator, check_count("tasks", tasks), 1, true.states).round()
    return (1 + potential.unsqueeze(-1) - true.kernel.expect(potential)) / 2


def parted(tied: Tensor, tau: float, generator: torch.Generator) -> Tensor:
    """`tied` rewards with a share `tau` of noise, by which their actions then differ."""
    return tied.lerp(uniform(generator, *tied.shape), min(1, tau))


def near_ties(true: MDP, tasks: int, samples: float, generator: torch.Generator) -> Tensor:
    """Rewards [tasks, 1, S, A] under which actions truly differ by about 1/sqrt(`samples`).

    With fixed gaps between actions, a plan soon makes no mistake at all, and no rate can show.
    """
    return parted(ties(true, tasks, generator), samples**-0.5, generator)


def at_worst_tau(
    lost: Callable[[float, int], list[float]], visits: float, seed: int
) -> list[float]:
    """`lost(tau, seed)` at the edge that loses most, chosen on other draws than those reported.

    A small edge costs little and a large one is seen, so the worst scales as 1/sqrt(`visits`).
    """
    taus = np.unique((np.geomspace(1 / 128, 16, 23) / np.sqrt(visits)).clip(max=0.5)).tolist()
    # The next seed is taken: it draws the reported rewards.
    worst = max(taus, key=lambda tau: sum(lost(tau, seed + 2)))
    return lost(worst, seed)
