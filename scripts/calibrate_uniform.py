"""Check `uniform_radius`, `compare` and `design` against known MDPs. Prints Markdown tables."""

import argparse
import math
import time
import warnings
from itertools import permutations, product
from statistics import mean, median, stdev

import numpy as np
import torch

import orl_torch as orl
from orl_torch import envs
from orl_torch.metrics.budget import DEFAULT_BUDGET, Budget
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.policy_search import PolicySearch

from calibrate import header, logs, row, worth
from worlds import WORLDS

RADII = {  # the MDP from a seed, its episodes, and whether the rewards are known
    "Tiny: S = 3, H = 3": (lambda seed: envs.random_mdp(3, 3, 2, seed=seed), 200, True),
    "Dense: S = 7, H = 7": (lambda seed: envs.random_mdp(7, 7, 3, seed=seed), 500, False),
    "Thin: S = 12, H = 6": (lambda seed: envs.random_mdp(6, 12, 3, seed=seed), 30, False),
    "Sparse: S = 10, H = 8": (lambda seed: envs.random_mdp(8, 10, 3, 2, seed=seed), 500, True),
    "Per step: S = 5, H = 5": (
        lambda x: envs.random_mdp(5, 5, 2, per_step=True, seed=x),
        1000,
        True,
    ),
    "Gridworld: S = 9, H = 10": (lambda _: envs.gridworld(10, 3, 3), 1000, False),
    "Thin gridworld": (lambda _: envs.gridworld(10, 3, 3), 40, False),
    "Dense: S = 20, H = 20": (lambda seed: envs.random_mdp(seed=seed), 2000, True),
}
DESIGNS = {
    "Combination lock": lambda seed: envs.combination_lock(seed=seed),
    "Dirichlet rows, S = 10": lambda seed: envs.random_mdp(10, 10, 3, seed=seed),
    "Three successors, S = 20": lambda seed: envs.random_mdp(successors=3, seed=seed),
    "Gridworld": lambda _: envs.gridworld(),
}


def fitted(true, log, rewards):
    model = orl.TabularModel(true.states, true.actions, per_step=true.kernel.steps > 1)
    return model.fit(log).mdp(true.horizon, rewards)


def radius(count, seed):
    header("MDP", "Episodes", "Fewest rows", "Declined", "Covered", "Radius over error", "Seconds")
    for name, (make, episodes, known) in RADII.items():
        env, found, began = make(seed), [], time.perf_counter()
        true, rewards = env.mdp, env.mdp.rewards if known else None
        for log in logs(true, envs.logging_policy(env), episodes, count):
            error = orl.global_uniform_error(true, fitted(true, log, rewards)).lower
            found.append(
                (orl.uniform_radius(log, true.horizon, rewards, true.kernel.steps > 1), error)
            )
        given = [(ours, error) for ours, error in found if math.isfinite(ours)]
        visits = orl.occupancy(true, envs.logging_policy(env)) * episodes
        visits = visits if true.kernel.steps > 1 else visits.sum(0)
        row(
            name,
            f"{episodes:,}",
            f"{visits[true.live.expand_as(visits)].min():.0f}",
            f"{len(found) - len(given)}",
            f"{mean(ours >= error for ours, error in given):.1%}",
            f"{median(x for x, _ in given) / median(x for _, x in given):.2f}",
            f"{(time.perf_counter() - began) / count:.1f}",
        )


def supported_error(true, log, min_rows):
    """The witness among the policies that keep to supported pairs, from such a first pair."""
    model = orl.TabularModel(true.states, true.actions).fit(log)
    visits = model.visit_counts()
    table = model.mdp(true.horizon, allowed=orl.supported_pairs(visits, min_rows))
    pair = Comparison(true, table, visits >= min_rows)
    return float(pair.error(PolicySearch(pair).run(Budget(DEFAULT_BUDGET))))


def sepsis(count, seed):
    header("Episodes", "`min_rows`", "Covered", "Radius", "Error")
    env = envs.icu_sepsis()
    for episodes, least in product((10_000, 100_000), (30, 100)):
        found = [
            (
                orl.uniform_radius(log, 50, min_rows=least, seed=seed),
                supported_error(env.mdp, log, least),
            )
            for log in logs(env.mdp, env.behavior, episodes, count)
        ]
        covered = f"{sum(ours >= error for ours, error in found)} of {count}"
        medians = (f"{median(x):.2f}" for x in zip(*found, strict=True))
        row(f"{episodes:,}", f"{least}", covered, *medians)


def candidates(world, rng):
    """Random policies, and mixes of the first that lie close together."""
    policies = [world.target(rng) for _ in range(6)]
    return policies + [policies[0].lerp(policies[1], share) for share in (0.05, 0.1, 0.3, 0.5)]


def compare(count, seed):
    header("World", "All hold", "Pairs told apart", "Paired width over unpaired")
    for make in WORLDS:
        rng = np.random.default_rng(seed)
        world, held, apart, widths = make(rng), [], [], []
        for _ in range(count):
            policies = dict(enumerate(candidates(world, rng)))
            found = orl.compare(world.draw(rng), policies, world.horizon)
            truth = {name: world.worth(policy) for name, policy in policies.items()}
            pairs = [
                (found.differences[a, b], truth[a] - truth[b]) for a, b in permutations(truth, 2)
            ]
            values = [(found.values[name], truth[name]) for name in truth]
            held.append(all(x.lower <= true <= x.upper for x, true in pairs + values))
            apart.append(2 * mean(x.lower > 0 for x, _ in pairs))
            gap, (one, other) = found.differences[0, 7], (found.values[x] for x in (0, 7))
            widths.append(
                (gap.upper - gap.lower) / (one.upper - one.lower + other.upper - other.lower)
            )
        row(make.__name__, f"{mean(held):.1%}", f"{mean(apart):.0%}", f"{median(widths):.2f}")


def design(count, seed):
    header("MDP", "Error", "Uniform", "Designed", "Difference")
    for name, make in DESIGNS.items():
        found = {"Task-agnostic gap": [], "Global error": []}
        for own in range(seed, seed + count):
            true = (env := make(own)).mdp
            tasks = np.random.default_rng(own).random((32, 1, true.states, true.actions))
            uniform = orl.sample(true, envs.logging_policy(env), 600, own)
            fits = [
                fitted(true, x, true.rewards)
                for x in (uniform, envs.collect(true, 600, 50, own)[0])
            ]
            found["Task-agnostic gap"].append([orl.task_agnostic_gap(true, x, tasks) for x in fits])
            found["Global error"].append([orl.global_uniform_error(true, x).lower for x in fits])
        for error, pairs in found.items():
            change = [ours - theirs for theirs, ours in pairs]
            spread = f"{mean(change):+.3f} ± {stdev(change) / math.sqrt(count):.3f}"
            row(name, error, *(f"{mean(x):.3g}" for x in zip(*pairs, strict=True)), spread)


def gain(true, log, policy):
    """By how much 1,000 episodes of `policy` lower the design's objective."""
    rows = log.pair_counts() + 1.0
    return float((rows**-0.5 - (rows + 1000 * orl.occupancy(true, policy).sum(0)) ** -0.5).sum())


def floor(count, seed):
    header("Floor", "Refused", "Kept", "Value above it", "Gain, over the logger's")
    for share in (0.0, 0.5):
        found = []
        for own in range(seed, seed + count):
            true = envs.random_mdp(5, 5, 3, seed=own).mdp
            best = orl.plan(true).policy
            log = orl.sample(true, today := 0.7 * best + 0.1, 1000, own)
            log.reward = (
                log.reward + torch.tensor(np.random.default_rng(own).normal(size=len(log))) / 2
            )
            least = (
                worth(true, today) + (share - 0.25) * (worth(true, best) - worth(true, today)) * 2
            )
            try:
                policy = orl.design(log, 5, 1000, floor=least)
            except orl.InputError:
                continue
            gained = gain(true, log, policy) / gain(true, log, today)
            found.append((worth(true, policy) - least, gained))
        above, gains = zip(*found, strict=True)
        kept = f"{mean(x >= 0 for x in above):.1%}"
        name = "Above the logger's value" if share else "Below the logger's value"
        row(name, f"{count - len(found)}", kept, f"{mean(above):.2f}", f"{median(gains):.2f}")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (radius, sepsis, compare, design, floor)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "no uniform radius")
    with torch.no_grad():
        tables[arguments.table](arguments.logs, arguments.seed)
