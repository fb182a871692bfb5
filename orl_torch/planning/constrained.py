"""The best policy subject to one constraint on a second value."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_range
from orl_torch.mdp import MDP
from orl_torch.planning.solve import evaluate, occupancy, plan


class InfeasibleError(InputError):
    """No policy meets the constraint."""


class ConstrainedPlan(NamedTuple):
    """A policy [H, S, A], its value and its utility from the start, and the constraint's price."""

    policy: Tensor
    value: float
    utility: float
    multiplier: float


@torch.no_grad()
def constrained_plan(
    mdp: MDP, utility: Any, threshold: float, per_step: bool = False
) -> ConstrainedPlan:
    """Maximise the value subject to V_utility >= `threshold`, both from the start distribution.

    The (utility, value) points of all policies form a convex set, and planning for
    `rewards + multiplier * utility` finds its corners. Two corners enclose the threshold; each
    round replaces one with the corner farthest above their chord. The answer mixes the last two.
    """
    exact, threshold = mdp.to(dtype=torch.float64), check_range("threshold", threshold, -torch.inf)
    useful = exact.with_rewards(utility, per_step)
    if useful.batch_shape or exact.batch_shape:
        raise InputError("constrained planning takes one MDP and one utility, without batch axes")

    def scored(policy: Tensor, multiplier: float) -> ConstrainedPlan:
        value, gained = (float(evaluate(m, policy).value) for m in (exact, useful))
        return ConstrainedPlan(policy.to(mdp.dtype), value, gained, multiplier)

    def corner(multiplier: float) -> ConstrainedPlan:
        priced = exact.with_rewards(exact.rewards + multiplier * useful.rewards, per_step=True)
        return scored(plan(priced).policy, multiplier)

    short, enough = corner(0.0), scored(plan(useful).policy, 0.0)
    needed = threshold - 1e-13 * max(abs(short.utility), abs(enough.utility))
    if enough.utility < needed:
        raise InfeasibleError(
            f"no policy reaches the threshold {threshold:.9g}: the most is {enough.utility:.9g}"
        )
    if short.utility >= needed:
        return short
    while True:
        price = max(0.0, (short.value - enough.value) / (enough.utility - short.utility))
        new = corner(price)
        gain = new.value - short.value + price * (new.utility - short.utility)
        size = sum(abs(p.value) + price * abs(p.utility) for p in (short, enough))
        if gain <= 1e-14 * size or new[1:3] in (short[1:3], enough[1:3]):
            break
        short, enough = (short, new) if new.utility >= needed else (new, enough)
    share = min(1.0, (threshold - short.utility) / (enough.utility - short.utility))
    return scored(_mix(exact, short.policy, enough.policy, share), price)


def _mix(mdp: MDP, first: Tensor, second: Tensor, share: float) -> Tensor:
    """The Markov policy with the visits of following `second` in a `share` of the episodes."""
    visits = occupancy(mdp, first).lerp(occupancy(mdp, second), share)
    mass = visits.sum(-1, keepdim=True)
    return torch.where(mass > 0, visits / mass, second)
