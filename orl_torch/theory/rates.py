"""The papers' rates. Their constants are unknown and logarithms are left out, so they say how an
error scales in the worst case and never how large it is. Rewards are in [0, 1].

`visits` is n * d_m: the episodes times the logging policy's `minimal_occupancy`. The thinnest
row then has about H * visits samples if the steps are pooled, and `visits` if they are not.
"""

import math
from typing import Any, NamedTuple

import torch

from orl_torch.checks import check_count, check_range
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


def global_upper_rate(horizon: int, states: int, visits: float, stochastic: bool = False) -> Rate:
    """The global error of the per-step estimate, less higher-order terms: over the deterministic
    policies ([T] Theorem 3.3), or over all `stochastic` ones ([T] Theorem 3.1).

    The `Rate` is sqrt(H^3 S / visits), or sqrt(H^4 S / visits) if `stochastic`.
    """
    return _rate(horizon ** (4 if stochastic else 3) * states, visits, 1)


def pointwise_rate(horizon: int, states: int, actions: int, visits: float) -> Rate:
    """The error in one fixed policy's value, by the per-step estimate ([T] Lemma 3.2 and E.6).

    The `Rate` is sqrt(H^2 / visits) + H^2 sqrt(S A) / visits.
    """
    return _rate(horizon**2, visits, 1, horizon**2 * math.sqrt(states * actions))


def local_rate(
    horizon: int, visits: float, per_step: bool = False, *, states: int | None = None
) -> Rate:
    """The local error within `local_radius`: pooled on a stationary MDP ([S] Theorem 4.1), or
    `per_step` on any ([T] Theorem 3.4).

    The `Rate` is sqrt(H^2 / visits) + H^2.5 sqrt(S) / visits, with a burn-in of H. The second term
    is the larger until visits = H^3 S, and is left out if `states` is. Per step there is only
    sqrt(H^3 / visits), with a burn-in of H^2.
    """
    if per_step:
        return _rate(horizon**3, visits, horizon**2)
    return task_agnostic_rate(horizon, 1, visits, states=states)


def suboptimality_rate(
    horizon: int,
    visits: float,
    per_step: bool = False,
    *,
    states: int | None = None,
    eps_opt: float = 0.0,
) -> Rate:
    """Of a plan within `eps_opt` of the fitted optimum ([S] Corollary 4.2; per step, [T] H).

    The `Rate` is `local_rate` plus `eps_opt`, which is to be at most `local_radius` and is the one
    term with no unknown constant. The plug-in plan has `eps_opt` = 0.
    """
    value, burn_in = local_rate(horizon, visits, per_step, states=states)
    return Rate(value + check_range("eps_opt", eps_opt, 0), burn_in)


def task_agnostic_rate(
    horizon: int, tasks: int, visits: float, *, states: int | None = None
) -> Rate:
    """Pooled, on a stationary MDP, for rewards chosen before the data ([S] Theorem 5.3).

    The `Rate` is sqrt(H^2 L / visits) + H^2.5 sqrt(S) L / visits, with a burn-in of H L. The second
    term is left out if `states` is. The theorem has L = iota + log K; with the logarithm iota left
    out, that is 1 + log K.
    """
    union = 1 + math.log(tasks)
    second = 0.0 if states is None else horizon**2.5 * math.sqrt(check_count("states", states))
    return _rate(horizon**2 * union, visits, horizon * union, second * union)


def reward_free_rate(horizon: int, states: int, visits: float) -> Rate:
    """Pooled, on a stationary MDP ([S] Theorem 5.4).

    The `Rate` is sqrt(H^2 S / visits), with a burn-in of H S. The theorem adds its square, which is
    left out: it is the smaller term wherever the rate is below 1.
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
    return float(distance) * true.finite_horizon * (true.finite_horizon - 1) / 2


def _rate(first: float, visits: float, burn_in: float, second: float = 0.0) -> Rate:
    visits = check_range("visits", visits, 1e-300)
    return Rate(math.sqrt(first / visits) + second / visits, burn_in)
