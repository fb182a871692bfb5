"""The papers' rates. Their constants are unknown and logarithms are left out, so they say how an
error scales in the worst case and never how large it is. Rewards are in [0, 1].

`visits` is n * d_m: the episodes times the logging policy's `minimal_occupancy`.
"""

import math
from typing import Any, NamedTuple

import torch

from orl_torch.checks import check_range
from orl_torch.mdp import MDP
from orl_torch.metrics import total_variation
from orl_torch.planning import occupancy


class Rate(NamedTuple):
    """`value`, up to a constant; it applies once the visits are a large multiple of `burn_in`."""

    value: float
    burn_in: float


def minimal_occupancy(
    mdp: MDP, policy: Any, per_step: bool = False, rewarded: bool = False
) -> float:
    """d_m, the least positive occupancy: averaged over steps as in [S], or `per_step` as in [T].

    `rewarded` counts only the pairs with a positive reward, as [T] G.2 does.
    """
    visits = occupancy(mdp, policy).detach()
    if rewarded:
        visits = visits * (mdp.rewards > 0)
    visits = visits if per_step else visits.mean(-3)
    return float(visits.masked_fill(visits <= 0, math.inf).min())


def local_radius(horizon: int, states: int, per_step: bool = False) -> float:
    """The largest eps_opt that `local_rate` covers: sqrt(H/S), or per step sqrt(H)/S."""
    return math.sqrt(horizon / states ** (2 if per_step else 1))


def global_lower_rate(horizon: int, states: int, visits: float) -> Rate:
    """No model-based method has a smaller global error on every MDP ([S] Theorem 3.1).

    The `Rate` is sqrt(H^2 S / visits), with a burn-in of S.
    """
    return _rate(horizon**2 * states, visits, states)


def global_upper_rate(horizon: int, states: int, visits: float) -> Rate:
    """The global error of the per-step estimate ([T] Theorem 3.3), less higher-order terms.

    The `Rate` is sqrt(H^3 S / visits).
    """
    return _rate(horizon**3 * states, visits, 1)


def local_rate(horizon: int, visits: float, per_step: bool = False) -> Rate:
    """The local error within `local_radius`: pooled on a stationary MDP ([S] Theorem 4.1), or
    `per_step` on any ([T] Theorem 3.4).

    The `Rate` is sqrt(H^2 / visits) with a burn-in of H; per step, sqrt(H^3 / visits) with one of
    H^2.
    """
    return _rate(horizon**3, visits, horizon**2) if per_step else _rate(horizon**2, visits, horizon)


def suboptimality_rate(horizon: int, visits: float, per_step: bool = False) -> Rate:
    """Of the plug-in plan, which is a member of the local class ([S] Corollary 4.2).

    The `Rate` is the same as `local_rate`.
    """
    return local_rate(horizon, visits, per_step)


def task_agnostic_rate(horizon: int, tasks: int, visits: float) -> Rate:
    """Pooled, on a stationary MDP, for rewards chosen before the data ([S] Theorem 5.3).

    The theorem has iota + log K; with the logarithm iota left out, that is 1 + log K.
    """
    union = 1 + math.log(tasks)
    return _rate(horizon**2 * union, visits, horizon * union)


def reward_free_rate(horizon: int, states: int, visits: float) -> Rate:
    """Pooled, on a stationary MDP ([S] Theorem 5.4).

    The `Rate` is sqrt(H^2 S / visits), with a burn-in of H S.
    """
    return _rate(horizon**2 * states, visits, horizon * states)


def anchor_rate(horizon: int, states: int, samples: float) -> Rate:
    """max |Q*_1 - Q_1| of the plug-in plan, with `samples` at each anchor ([S] Theorem 6.2).

    The `Rate` is sqrt(H^3 / samples), with a burn-in of H^2 S.
    """
    return _rate(horizon**3, samples, horizon**2 * states)


@torch.no_grad()
def simulation_lemma(true: MDP, fitted: MDP) -> float:
    """The classical ceiling on the global error, for equal rewards in [0, 1]. This one is a
    bound, not a rate: the largest total variation times the sum of the remaining steps."""
    distance = (total_variation(true, fitted) * true.live).max()
    return float(distance) * true.horizon * (true.horizon - 1) / 2


def _rate(scale: float, visits: float, burn_in: float) -> Rate:
    return Rate(math.sqrt(scale / check_range("visits", visits, 1e-300)), burn_in)
