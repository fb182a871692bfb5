"""Logs that hold their own confounder. Action b always gains `GAIN` a step over action a."""

import numpy as np
import pandas as pd

GAIN = 0.2
KINDS = {"table": {"state": "x"}, "measurements": {"observation": ["x"]}}


def confounded(seed, cause, episodes=1200, horizon=2, through="reward", habit=1.0):
    """A log in which a cause raises the outcomes, and the odds of action b by `habit`.

    `cause(rng, episodes, horizon)` gives its column and its effect, both [episodes, 1 or horizon].
    It acts `through` each "reward", the "last" reward alone, or the "next" state.
    """
    rng = np.random.default_rng(seed)
    shape = episodes, horizon
    column, effect = (np.broadcast_to(x, shape) for x in cause(rng, episodes, horizon))
    takes_b = rng.random(shape) < 1 / (1 + np.exp(-habit * effect))
    x = rng.integers(3, size=shape)
    if through == "next":
        x[:, 1:] = rng.binomial(2, 1 / (1 + np.exp(-2 * effect[:, :-1])))
    share = {"reward": 1, "last": horizon * (np.arange(horizon) == horizon - 1), "next": 0}[through]
    reward = rng.normal(x - 1 + GAIN * takes_b + share * effect)
    table = {
        "episode": np.arange(episodes).repeat(horizon),
        "step": np.tile(range(horizon), episodes),
    }
    table |= {"x": x.ravel(), "cause": column.ravel(), "reward": reward.ravel()}
    return pd.DataFrame(table | {"action": np.where(takes_b, "b", "a").ravel()})


def sites(count, as_text=True):
    def cause(rng, episodes, horizon):
        site = rng.integers(count, size=(episodes, 1))
        return np.char.add("site", site.astype(str)) if as_text else site, rng.normal(size=count)[
            site
        ]

    return cause


def age(rng, episodes, horizon):
    years = rng.normal(50, 10, (episodes, 1))
    return years, (years - 50) / 10


def weather(rng, episodes, horizon):
    """Drawn afresh at each step."""
    degrees = rng.normal(15, 5, (episodes, horizon))
    return degrees, (degrees - 15) / 5


def season(rng, episodes, horizon):
    """Rises and falls with the order of the episodes, over the hours of some weeks."""
    hours = np.arange(episodes)[:, None]
    moments = np.datetime64("2024-01-01T00:00") + hours * np.timedelta64(1, "h")
    return moments.astype(str), 1.5 * np.sin(2 * np.pi * hours / episodes)


ALWAYS = {action: lambda rows, step, action=action: action for action in "ab"}
