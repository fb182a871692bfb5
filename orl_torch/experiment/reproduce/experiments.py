"""One function an experiment. Each gives its series at one setting, with one value a repeat."""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from orl_torch import envs, metrics, theory
from orl_torch.checks import check_count
from orl_torch.data import sample_pairs
from orl_torch.experiment.reproduce.instances import (
    anchor_theorem,
    at_worst_tau,
    each,
    episode_visits,
    generated,
    logged,
    near_ties,
    per_step,
    pooled,
    sample_visits,
    seeded,
    uniform,
    value_lost,
)
from orl_torch.experiment.reproduce.series import Point, Theorem, collect, record
from orl_torch.experiment.reproduce.sticky import sticky_random
from orl_torch.mdp import MDP
from orl_torch.models import AnchorModel, TabularModel, TransitionModel
from orl_torch.planning import constrained_plan, evaluate, plan


def _uniform_errors(
    true: MDP, fitted: MDP, eps_opt: float | None, budget: float
) -> dict[str, float]:
    radius = theory.local_radius(true.finite_horizon, true.states) if eps_opt is None else eps_opt
    everywhere = metrics.global_uniform_error(true, fitted, budget)
    nearby = metrics.local_uniform_error(true, fitted, radius, budget)
    return {
        "global": everywhere.lower,
        "global_ceiling": everywhere.upper,
        "local": nearby.lower,
        "local_ceiling": nearby.upper,
    }


def _uniform_theorems(true: MDP) -> dict[str, Theorem]:
    return {
        "global": partial(theory.global_lower_rate, true.finite_horizon, true.states),
        "local": partial(theory.local_rate, true.finite_horizon, states=true.states),
    }


def episodes(env: envs.Environment, episodes: int, budget: float, repeats: int, seed: int) -> Point:
    true, generator = env.mdp, seeded(seed)
    samples = episodes * true.finite_horizon / (true.states * true.actions)

    def errors(fitted: MDP) -> dict[str, float]:
        close = near_ties(true, 1, samples, generator)
        return _uniform_errors(true, fitted, None, budget) | {
            "pointwise": metrics.pointwise_error(true, fitted),
            "suboptimality": metrics.suboptimality(true, fitted),
            "suboptimality_near_ties": metrics.task_agnostic_gap(true, fitted, close),
        }

    found = collect(map(errors, each(pooled(true, logged(env, episodes, repeats, seed)))))
    theorems = _uniform_theorems(true)
    theorems["pointwise"] = theorems["local"]  # [S] D gives the optimal policy the same bound
    lost = partial(theory.suboptimality_rate, true.finite_horizon, states=true.states)
    theorems |= {"suboptimality": lost, "suboptimality_near_ties": lost}
    return record(found, episode_visits(env, episodes), theorems)


def states(
    states: int, horizon: int, samples: int, eps_opt: float, budget: float, repeats: int, seed: int
) -> Point:
    """`local` keeps to the papers' radius, which shrinks with S; `local_fixed` to `eps_opt`.

    Each repeat has an MDP of its own, since one draw at each S would add to the slope.
    """

    def errors(true: MDP, seed: int) -> dict[str, float]:
        (fitted,) = each(pooled(true, generated(true, samples, 1, seed)))
        return _uniform_errors(true, fitted, None, budget) | {
            "local_fixed": metrics.local_uniform_error(true, fitted, eps_opt, budget).lower,
            "pointwise": metrics.pointwise_error(true, fitted),
        }

    seeds = range(seed, seed + repeats)
    trues = [sticky_random(horizon, states, 2, own).mdp for own in seeds]
    found, true = collect(map(errors, trues, seeds)), trues[0]
    sticky = record(found, sample_visits(true, samples), _uniform_theorems(true))
    return sticky | _two_steps(states, samples, repeats, seed)


def _two_steps(states: int, samples: int, repeats: int, seed: int) -> Point:
    """The reduction of [S] C, whose global error is exactly the largest total variation."""
    true = theory.two_step_reduction(envs.random_mdp(2, states, 2).mdp)
    fits = each(pooled(true, generated(true, samples, repeats, seed)))
    found = {"global_two_steps": [float(metrics.total_variation(true, f).max()) for f in fits]}
    rate = partial(theory.global_lower_rate, true.finite_horizon, states)
    return record(found, sample_visits(true, samples), dict.fromkeys(found, rate))


def coverage(d_m: float, horizon: int, episodes: int, repeats: int, seed: int) -> Point:
    """`d_m` is that of [T] G.2: per step, and over the rewarded pairs."""

    def lost(tau: float, seed: int) -> list[float]:
        env = envs.hard_coverage(horizon, d_m, tau=tau)
        return value_lost(env.mdp, per_step(env.mdp, logged(env, episodes, repeats, seed))).tolist()

    visits = check_count("episodes", episodes) * d_m
    rate = partial(theory.suboptimality_rate, horizon, per_step=True)
    worst = at_worst_tau(lost, visits, seed)
    return record({"suboptimality": worst}, visits, {"suboptimality": rate})


def eps_opt(
    env: envs.Environment, eps_opt: float, samples: int, budget: float, repeats: int, seed: int
) -> Point:
    fits = each(pooled(env.mdp, generated(env.mdp, samples, repeats, seed)))
    found = collect(_uniform_errors(env.mdp, fitted, eps_opt, budget) for fitted in fits)
    return record(found, sample_visits(env.mdp, samples), {})


def tasks(env: envs.Environment, tasks: int, samples: int, repeats: int, seed: int) -> Point:
    true, generator = env.mdp, seeded(seed)

    def gaps(fitted: MDP) -> dict[str, float]:
        rewards = {
            "near_ties": near_ties(true, tasks, samples, generator),
            "uniform": uniform(generator, tasks, 1, true.states, true.actions),
        }
        return {name: metrics.task_agnostic_gap(true, fitted, r) for name, r in rewards.items()}

    found = collect(map(gaps, each(pooled(true, generated(true, samples, repeats, seed)))))
    rate = partial(theory.task_agnostic_rate, true.finite_horizon, tasks, states=true.states)
    return record(found, sample_visits(true, samples), dict.fromkeys(found, rate))


def reward_free(
    episodes: int, states: int, actions: int, horizon: int, budget: float, repeats: int, seed: int
) -> Point:
    """`episodes` is counted for each state, so that n * d_m changes little as states are added."""
    env = envs.random_mdp(horizon, states, actions)
    sampled = uniform(seeded(seed), 1000, 1, states, actions)

    def gaps(fitted: MDP) -> dict[str, float]:
        lower, upper, _ = metrics.reward_free_gap(env.mdp, fitted, budget)
        best_of_sampled = metrics.task_agnostic_gap(env.mdp, fitted, sampled)
        return {"witness": lower, "ceiling": upper, "sampled": best_of_sampled}

    found = collect(map(gaps, each(pooled(env.mdp, logged(env, episodes * states, repeats, seed)))))
    rate = partial(theory.reward_free_rate, horizon, states)
    return record(found, episode_visits(env, episodes * states), {"witness": rate})


def anchors(
    samples: int, states: int, anchors: int, horizon: int, repeats: int, seed: int
) -> Point:
    """The tabular model spreads the same number of draws over all pairs."""
    env, generator = envs.anchor_mdp(horizon, states, anchors=anchors), seeded(seed)
    pairs = torch.cartesian_prod(torch.arange(states), torch.arange(env.mdp.actions))
    samples = check_count("samples", samples)
    tasks = [near_ties(env.mdp, 1, samples, generator)[0, 0] for _ in range(repeats)]

    def errors(name: str, model: TransitionModel, true: MDP) -> dict[str, float]:
        fitted = model.mdp(horizon, true.rewards)
        policy = plan(fitted).policy
        return {
            name: float((plan(true).q - evaluate(true, policy).q)[0].max()),
            f"{name}_evaluation": metrics.pointwise_error(true, fitted, policy),
        }

    def series(name: str, model: Callable[[], TransitionModel], pairs: Any, draws: int) -> Point:
        trues = enumerate(map(env.mdp.with_rewards, tasks), seed * repeats)
        found = collect(
            errors(name, model().fit(sample_pairs(true, pairs, draws, own)), true)
            for own, true in trues
        )
        return record(found, sample_visits(env.mdp, draws), {"anchor": anchor_theorem(env.mdp)})

    mixed = partial(AnchorModel, env.weights, states)
    table = partial(TabularModel, states, env.mdp.actions)
    share = max(1, samples * anchors // len(pairs))
    return series("anchor", mixed, env.anchors, samples) | series("tabular", table, pairs, share)


def simulation(
    horizon: int, episodes: int, target: list[list[float]], repeats: int, seed: int
) -> Point:
    env = envs.two_state(horizon)
    true, fitted = env.mdp, per_step(env.mdp, logged(env, episodes, repeats, seed))
    optimum, lost = plan(true).value, value_lost(true, fitted)
    errors = {
        "fixed_policy": evaluate(fitted, target).value - evaluate(true, target).value,
        "suboptimality": lost,
        "empirical_optimum": plan(fitted).value - optimum,
        "relative_suboptimality": lost / optimum,
    }
    theorems: dict[str, Theorem] = {
        "fixed_policy": partial(theory.pointwise_rate, horizon, true.states, true.actions),
        "suboptimality": partial(theory.suboptimality_rate, horizon, per_step=True),
        "empirical_optimum": partial(theory.local_rate, horizon, per_step=True),
    }
    found = {name: error.abs().tolist() for name, error in errors.items()}
    return record(found, episode_visits(env, episodes, per_step=True), theorems)


def simulation_draws(horizon: int, episodes: int, logs: int, repeats: int, seed: int) -> Point:
    """The suboptimality of `simulation`, with a new draw of the MDP for each repeat.

    A repeat's values are the RMSE and the mean of v* - v over `logs` logs. One draw's slope turns
    on where its few near ties happen to lie.
    """
    errors = []
    visits = []
    for own in range(seed, seed + repeats):
        env = envs.two_state(horizon, own)
        lost = value_lost(env.mdp, per_step(env.mdp, logged(env, episodes, logs, own))).abs()
        errors.append({"rmse": float(lost.square().mean().sqrt()), "mean": float(lost.mean())})
        visits.append(episode_visits(env, episodes, per_step=True))
    rate = partial(theory.suboptimality_rate, horizon, per_step=True)
    return record(collect(errors), fmean(visits), {"rmse": rate, "mean": rate})


def splitting(
    folds: int, horizon: int, episodes: int, target: list[list[float]], repeats: int, seed: int
) -> Point:
    """Random folds of a log are independent logs, so their counts are drawn apart."""
    env = envs.two_state(horizon)
    counts = logged(env, episodes // folds, repeats * folds, seed)
    split = evaluate(per_step(env.mdp, counts), target).value.view(repeats, folds).mean(1)
    whole = evaluate(per_step(env.mdp, counts.unflatten(0, (repeats, folds)).sum(1)), target).value
    truth = evaluate(env.mdp, target).value
    found = {"opema": (whole - truth).abs().tolist(), "tmis": (split - truth).abs().tolist()}
    return record(found, episode_visits(env, episodes // folds * folds, per_step=True), {})


def constrained(
    env: envs.Environment, episodes: int, repeats: int, seed: int, utility: Tensor | None = None
) -> Point:
    """The threshold lies halfway between the free optimum's utility and the most there is.

    `utility` is [S, A], and by default a fixed uniform draw.
    """
    true = env.mdp
    if utility is None:
        utility = uniform(torch.Generator().manual_seed(0), true.states, true.actions)
    free = constrained_plan(true, utility, 0).utility
    threshold = (free + float(plan(true.with_rewards(utility)).value)) / 2
    fits = each(pooled(true, logged(env, episodes, repeats, seed)))
    gaps = (metrics.constrained_gap(true, fitted, utility, threshold) for fitted in fits)
    found = collect({"suboptimality": max(0, lost), "violation": missed} for lost, missed in gaps)
    rate = partial(theory.local_rate, true.finite_horizon)  # [S] E.1 states the first term alone
    return record(found, episode_visits(env, episodes), dict.fromkeys(found, rate))
