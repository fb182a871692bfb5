"""Proved ceilings for low-rank kernels, at a cost that is linear in S. See docs/proofs.md.

The values matter only through what K anchors expect of them, and a policy only through the mass
that it gives each anchor. One MDP supplies the values and the other the occupancies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.metrics import factors
from orl_torch.metrics.anchor_occupancies import LOOKBACK, Occupancies
from orl_torch.metrics.anchor_values import Step, Zonotope, with_mass
from orl_torch.metrics.budget import STEP_OVERHEAD, Budget, step_cost
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison, action_values
from orl_torch.metrics.factors import Factors

RANK_TOLERANCE = 1e-8
"""For the least squares in `_difference`: any solution is sound, but a huge one rounds badly."""

MIXTURE_WORK = 4
"""How many times as long a sweep takes for the local class, which mixes actions."""


class _Roles(NamedTuple):
    """The MDP whose values are bounded, with its `box` [2, H+1, S], and the one that is visited."""

    valued: MDP
    box: Tensor
    visited: MDP


def policy_ceiling(policies: PolicyClass, budget: float) -> float:
    """A bound on max |Q^_1 - Q_1| over `policies`; infinite if it is declined."""
    pair = policies.pair
    work = Budget(budget)
    sweep = cost(pair) * (1 if policies.eps_opt is None else MIXTURE_WORK)
    least = math.inf
    for roles in (  # a fit's anchors are noisy and so mix less: the true values go first
        _Roles(pair.true, policies.true_box, pair.fitted),
        _Roles(pair.fitted, policies.fitted_box, pair.true),
    ):
        if _applies(roles.valued, roles.visited) and work.spend(sweep):
            known, remainder = _error_bounds(policies, roles, paths=1)
            least = min(least, float((known * pair.first).max() + remainder))
    return least


def reward_ceiling(pair: Comparison, budget: float) -> float:
    """A bound on the suboptimality of the fitted plan, over all rewards in [0, 1]; or infinity."""
    if not _applies(pair.fitted, pair.true) or cost(pair) > budget:
        return math.inf
    policies = PolicyClass.for_any_reward(pair)
    roles = _Roles(policies.pair.fitted, policies.fitted_box, policies.pair.true)
    known, remainder = _error_bounds(policies, roles, paths=2)
    return float(policies.largest(known, 0).sum(0).max() + remainder)


def cost(pair: Comparison) -> float:
    """The work of one sweep, most of which finds the box around the occupancies."""
    anchors = max(factors.anchors(mdp.kernel) for mdp in (pair.true, pair.fitted))
    scores = 2 * (anchors + 2) * (LOOKBACK + 1)
    products = scores * pair.states * pair.actions * (anchors + 30) + 20 * anchors**3
    return pair.horizon * (products + 2 * step_cost(pair) + 10 * STEP_OVERHEAD)


def _applies(valued: MDP, visited: MDP) -> bool:
    """Both need anchors, and the visited MDP may move by nothing else."""
    counts = (factors.anchors(mdp.kernel) for mdp in (valued, visited))
    return all(counts) and factors.is_low_rank(visited.kernel)


def _error_bounds(policies: PolicyClass, roles: _Roles, paths: int) -> tuple[Tensor, Tensor]:
    """Bounds on the error of Q_1 and its negative [2, 1, S, A], and what the anchors' errors add.

    With two `paths`, the values are optimal for any reward, and what is added is that of one
    policy less that of another.
    """
    pair = policies.pair
    discount = pair.true.scalar_discount
    valued = factors.by_step(roles.valued)
    visited = factors.by_step(roles.visited)
    occupancies = Occupancies(policies, visited)
    unpaid = roles.visited.with_rewards(pair.zeros(pair.states, pair.actions))
    values = Zonotope.of_box(roles.box[:, -1])
    later = pair.zeros(2, 1, pair.states)
    remainder = pair.zeros()
    for step in reversed(range(pair.horizon)):
        rows, residual = _difference(valued[step], visited[step])
        anchors = values.at_anchors(valued[step].basis)
        q = action_values(roles.valued, values.centre[None], step)
        error = q - action_values(roles.visited, values.centre[None], step)
        unexplained = anchors.bound(with_mass(residual)) + valued[step].rest * anchors.span
        known = torch.stack([error, -error]) + action_values(unpaid, later, step)
        known = known + discount * unexplained + policies.unmatched
        later = policies.largest(known, step)
        added = occupancies.largest_norm(values.generators(rows), step, paths)
        remainder = discount * (added + remainder)
        backup = Step(policies, step, valued[step], q[0], anchors)
        earlier = backup.of_any_policy if paths == 1 else backup.of_the_optimum
        values = earlier(roles.box[:, step])
    return known, remainder


def _difference(valued: Factors, visited: Factors) -> tuple[Tensor, Tensor]:
    """E [K, S] and F [S, A, K'], such that W' B' - W B = W E + F B'. A prime marks `valued`.

    F is what least squares cannot explain of W' by W, so it is zero where they share their weights.
    """
    weights = visited.weights.flatten(0, 1)
    inverse = torch.linalg.pinv(weights.T @ weights, rtol=RANK_TOLERANCE, hermitian=True)
    mixes = inverse @ (weights.T @ valued.weights.flatten(0, 1))
    return mixes @ valued.basis - visited.basis, valued.weights - visited.weights @ mixes
