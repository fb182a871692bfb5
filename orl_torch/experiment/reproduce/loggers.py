"""The designed logger against the uniform one."""

from functools import partial
from statistics import fmean

from orl_torch import envs, metrics, theory
from orl_torch.data import Log, sample
from orl_torch.experiment.reproduce.instances import episode_visits, seeded, uniform
from orl_torch.experiment.reproduce.series import Point, record
from orl_torch.mdp import MDP
from orl_torch.models import TabularModel


def design(
    lock: envs.Environment,
    random: envs.Environment,
    episodes: int,
    each: int,
    tasks: int,
    repeats: int,
    seed: int,
) -> Point:
    """The task-agnostic gap after rounds of `each` episodes. A design's n * d_m is a mean."""
    point = Point()
    for name, env in (("lock", lock), ("random", random)):
        true, even = env.mdp, envs.logging_policy(env)
        seeds = range(seed * repeats, (seed + 1) * repeats)
        loggers = {
            "uniform": [(sample(true, even, episodes, own), even) for own in seeds],
            "designed": [envs.collect(true, episodes, each, own) for own in seeds],
        }
        rate = partial(theory.task_agnostic_rate, true.finite_horizon, tasks, states=true.states)
        for logger, logs in loggers.items():
            gaps = [_gap(true, log, tasks, own) for (log, _), own in zip(logs, seeds, strict=True)]
            visits = fmean(episode_visits(envs.Environment(true, x), episodes) for _, x in logs)
            point |= record({(series := f"{name}_{logger}"): gaps}, visits, {series: rate})
    return point


def _gap(true: MDP, log: Log, tasks: int, seed: int) -> float:
    fitted = TabularModel(true.states, true.actions, "uniform").fit(log).mdp(true.finite_horizon)
    rewards = uniform(seeded(seed), tasks, 1, true.states, true.actions)
    return metrics.task_agnostic_gap(true, fitted, rewards)
