"""Simulators whose states are measurements. Each comes with its episodes and a rule to value."""

from dataclasses import replace

import numpy as np

from orl_torch.envs import Simulator, inventory
from orl_torch.envs.simulator import softmax


def normal(width):
    return lambda rng, n: rng.normal(size=(n, width))


def names(width):
    return tuple(f"x{i}" for i in range(width))


def never(x):
    return np.zeros(len(x), bool)


def offer():
    """One decision among four, with a skewed column, a coded one and five that do not matter."""

    def start(rng, n):
        x = rng.normal(size=(n, 10))
        x[:, 1], x[:, 2] = np.exp(x[:, 1]), rng.integers(3, size=n)
        return x

    def step(rng, x, a, h):
        effects = 0, 0.3 * np.tanh(x[:, 0]), 0.5 * (x[:, 2] == 1) - 0.2, 0.4 * np.log(x[:, 1]) - 0.2
        usual = np.sin(x[:, 3]) + 0.5 * x[:, 0] * x[:, 4]
        return x, usual + np.choose(a, effects) + rng.normal(0, 0.7, len(x)), ~never(x)

    def logger(x):
        return softmax(0.5, 0.5 * x[:, 3], 0.0, 0.5 * x[:, 0] - 0.5)

    return Simulator(names(10), tuple("abcd"), 1, start, step, logger), 4000, when("x2", 1.5, "ac")


def shop():
    """The shipped environment: what an order costs now, it earns later."""
    return inventory(), 400, when("stock", 4, ("order 3", "wait"))


def dose():
    """Six doses. Too little or too much can kill, and only survival pays."""

    def start(rng, n):
        return rng.normal(size=(n, 8)) * (np.arange(8) != 1)

    def step(rng, x, a, h):
        y, n = x.copy(), len(x)
        y[:, 0] = 0.9 * x[:, 0] + 0.4 - 0.4 * a * (1 - 0.4 * np.tanh(x[:, 2]))
        y[:, 1] = 0.7 * x[:, 1] + 0.3 * a * (1 + (x[:, 3] > 0))
        y[:, :2] += rng.normal(0, [0.3, 0.1], (n, 2))
        dead = rng.random(n) < softmax(4.5, 1.2 * (np.abs(y[:, 0]) + y[:, 1]))[:, 1]
        return y, 1.0 * ((h == 5) & ~dead), dead | (h == 5)

    def logger(x):
        return softmax(0.0, 0.0, 0.4 * x[:, 0])

    return Simulator(names(8), tuple("abc"), 6, start, step, logger), 1500, when("x0", 0.3, "ab")


def steer():
    """Thirty steps in a wind. A good policy stays in a narrow lane that the logger only crosses."""

    def step(rng, x, a, h):
        drift = x @ np.array([[0.97, 0, 0], [0.3, 0.85, 0], [0, 0.08, 0.8]])
        y = drift + rng.normal(0, [0, 0.05, 0.6], x.shape) + np.outer(a - 1, [0, 0.3, 0])
        return y, np.exp(-(y[:, 0] ** 2)) - 0.1 * (a != 1), never(x)

    def logger(x):
        return softmax(0.2 * x[:, 0], 0.0, -0.2 * x[:, 0])

    def rule(rows, step):
        ahead = rows["x0"] + 1.5 * rows["x1"]
        return np.select([ahead > 0.4, ahead < -0.4], ["a", "c"], "b")

    return Simulator(names(3), tuple("abc"), 30, normal(3), step, logger), 300, rule


def wide():
    """Three stages and 25 columns, of which four bear on the choice."""

    def step(rng, x, a, h):
        y = 0.8 * x + rng.normal(0, 0.6, x.shape)
        y[:, 0] += 0.8 * a * np.sign(x[:, 1])
        mean = x[:, 0] * (h > 0) + 0.3 * x[:, 5:10].sum(1) + a * (0.3 * x[:, 2:4].sum(1) - 0.1)
        return y, rng.normal(mean), np.full(len(x), h == 2)

    def logger(x):
        return softmax(0.0, 0.4 * x[:, 5:7].sum(1))

    return Simulator(names(25), ("a", "b"), 3, normal(25), step, logger), 1500, when("x1", 0, "ab")


def drift():
    """The better action changes sides over ten steps, and the logger tends to repeat itself."""

    def step(rng, x, a, h):
        y = np.column_stack([0.5 * x[:, :3] + rng.normal(0, 0.85, (len(x), 3)), 2 * a - 1])
        return y, rng.normal(x[:, 1] + a * x[:, 0] * (1 - h / 4.5)), never(x)

    def logger(x):
        return softmax(0.0, 0.4 * x[:, 1] + 0.7 * np.sign(x[:, 3]))

    return Simulator(names(3), ("a", "b"), 10, normal(4), step, logger), 800, when("x0", 0, "ab")


def barred():
    """An action pays more and more, up to where the logger never takes it, and there it harms."""

    def closed(x):
        return x[:, 0] + 0.5 * x[:, 1] > 0.8

    def step(rng, x, a, h):
        effect = np.where(closed(x), -2, 0.4 + 0.5 * x[:, 0])
        return 0.5 * x + rng.normal(0, 0.85, x.shape), rng.normal(a * effect), never(x)

    def logger(x):
        return softmax(0.0, np.where(closed(x), -np.inf, 0))

    return Simulator(names(4), ("a", "b"), 5, normal(4), step, logger), 1000, when("x0", -0.8, "ab")


def fatigue():
    """Pushing pays, but builds up a fatigue that the log does not show."""

    def start(rng, n):
        return rng.normal(size=(n, 3)) * [1, 1, 0]

    def step(rng, x, a, h):
        y = x * [0.6, 0, 0.7] + start(rng, len(x)) * [0.8, 1, 0] + np.outer(a, [0, 0, 0.3])
        return y, rng.normal(a * (0.5 + 0.4 * x[:, 0]) - 0.7 * x[:, 2], 0.5), never(x)

    def logger(x):
        return softmax(0.0, 0.4 * x[:, 0])

    return Simulator(names(2), ("a", "b"), 10, start, step, logger), 1500, when("x0", -0.7, "ab")


def placebo():
    """As `wide` over five steps, but no action has any effect."""
    world, episodes, rule = wide()

    def step(rng, x, a, h):
        return *world.step(rng, x, 0 * a, h)[:2], never(x)

    return replace(world, horizon=5, step=step), episodes // 3, rule


def when(column, threshold, actions):
    """The first of two `actions` up to the threshold, and the second above it."""
    return lambda rows, step: np.where(rows[column] > threshold, actions[1], actions[0])


WORLDS = {x.__name__: x for x in (offer, shop, dose, steer, wide, drift, barred, fatigue, placebo)}


def wander(keep, push, horizon, episodes):
    """Action b pushes a slow column up, where it pays more until it pays less. The rule is b."""

    def step(rng, x, a, h):
        y = keep * x + rng.normal(0, (1 - keep**2) ** 0.5, x.shape)
        y[:, 0] += push * (a - 0.5)
        mean = np.tanh(x[:, 0]) - 0.3 * (x[:, 0] - 1).clip(0) ** 2 + 0.15 * a
        return y, rng.normal(mean), never(x)

    def logger(x):
        return softmax(0.0, 0.3 * np.tanh(x[:, 0]))

    world = Simulator(names(2), ("a", "b"), horizon, normal(2), step, logger)
    return world, episodes, lambda rows, step: "b"


def balance():
    """A random logger soon falls off. The rule never does, and so outlasts every episode."""

    def start(rng, n):
        return rng.normal(0, 0.1, (n, 2))

    def step(rng, x, a, h):
        y = x + np.outer(2 * a - 1, [0.3, 0]) + rng.normal(0, 0.05, x.shape)
        return y, np.ones(len(x)), np.abs(y[:, 0]) > 0.8

    def logger(x):
        return softmax(0.0, 0 * x[:, 0])

    return Simulator(names(2), ("a", "b"), 40, start, step, logger), 200, when("x0", 0, "ba")
