"""Logs that are collected in rounds, each by the design for what is still missing."""

import math
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import check_count
from orl_torch.data import Log, sample
from orl_torch.envs.environment import Environment, logging_policy
from orl_torch.mdp import MDP
from orl_torch.offline import design
from orl_torch.planning import occupancy

ROUNDS = 16


def collect(
    mdp: MDP,
    episodes: int,
    each: int | None = None,
    seed: int = 0,
    tasks: Any = None,
    per_step: bool = False,
) -> tuple[Log, Tensor]:
    """A log of `episodes` with its propensities, and a policy [H, S, A] with the same occupancy.

    A round has `each` episodes, by default a sixteenth. The first acts uniformly, and every later
    one by `design` for `tasks` and `per_step`, which sees only the log so far and the mask.
    """
    episodes = check_count("episodes", episodes)
    each = math.ceil(episodes / ROUNDS) if each is None else check_count("a round's episodes", each)
    policy = even = logging_policy(Environment(mdp)).expand(mdp.finite_horizon, -1, -1)
    options: dict[str, Any] = {"discount": mdp.scalar_discount, "per_step": per_step}
    log, visits = None, torch.zeros_like(even)
    seeds = torch.Generator().manual_seed(check_count("seed", seed, 0))
    for done in range(0, episodes, each):
        count, own = min(each, episodes - done), int(torch.randint(2**62, (), generator=seeds))
        if log is not None:
            policy = design(log, mdp.finite_horizon, count, tasks, mdp.allowed, seed=own, **options)
        new = sample(mdp, policy, count, own)
        new.propensity = policy[new.step, new.state, new.action].double()
        log = new if log is None else Log.concat([log, new])
        visits = visits + count * occupancy(mdp, policy).detach()
    assert log is not None
    mass = visits.sum(-1, keepdim=True)
    return log, torch.where(mass > 0, visits / mass, even)
