"""How tight the brackets are, and what they cost. Prints three Markdown tables."""

import statistics
import time
from itertools import product

import torch

import orl_torch as orl
from orl_torch.metrics import DEFAULT_BUDGET, brackets
from orl_torch.metrics.budget import Budget
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.policy_search import PolicySearch

FAMILIES = {"Dirichlet rows": None, "Three successors": 3}
ANCHOR_CASES = {
    "The defaults": {},
    "4 anchors": {"anchors": 4},
    "16 anchors": {"anchors": 16},
    "32 anchors": {"anchors": 32},
    "S = 2,000": {"states": 2000},
    "H = 50": {"horizon": 50},
    "Concentration 0.03": {"concentration": 0.03},
}


def random_pair(successors, seed=0, states=20):
    true = orl.envs.random_mdp(states=states, successors=successors, seed=seed).mdp
    pairs = torch.cartesian_prod(torch.arange(true.states), torch.arange(true.actions))
    model = orl.TabularModel(true.states, true.actions)
    return true, model.fit(orl.sample_pairs(true, pairs, 1000, seed)).mdp(20, true.rewards)


def anchor_pair(seed, **options):
    env = orl.envs.anchor_mdp(seed=seed, **options)
    true = env.mdp
    log = orl.sample(true, orl.envs.logging_policy(env), 1000, seed=seed)
    model = orl.AnchorModel(env.weights, true.states, true.actions).fit(log)
    return true, model.mdp(true.horizon, true.rewards)


def sepsis_pair():
    env = orl.envs.icu_sepsis()
    true, log = env.mdp, orl.sample(env.mdp, env.behavior, 10_000)
    kernel = orl.TabularModel(true.states, true.actions).fit(log).kernel()
    known = {"terminal": true.terminal, "transition_rewards": true.transition_rewards}
    return true, orl.MDP(kernel, None, true.horizon, **known)


def random_policies(true, fitted):
    generator, shape = torch.Generator().manual_seed(0), (20, true.horizon, true.states)
    batches = (torch.randint(true.actions, shape, generator=generator) for _ in range(50))
    return max(orl.pointwise_error(true, fitted, torch.eye(true.actions)[b]) for b in batches)


def witness(true, fitted):
    policy = PolicySearch(Comparison(true, fitted)).run(Budget(DEFAULT_BUDGET))
    return orl.pointwise_error(true, fitted, policy)


def ceiling(true, fitted):
    return brackets.policy_ceiling(Comparison(true, fitted), None, DEFAULT_BUDGET)


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def compare_methods():
    row("Global error", "Best of 1,000 random policies", "Witness", "Ceiling", "Simulation lemma")
    row(*["---"] * 5)
    pairs = {name: random_pair(successors) for name, successors in FAMILIES.items()}
    for name, pair in (pairs | {"ICU-Sepsis": sepsis_pair()}).items():
        methods = (random_policies, witness, ceiling, orl.theory.simulation_lemma)
        row(name, *("{:.3g} in {:.2f} s".format(*timed(method, *pair)) for method in methods))


def ratios():
    row("Upper over lower", "Global", "Local, ε = 1", "Local, ε = 0.05", "Reward-free")
    row(*["---"] * 5)
    calls = [
        (orl.global_uniform_error,),
        (orl.local_uniform_error, 1.0),
        (orl.local_uniform_error, 0.05),
        (orl.reward_free_gap,),
    ]
    for (name, successors), states in product(FAMILIES.items(), (20, 100, 300)):
        pairs = [random_pair(successors, seed, states) for seed in range(15 if states == 20 else 5)]
        cells = []
        for function, *options in calls:
            found, seconds = zip(*(timed(function, *pair, *options) for pair in pairs), strict=True)
            ratio = statistics.median(bracket.upper / bracket.lower for bracket in found)
            cells.append(f"{ratio:.1f} in {statistics.median(seconds):.1f} s")
        row(f"{name}, S = {states}", *cells)


def anchor_ratios():
    row("Upper over lower", "Global", "Reward-free")
    row(*["---"] * 3)
    for name, options in ANCHOR_CASES.items():
        pairs = [anchor_pair(seed, **options) for seed in range(5)]
        cells = []
        for function in (orl.global_uniform_error, orl.reward_free_gap):
            found = [function(*pair) for pair in pairs]
            apart = [bracket.upper / bracket.lower for bracket in found]
            cells.append(f"{min(apart):.1f} to {max(apart):.1f}")
        row(name, *cells)


if __name__ == "__main__":
    orl.global_uniform_error(*random_pair(None))  # so that no row counts loading the compiler
    orl.reward_free_gap(*random_pair(None))
    with torch.no_grad():
        compare_methods()
        print()
        ratios()
        print()
        anchor_ratios()
