"""A tag's values for each setting, by episodes and seed, and what can be said of their means."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from orl_torch.experiment.reporting.runs import Record

REPEATS = ("seed", "episodes", "points")
"""Runs that differ only in these lie on one line."""

RESAMPLES = 2000

Setting = tuple[str, ...]
Line = dict[int, dict[str, float]]
"""A value for each number of episodes and each seed."""


def lines(runs: list[Record], keys: list[str]) -> dict[str, dict[Setting, Line]]:
    """For each tag, a line for each setting of `keys`. Repeats of one seed count once."""
    found: dict[tuple[str, Setting, int, str], list[float]] = defaultdict(list)
    for run in runs:
        setting = tuple(run.settings.get(key, "") for key in keys)
        # Seeds only split a user's log anew. Their spread would pass for its sampling error.
        seed = "" if run.settings.get("log") else run.settings.get("seed", "")
        for episodes, values in run.curves.items():
            for tag, value in values.items():
                found[tag, setting, episodes, seed].append(value)
    tags: dict[str, dict[Setting, Line]] = {}
    for (tag, setting, episodes, seed), repeats in found.items():
        tags.setdefault(tag, {}).setdefault(setting, {}).setdefault(episodes, {})[seed] = fmean(
            repeats
        )
    return tags


def band(by_seed: dict[str, float]) -> tuple[float, float, float]:
    """The mean, and its 95% percentile bootstrap interval. NaN if any seed's value is.

    The resamples are the same for any line with the same seeds, so bands are paired too.
    """
    values = np.array([by_seed[seed] for seed in sorted(by_seed)])
    if len(values) < 2 or not np.isfinite(values).all():
        return float(values.mean()), math.nan, math.nan
    means = values[
        np.random.default_rng(0).integers(len(values), size=(RESAMPLES, len(values)))
    ].mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return float(values.mean()), float(low), float(high)


class Difference(NamedTuple):
    """A `setting` less a `baseline`, seed by seed: the mean, and Student's 95% interval."""

    setting: Setting
    baseline: Setting
    episodes: int
    seeds: int
    mean: float
    lower: float
    upper: float


def differences(by_setting: dict[Setting, Line]) -> Iterator[Difference]:
    """Each setting against those with the first value of one key instead, at their last point."""
    firsts = next(iter(by_setting))
    for setting, line in by_setting.items():
        for i, first in enumerate(firsts):
            baseline = (*setting[:i], first, *setting[i + 1 :])
            if baseline != setting and (sizes := line.keys() & by_setting.get(baseline, {}).keys()):
                ours, theirs = line[max(sizes)], by_setting[baseline][max(sizes)]
                if gaps := [ours[seed] - theirs[seed] for seed in ours if seed in theirs]:
                    yield Difference(setting, baseline, max(sizes), len(gaps), *_interval(gaps))


def _interval(gaps: list[float]) -> tuple[float, float, float]:
    mean, seeds = fmean(gaps), len(gaps)
    if seeds < 2:
        return mean, math.nan, math.nan
    half = float(stdtrit(seeds - 1, 0.975) * np.std(gaps, ddof=1)) / math.sqrt(seeds)
    return mean, mean - half, mean + half
