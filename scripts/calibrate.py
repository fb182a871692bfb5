"""Check `learn` and `estimate` against known MDPs, over many logs. Prints Markdown tables."""

import argparse
from statistics import mean

import numpy as np
import torch
from tqdm import tqdm

import orl_torch as orl
from orl_torch import envs
from orl_torch.offline.estimators import ESTIMATORS

from worlds import WORLDS

LEARNERS = "cautious", "plugin", "lcb", "robust", "spibb", "cloning"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def logs(mdp, behavior, episodes, count):
    seeds = tqdm(range(count), leave=False, disable=None)
    return (orl.sample(mdp, behavior, episodes, seed) for seed in seeds)


def worth(mdp, policy):
    return orl.evaluate(mdp, policy).value.item()


def summary(found):
    """The true value, bias, width and coverage of (estimate, truth) pairs."""
    return (
        f"{mean(truth for _, truth in found):.4g}",
        f"{mean(estimate.value - truth for estimate, truth in found):+.3f}",
        f"{mean(estimate.upper - estimate.lower for estimate, _ in found):.3g}",
        f"{mean(estimate.lower <= truth <= estimate.upper for estimate, truth in found):.0%}",
    )


def without_next_states(log):
    """As a file without that column would be read."""
    last = log.terminated | log.truncated
    columns = {name: getattr(log, name) for name in ("reward", "step", "terminated", "truncated")}
    labels = {"state_labels": log.state_labels, "action_labels": log.action_labels}
    hidden = log.next_state.masked_fill(last, -1)
    return orl.Log(log.episode, log.state, log.action, hidden, **columns, **labels)


def sepsis(count):
    env = envs.icu_sepsis(50)
    given = {"clinicians": env.behavior, "optimal": orl.plan(env.mdp).policy}
    header(
        "ICU-Sepsis episodes", "Policy", "True value", "Bias", "Width", "Coverage", "Said better"
    )
    for episodes in (1_000, 10_000, 100_000):
        found, better = {name: [] for name in ("learned", *given)}, []
        for log in logs(env.mdp, env.behavior, episodes, count):
            learned = orl.learn(log, 50)
            better.append(learned.better)
            found["learned"].append((learned.estimate, worth(env.mdp, learned.policy)))
            for name, policy in given.items():
                found[name].append((orl.estimate(log, policy, 50), worth(env.mdp, policy)))
        for name, pairs in found.items():
            row(f"{episodes:,}", name, *summary(pairs), f"{mean(better):.0%}" * (name == "learned"))


def gymnasium(count):
    header(
        "Environment",
        "Episodes",
        "Logger",
        "Learned",
        "Bias",
        "Width",
        "Coverage",
        "Beat the logger",
    )
    for name, horizon in (
        ("Taxi-v4", 100),
        ("FrozenLake8x8-v1", 200),
        ("CliffWalkingSlippery-v1", 100),
    ):
        env = envs.gymnasium_table(name, horizon)
        behavior = envs.logging_policy(env, "epsilon_greedy", 0.3)
        logger = worth(env.mdp, behavior)
        for episodes in (200, 2_000):
            drawn = logs(env.mdp, behavior, episodes, count)
            learned = (orl.learn(without_next_states(log), horizon) for log in drawn)
            found = [(one.estimate, worth(env.mdp, one.policy)) for one in learned]
            won = mean(truth > logger for _, truth in found)
            row(name, f"{episodes:,}", f"{logger:.4g}", *summary(found), f"{won:.0%}")


def unlogged(count):
    """In a third of the states the logger never takes the action that is best at first."""
    header("Target takes unlogged actions", "True value", "Bias", "Width", "Coverage")
    for successors, episodes in ((None, 100), (3, 100), (3, 5_000)):
        found = []
        for seed in range(count):
            mdp = envs.random_mdp(10, 12, 3, successors, seed=seed).mdp
            best = orl.plan(mdp).policy
            logged = 1 - best[0] * (torch.arange(12) % 3 == 0).unsqueeze(-1)
            log = orl.sample(mdp, logged / logged.sum(-1, keepdim=True), episodes, seed)
            found.append((orl.estimate(log, best, 10), worth(mdp, best)))
        row(f"{successors or 12} successors, {episodes:,} episodes", *summary(found))


def no_effect(count):
    header("Actions change nothing", "Logs", "Said better", "Coverage")
    for states, actions, horizon, episodes in ((10, 3, 8, 200), (50, 5, 10, 50), (2, 2, 1, 1_000)):
        one = envs.random_mdp(horizon, states, 1).mdp.kernel.to_dense().expand(-1, actions, -1)
        mdp = orl.MDP(
            one, None, horizon, transition_rewards=(torch.arange(states) % 2).expand_as(one)
        )
        uniform = envs.logging_policy(envs.Environment(mdp))
        learned = [orl.learn(log, horizon) for log in logs(mdp, uniform, episodes, 500)]
        coverage = summary([(one.estimate, worth(mdp, uniform)) for one in learned])[-1]
        name = f"S={states}, A={actions}, H={horizon}, {episodes:,} episodes"
        row(name, "500", f"{mean(one.better for one in learned):.1%}", coverage)


def drawn(make, count):
    """Each time a new world of the kind, its log and a random target."""
    for seed in tqdm(range(count), make.__name__, leave=False, disable=None):
        rng = np.random.default_rng([0, seed])
        world = make(rng)
        yield world, world.draw(rng), world.target(rng)


def kinds(count):
    header(
        "Kind",
        "Learned: coverage",
        "Width",
        "Overclaims",
        "Said better",
        "Given: coverage",
        "Width",
    )
    for make in WORLDS:
        own, given, claims = [], [], []
        for world, log, target in drawn(make, count):
            learned = orl.learn(log, world.horizon)
            own.append((learned.estimate, world.worth(learned.policy)))
            given.append((orl.estimate(log, target, world.horizon), world.worth(target)))
            gain = own[-1][1] - worth(world.mdp, world.behavior)
            claims.append((learned.improvement.lower > gain, learned.better))
        shares = (f"{share:.0%}" for share in np.mean(claims, 0))
        row(f"`{make.__name__}`", *summary(own)[:1:-1], *shares, *summary(given)[:1:-1])


def marked(cells, scores):
    """The cells, with those of the highest score in bold."""
    return (
        f"**{x}**" if score == max(scores) else x for x, score in zip(cells, scores, strict=True)
    )


def learners(count):
    """The share that each learner wins of the gain open to a policy that sees the true state."""
    header("Kind", *(f"`{name}`" for name in LEARNERS))
    for make in WORLDS:
        gains, possible = [], []
        for world, log, _ in drawn(make, count):
            today, offered = worth(world.mdp, world.behavior), world.behavior > 0
            policies = (orl.learn(log, world.horizon, method=name).policy for name in LEARNERS)
            gains.append(
                [
                    -np.inf
                    if (policy[:, world.shown] * ~offered).any()
                    else world.worth(policy) - today
                    for policy in policies
                ]
            )
            possible.append(orl.plan(world.mdp.with_allowed(offered)).value.item() - today)
        shares = (np.mean(gains, 0) / mean(possible)).round(2) + 0.0
        row(
            f"`{make.__name__}`",
            *marked([f"{x:.2f}".replace("-inf", "not available") for x in shares], shares),
        )


def estimators(count):
    """Each estimator's root mean square error, and its coverage if it mostly gives bounds."""
    header("Kind", *(f"`{name}`" for name in ESTIMATORS))
    for make in WORLDS:
        found = []
        for world, log, target in drawn(make, count):
            truth = world.worth(target)
            each = (orl.estimate(log, target, world.horizon, estimator=x) for x in ESTIMATORS)
            found.append(
                [((x.value - truth) ** 2, x.lower <= truth <= x.upper, x.bounded) for x in each]
            )
        means = np.mean(found, 0)
        errors = [float(f"{square**0.5:.2g}") for square in means[:, 0]]
        cells = [
            f"{error:g}; " + (f"{covered:.0%}" if bounded >= 0.5 else "none")
            for error, (_, covered, bounded) in zip(errors, means, strict=True)
        ]
        row(f"`{make.__name__}`", *marked(cells, [-error for error in errors]))


if __name__ == "__main__":
    every = sepsis, gymnasium, unlogged, no_effect, kinds, learners, estimators
    studies = {study.__name__: study for study in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=studies, help="all of them if omitted")
    parser.add_argument("--logs", type=int, default=40, help="how many logs a row")
    arguments = parser.parse_args()
    for name in [arguments.study] if arguments.study else studies:
        studies[name](arguments.logs)
