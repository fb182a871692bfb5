"""Each factor of `offline/core/constants.py`, in place and taken out, on a log that needs it.

scripts/calibrate_constants.py [--logs 20] [CONSTANT ...]
"""

import argparse
import math
from collections.abc import Callable
from functools import cache
from statistics import mean, median
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import orl_torch as orl
from orl_torch.offline.core import constants

import simulators
import worlds

FIRST_SEED = 1000


class Outcome(NamedTuple):
    """Whether what an interval claims `holds`, and its width."""

    holds: bool
    width: float

    @classmethod
    def of(cls, estimate, truth):
        return cls(estimate.lower <= truth <= estimate.upper, estimate.upper - estimate.lower)

    @classmethod
    def of_no_gain(cls, learned):
        return cls(not learned.better, learned.improvement.upper - learned.improvement.lower)


def simulated(make, *arguments):
    """The world's own rule, valued from a log of measurements."""

    @cache
    def true_value():
        world, _, rule = make(*arguments)
        return world.value(rule, episodes=20_000).value

    def outcome(seed):
        world, episodes, rule = make(*arguments)
        estimate = orl.estimate(world.sample(episodes, seed), rule, world.horizon)
        return Outcome.of(estimate, true_value())

    return outcome


def tabular(make, estimator="auto"):
    """A random policy, valued from a log of states."""

    def outcome(seed):
        rng = np.random.default_rng(seed)
        world = make(rng)
        log, target = world.draw(rng), world.target(rng)
        estimate = orl.estimate(log, target, world.horizon, estimator=estimator)
        return Outcome.of(estimate, world.worth(target))

    return outcome


def mounting_cost(seed):
    """Each of 24 steps costs more than in proportion to how often action 1 was taken before."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(3000, 24))
    cost = ((actions.cumsum(1) - actions) / 12) ** 1.5
    step = np.arange(actions.size) % 24
    columns = np.arange(actions.size) // 24, 0 * step, actions.ravel(), 0 * step
    log = orl.Log(*columns, rng.normal(-cost, 0.3).ravel(), truncated=step == 23)
    return Outcome.of(orl.estimate(log, [[0, 1]], 24), -((np.arange(24) / 12) ** 1.5).sum())


def plan_is_kept(seed):
    """It holds if what is handed over is as good as the plan."""
    rng = np.random.default_rng(seed)
    world = worlds.few_episodes(rng)
    log = world.draw(rng)
    learned = orl.learn(log, world.horizon)
    plan = orl.learners.Cautious().policy(log, world.horizon)
    outcome = Outcome.of(learned.estimate, 0)
    return outcome._replace(holds=world.worth(learned.policy) >= world.worth(plan) - 1e-9)


def measured_log(rng, actions, rewards):
    """Of `actions` and `rewards` [episodes, steps], beside a column that does not matter."""
    episodes, steps = actions.shape
    state = np.arange(actions.size).reshape(actions.shape)
    last = state % steps == steps - 1
    columns = state // steps, state, actions, np.where(last, -1, state + 1), rewards
    return orl.Log(
        *(column.ravel() for column in columns),
        truncated=last.ravel(),
        observations=rng.normal(size=(episodes * steps, 1)),
    )


def rare_difference(seed):
    """Over two steps, action 1 pays once in 100 times and action 0 never."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(200, 2))
    log = measured_log(rng, actions, 1.0 * actions * (rng.random(actions.shape) < 0.01))
    always = {str(a): lambda rows, step, a=a: a for a in (0, 1)}
    compared = orl.compare(log, always, 2, reward_range=(0, 1))
    return Outcome.of(compared.differences["1", "0"], 0.02)


def parity(seed):
    """The last of five steps pays if the first two actions agree, which no test of the log sees."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(2, size=(1500, 5))
    rewards = rng.normal(size=actions.shape)
    rewards[:, -1] += 4 * (actions[:, 0] == actions[:, 1])
    estimate = orl.estimate(measured_log(rng, actions, rewards), lambda rows, step: 1, 5)
    return Outcome.of(estimate, 4)


def one_step_log(actions, rewards, **columns):
    rows = len(actions)
    ends = np.full(rows, -1), rewards
    return orl.Log(range(rows), [0] * rows, actions, *ends, terminated=[True] * rows, **columns)


def equal_actions(seed):
    """Ten actions that all pay the same."""
    rng = np.random.default_rng(seed)
    log = one_step_log(rng.integers(10, size=600), rng.normal(size=600))
    return Outcome.of_no_gain(orl.learn(log, 1))


def equal_arms_of_a_bandit(seed):
    """Three actions that all pay the same, under a softmax of their upper confidence bounds."""
    rng = np.random.default_rng(seed)
    totals, counts, batches = np.zeros(3), np.ones(3), []
    for _ in range(40):
        odds = np.exp(15 * (totals / counts + counts**-0.5))
        chances = 0.94 * odds / odds.sum() + 0.02
        actions, rewards = rng.choice(3, 50, p=chances), rng.normal(size=50)
        totals += np.bincount(actions, rewards, 3)
        counts += np.bincount(actions, minlength=3)
        batches.append((actions, rewards, chances[actions]))
    actions, rewards, propensities = map(np.concatenate, zip(*batches, strict=True))
    return Outcome.of_no_gain(orl.learn(one_step_log(actions, rewards, propensity=propensities), 1))


class Case(NamedTuple):
    """A constant is taken out by giving it the value `off`. A quick case takes `times` the logs."""

    off: float
    name: str
    outcome: Callable[[int], Outcome]
    times: int = 1

    def without(self, constant, seed):
        with patch.object(constants, constant, self.off):
            return self.outcome(seed)


FAR = simulated(simulators.wander, 0.9, 0.6, 40, 50)
CASES = {
    "RARE_OUTCOME": Case(0, "a rare reward, in `compare`", rare_difference),
    "FEWEST_EPISODES": Case(0, "`is` on `markov`", tabular(worlds.markov, "is")),
    "MIN_EFFECTIVE_SIZE": Case(0, "`hidden_type`", tabular(worlds.hidden_type)),
    "FULL_PRODUCT_PRICE": Case(math.inf, "`rare_at_the_end`", tabular(worlds.rare_at_the_end)),
    "DISAGREEMENT": Case(math.inf, "a parity of actions", parity),
    "SECOND_ORDER": Case(0, "a mounting cost", mounting_cost),
    "WINDOW_PRICE": Case(0, "`wander`, 12 steps", simulated(simulators.wander, 0.9, 0.6, 12, 400)),
    "UNCORRECTED": Case(0, "`dose`", simulated(simulators.dose), 2),
    "SHORTFALL": Case(0, "`steer`", simulated(simulators.steer)),
    "UNLIKE": Case(math.inf, "`barred`", simulated(simulators.barred)),
    "OUTLASTS": Case(math.inf, "`balance`", simulated(simulators.balance)),
    "DEAD_WEIGHTS": Case(0, "`wander`, far", FAR),
    "EASING": Case(0, "`wander`, far", FAR),
    "POOLED_SHIFT": Case(math.inf, "`wander`, far", FAR),
    "LONG_HORIZON": Case(
        math.inf, "`wander`, 14 episodes", simulated(simulators.wander, 0.5, 0.3, 60, 14)
    ),
    "CONVINCED": Case(0.5, "`few_episodes`: as good as the plan", plan_is_kept, 5),
    "PLANS_RISK": Case(0.999, "ten equal actions", equal_actions, 15),
    "CLEAR_GAIN": Case(0, "ten equal actions", equal_actions, 15),
    "ADAPTIVE_WEIGHTS": Case(1, "a bandit's equal arms", equal_arms_of_a_bandit, 15),
}


def cells(outcomes):
    return f"{mean(bool(x.holds) for x in outcomes):.0%} | {median(x.width for x in outcomes):.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("constants", nargs="*", default=list(CASES))
    parser.add_argument("--logs", type=int, default=20)
    given = parser.parse_args()
    print("| Constant | Case | Logs | Holds | Width | Without: holds | Width | Seeds lost |")
    print("|---" * 8 + "|")
    for constant in given.constants:
        case = CASES[constant]
        seeds = range(FIRST_SEED, FIRST_SEED + case.times * given.logs)
        kept = [case.outcome(seed) for seed in seeds]
        removed = [case.without(constant, seed) for seed in seeds]
        lost = [seed for seed, x, y in zip(seeds, kept, removed, strict=True) if x.holds > y.holds]
        figures = f"{len(seeds)} | {cells(kept)} | {cells(removed)}"
        print(f"| `{constant}` | {case.name} | {figures} | {lost[:3]} |", flush=True)


if __name__ == "__main__":
    main()
