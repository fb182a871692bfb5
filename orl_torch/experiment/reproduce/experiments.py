"""One function an experiment. Each gives its series at one setting, with one value a repeat."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from orl_torch import envs, metrics, theory
from orl_torch.data import sample_pairs
from orl_torch.experiment.reproduce.instances import (
    Series,
    at_worst_tau,
    collect,
    each,
    generated,
    logged,
    near_ties,
    per_step,
    pooled,
    uniform,
    value_lost,
)
from orl_torch.mdp import MDP
from orl_torch.models import AnchorModel, TabularModel
from orl_torch.planning import constrained_plan, evaluate, plan


def _uniform_errors(
    true: MDP, fitted: MDP, eps_opt: float | None, budget: float
) -> dict[str, float]:
    radius = theory.local_radius(true.horizon, true.states) if eps_opt is None else eps_opt
    everywhere = metrics.global_uniform_error(true, fitted, budget)
    nearby = metrics.local_uniform_error(true, fitted, radius, budget)
    return {
        "global": everywhere.lower,
        "global_ceiling": everywhere.upper,
        "local": nearby.lower,
        "local_ceiling": nearby.upper,
    }


def episodes(
    env: envs.Environment, episodes: int, budget: float, repeats: int, seed: int
) -> Series:
    true, generator = env.mdp, torch.Generator().manual_seed(seed + 1)
    samples = episodes * true.horizon / (true.states * true.actions)

    def errors(fitted: MDP) -> dict[str, float]:
        close = near_ties(true, 1, samples, generator)
        return _uniform_errors(true, fitted, None, budget) | {
            "pointwise": metrics.pointwise_error(true, fitted),
            "suboptimality": metrics.suboptimality(true, fitted),
            "suboptimality_near_ties": metrics.task_agnostic_gap(true, fitted, close),
        }

    return collect(map(errors, each(pooled(true, logged(env, episodes, repeats, seed)))))


def horizon(
    horizon: int, episodes: int, bandits: int, actions: int, repeats: int, seed: int
) -> Series:
    def lost(estimate: Callable[[MDP, Tensor], MDP], tau: float, seed: int) -> Tensor:
        env = envs.hard_stationary(horizon, bandits, actions, tau)
        return value_lost(env.mdp, estimate(env.mdp, logged(env, episodes, repeats, seed)))

    return {fit.__name__: at_worst_tau(partial(lost, fit), seed) for fit in (per_step, pooled)}


def states(states: int, samples: int, budget: float, repeats: int, seed: int) -> Series:
    true = theory.two_step_reduction(envs.random_mdp(2, states, 2).mdp)
    fits = each(pooled(true, generated(true, samples, repeats, seed)))
    return collect(_uniform_errors(true, fitted, None, budget) for fitted in fits)


def coverage(d_m: float, horizon: int, episodes: int, repeats: int, seed: int) -> Series:
    def lost(tau: float, seed: int) -> Tensor:
        env = envs.hard_coverage(horizon, d_m, tau=tau)
        return value_lost(env.mdp, per_step(env.mdp, logged(env, episodes, repeats, seed)))

    return {"suboptimality": at_worst_tau(lost, seed)}


def eps_opt(
    env: envs.Environment, eps_opt: float, samples: int, budget: float, repeats: int, seed: int
) -> Series:
    fits = each(pooled(env.mdp, generated(env.mdp, samples, repeats, seed)))
    return collect(_uniform_errors(env.mdp, fitted, eps_opt, budget) for fitted in fits)


def tasks(env: envs.Environment, tasks: int, samples: int, repeats: int, seed: int) -> Series:
    true, generator = env.mdp, torch.Generator().manual_seed(seed + 1)

    def gaps(fitted: MDP) -> dict[str, float]:
        rewards = {
            "near_ties": near_ties(true, tasks, samples, generator),
            "uniform": uniform(generator, tasks, 1, true.states, true.actions),
        }
        return {name: metrics.task_agnostic_gap(true, fitted, r) for name, r in rewards.items()}

    return collect(map(gaps, each(pooled(true, generated(true, samples, repeats, seed)))))


def reward_free(
    episodes: int, states: int, actions: int, horizon: int, budget: float, repeats: int, seed: int
) -> Series:
    """`episodes` is counted for each state, so that n * d_m stays the same as states are added."""
    env = envs.random_mdp(horizon, states, actions)
    sampled = uniform(torch.Generator().manual_seed(seed + 1), 1000, 1, states, actions)

    def gaps(fitted: MDP) -> dict[str, float]:
        lower, upper, _ = metrics.reward_free_gap(env.mdp, fitted, budget)
        best_of_sampled = metrics.task_agnostic_gap(env.mdp, fitted, sampled)
        return {"witness": lower, "ceiling": upper, "sampled": best_of_sampled}

    return collect(map(gaps, each(pooled(env.mdp, logged(env, episodes * states, repeats, seed)))))


def anchors(
    samples: int, states: int, anchors: int, horizon: int, repeats: int, seed: int
) -> Series:
    """The tabular model spreads the same number of draws over all pairs."""
    env = envs.anchor_mdp(horizon, states, anchors=anchors)
    generator = torch.Generator().manual_seed(seed + 1)
    pairs = torch.cartesian_prod(torch.arange(states), torch.arange(env.mdp.actions))

    def errors(seed: int) -> dict[str, float]:
        true = env.mdp.with_rewards(near_ties(env.mdp, 1, samples, generator)[0, 0])
        at_anchors = sample_pairs(true, env.anchors, samples, seed)
        everywhere = sample_pairs(true, pairs, max(1, len(at_anchors) // len(pairs)), seed)
        found = {}
        for name, model in (
            ("anchor", AnchorModel(env.weights, states).fit(at_anchors)),
            ("tabular", TabularModel(states, true.actions).fit(everywhere)),
        ):
            fitted = model.mdp(horizon, true.rewards)
            policy = plan(fitted).policy
            found[name] = float((plan(true).q - evaluate(true, policy).q)[0].max())
            found[f"{name}_evaluation"] = metrics.pointwise_error(true, fitted, policy)
        return found

    return collect(errors(seed * repeats + repeat) for repeat in range(repeats))


def simulation(
    horizon: int, episodes: int, target: list[list[float]], repeats: int, seed: int
) -> Series:
    env = envs.two_state(horizon)
    true, fitted = env.mdp, per_step(env.mdp, logged(env, episodes, repeats, seed))
    optimum, lost = plan(true).value, value_lost(true, fitted)
    errors = {
        "fixed_policy": evaluate(fitted, target).value - evaluate(true, target).value,
        "suboptimality": lost,
        "empirical_optimum": plan(fitted).value - optimum,
        "relative_suboptimality": lost / optimum,
    }
    return {name: error.abs().tolist() for name, error in errors.items()}


def splitting(
    folds: int, horizon: int, episodes: int, target: list[list[float]], repeats: int, seed: int
) -> Series:
    """Random folds of a log are independent logs, so their counts are drawn apart."""
    env = envs.two_state(horizon)
    counts = logged(env, episodes // folds, repeats * folds, seed)
    split = evaluate(per_step(env.mdp, counts), target).value.view(repeats, folds).mean(1)
    whole = evaluate(per_step(env.mdp, counts.unflatten(0, (repeats, folds)).sum(1)), target).value
    truth = evaluate(env.mdp, target).value
    return {"opema": (whole - truth).abs().tolist(), "tmis": (split - truth).abs().tolist()}


def constrained(env: envs.Environment, episodes: int, repeats: int, seed: int) -> Series:
    """The threshold lies halfway between the free optimum's utility and the most there is."""
    true = env.mdp
    utility = uniform(torch.Generator().manual_seed(0), true.states, true.actions)
    free = constrained_plan(true, utility, 0).utility
    threshold = (free + float(plan(true.with_rewards(utility)).value)) / 2
    fits = each(pooled(true, logged(env, episodes, repeats, seed)))
    gaps = (metrics.constrained_gap(true, fitted, utility, threshold) for fitted in fits)
    return collect({"suboptimality": max(0, lost), "violation": missed} for lost, missed in gaps)
