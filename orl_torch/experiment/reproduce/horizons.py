"""The dependence on H. Beside each sticky MDP is a random one, whose series end in `_random`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from orl_torch import envs, metrics, theory
from orl_torch.experiment.reproduce.experiments import constrained
from orl_torch.experiment.reproduce.instances import (
    anchor_theorem,
    anchored,
    at_worst_tau,
    each,
    episode_visits,
    logged,
    parted,
    per_step,
    pooled,
    sample_visits,
    seeded,
    ties,
    value_lost,
)
from orl_torch.experiment.reproduce.series import Point, collect, record, record_ends
from orl_torch.experiment.reproduce.sticky import BAD, sticky_anchors, sticky_bandits
from orl_torch.mdp import MDP
from orl_torch.planning import evaluate, plan


def suboptimality(
    horizon: int, episodes: int, bandits: int, actions: int, repeats: int, seed: int
) -> Point:
    bandit = partial(sticky_bandits, horizon, bandits, actions)

    def lost(estimate: Callable[[MDP, Tensor], MDP], tau: float, seed: int) -> list[float]:
        env = bandit(tau)
        counts = logged(env, episodes, repeats, seed)
        return value_lost(env.mdp, estimate(env.mdp, counts)).tolist()

    def series(estimate: Callable[[MDP, Tensor], MDP]) -> Point:
        name, steps, env = estimate.__name__, estimate is per_step, bandit()
        visits = episode_visits(env, episodes, steps)  # the thinnest pair's does not move with tau
        rate = partial(theory.suboptimality_rate, horizon, per_step=steps, states=env.mdp.states)
        worst = at_worst_tau(partial(lost, estimate), visits, seed)
        return record({name: worst}, visits, {name: rate})

    return series(per_step) | series(pooled)


def local_error(
    horizon: int,
    episodes: int,
    bandits: int,
    actions: int,
    tau: float,
    budget: float,
    repeats: int,
    seed: int,
) -> Point:
    """A fixed edge `tau` makes wrong arms costly, so that the local class is not all policies."""
    hard = sticky_bandits(horizon, bandits, actions, tau)
    radius = theory.local_radius(horizon, hard.mdp.states)
    rate = partial(theory.local_rate, horizon, states=hard.mdp.states)

    def series(env: envs.Environment) -> Point:
        fits = each(pooled(env.mdp, logged(env, episodes, repeats, seed)))
        found = (metrics.local_uniform_error(env.mdp, fit, radius, budget) for fit in fits)
        return record_ends("local", found, episode_visits(env, episodes), rate)

    return _beside(series(hard), series(_random_like(hard)))


def task_gap(
    horizon: int, episodes: int, bandits: int, actions: int, tasks: int, repeats: int, seed: int
) -> Point:
    hard = sticky_bandits(horizon, bandits, actions)
    easy = _random_like(hard)
    shaped = ties(easy.mdp, tasks, seeded(0))
    rate = partial(theory.task_agnostic_rate, horizon, tasks, states=hard.mdp.states)

    def series(env: envs.Environment, tied: Tensor) -> Point:
        def gaps(tau: float, seed: int) -> list[float]:
            generator, fits = seeded(seed), pooled(env.mdp, logged(env, episodes, repeats, seed))
            gap = partial(metrics.task_agnostic_gap, env.mdp)
            return [gap(fitted, parted(tied, tau, generator)) for fitted in each(fits)]

        visits = episode_visits(env, episodes)
        return record({"gap": at_worst_tau(gaps, visits, seed)}, visits, {"gap": rate})

    return _beside(series(hard, hard.mdp.rewards.expand_as(shaped)), series(easy, shaped))


def reward_free_gap(
    horizon: int, episodes: int, bandits: int, actions: int, budget: float, repeats: int, seed: int
) -> Point:
    hard = sticky_bandits(horizon, bandits, actions)
    rate = partial(theory.reward_free_rate, horizon, hard.mdp.states)

    def series(env: envs.Environment) -> Point:
        fits = each(pooled(env.mdp, logged(env, episodes, repeats, seed)))
        gap = partial(metrics.reward_free_gap, env.mdp, budget=budget)
        found = (gap(fitted, guesses=_misleading(env.mdp, fitted)) for fitted in fits)
        ends = collect({"witness": lower, "ceiling": upper} for lower, upper, _ in found)
        return record(ends, episode_visits(env, episodes), {"witness": rate})

    return _beside(series(hard), series(_random_like(hard)))


def anchor_gap(
    horizon: int, samples: int, states: int, anchors: int, repeats: int, seed: int
) -> Point:
    hard = sticky_anchors(horizon, states, anchors).mdp
    easy = envs.anchor_mdp(horizon, states, anchors=anchors).mdp

    def series(true: MDP, tied: Tensor) -> Point:
        def gaps(tau: float, seed: int) -> list[float]:
            rewards = parted(tied.expand(repeats, 1, -1, -1), tau, seeded(seed))
            task, fitted = true.with_rewards(rewards), anchored(true, samples, repeats, seed)
            lost = plan(task).q - evaluate(task, plan(fitted.with_rewards(rewards)).policy).q
            return lost[:, 0].amax((-2, -1)).tolist()

        visits, rate = sample_visits(true, samples), anchor_theorem(true)
        return record({"anchor": at_worst_tau(gaps, visits, seed)}, visits, {"anchor": rate})

    return _beside(series(hard, hard.rewards), series(easy, ties(easy, 1, seeded(0))))


def constrained_gap(
    horizon: int, episodes: int, bandits: int, actions: int, tau: float, repeats: int, seed: int
) -> Point:
    """The sticky MDP's utility is the time spent in BAD, so the constraint opposes the reward."""
    hard = sticky_bandits(horizon, bandits, actions, tau)
    utility = torch.zeros(hard.mdp.states, actions, dtype=torch.float64)
    utility[BAD] = 1
    return _beside(
        constrained(hard, episodes, repeats, seed, utility),
        constrained(_random_like(hard), episodes, repeats, seed),
    )


def _misleading(true: MDP, fitted: MDP) -> Tensor:
    """Rewards [shares, 1, S, A] that take back a share of the fitted model's error at each pair.

    Where actions tied, the one that the model flatters is then still chosen, and is truly worst.
    The search for a witness shapes rewards by a potential, which gains nothing where states absorb.
    """
    values = plan(true).v[1]
    flattery = fitted.kernel.expect(values) - true.kernel.expect(values)
    shares = torch.linspace(0.05, 0.95, 19).view(-1, 1, 1, 1)
    rewards = true.rewards + shares * (flattery.amax(-1, keepdim=True) - flattery)
    return rewards / rewards.amax().clamp(min=1)


def _random_like(env: envs.Environment) -> envs.Environment:
    return envs.random_mdp(env.mdp.finite_horizon, env.mdp.states, env.mdp.actions)


def _beside(hard: Point, easy: Point) -> Point:
    return hard | {f"{name}_random": series for name, series in easy.items()}
