"""The best policy subject to constraints on other values, by column generation.

The (value, utilities) points of all policies form a convex set, and planning for the rewards plus
priced utilities finds its corners. A small linear program mixes the corners found so far, and its
multipliers are the prices for the next one (Dantzig and Wolfe, 1960).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, check_entries
from orl_torch.mdp import MDP
from orl_torch.modes import full_precision
from orl_torch.planning import endless
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Greedy
from orl_torch.planning.endless.ending import NeverEndsError
from orl_torch.planning.precision import checked
from orl_torch.planning.solve import evaluate, occupancy, plan
from orl_torch.tracing import eager

ROUNDING = 1e-12
"""A shortfall or a gain below this, relative to the values, is taken as none."""

LARGEST = 1e14
"""The linear program's solver takes no larger coefficient."""


class InfeasibleError(InputError):
    """No policy meets the constraints."""


class ConstrainedPlan(NamedTuple):
    """A policy [H, S, A], its value and its utility from the start, and each constraint's price.

    For K constraints the last three are tensors: [], [K] and [K]. For one that was given as a
    number they are floats, unless the value has a gradient.
    """

    policy: Tensor
    value: Any
    utility: Any
    multiplier: Any


@eager
@full_precision
def constrained_plan(
    mdp: MDP, utility: Any, threshold: Any, per_step: bool = False
) -> ConstrainedPlan:
    """Maximise the value subject to V_utility >= `threshold`, all from the start distribution.

    Args:
        mdp: without batch axes. It need not have a horizon.
        utility: [S, A], or [H, S, A] with `per_step`. For K constraints, a list or a stack of K.
        threshold: a number, or [K].

    The value is differentiable, twice too, in the MDP, the utilities and the thresholds.
    """
    exact = checked(mdp).to(dtype=torch.float64)
    floors = as_floats("threshold", threshold).to(exact.device, exact.dtype)
    check_entries("threshold", floors, signed=True)
    if floors.ndim > 1 or floors.numel() == 0 or (floors.ndim and _count(utility) != len(floors)):
        raise InputError(
            "threshold must be a number, or hold one for each table in utility, "
            f"not {list(floors.shape)}"
        )
    aims = [
        exact,
        *(exact.with_rewards(x, per_step) for x in (utility if floors.ndim else [utility])),
    ]
    if any(aim.batch_shape for aim in aims):
        raise InputError("constrained planning takes an MDP and utilities without batch axes")
    with torch.no_grad():
        corners = _Corners(aims, floors.reshape(-1).numpy(force=True))
        shares, prices = corners.best_mixture()
        policies = torch.stack(
            [x for x, share in zip(corners.policies, shares, strict=True) if share > 0]
        )
    points = torch.stack([evaluate(aim, policies).value for aim in aims])
    multipliers = floors.new_tensor(prices)
    weights = _binding(
        points[1:], floors.reshape(-1), floors.new_tensor(shares[shares > 0]), multipliers
    )
    value, utilities = points[0] @ weights, points[1:] @ weights
    value = value + multipliers @ (utilities - floors)  # zero, but for a gradient at a corner
    policy = _mix(exact, policies, weights).to(mdp.dtype)
    if floors.ndim:
        return ConstrainedPlan(policy, *(x.to(mdp.dtype) for x in (value, utilities, multipliers)))
    numbers = value, utilities[0], multipliers[0]
    return ConstrainedPlan(
        policy, *(x.to(mdp.dtype) if value.requires_grad else float(x) for x in numbers)
    )


def _count(tables: Any) -> int:
    has_axes = getattr(tables, "ndim", 0) > 0
    return len(tables) if has_axes or isinstance(tables, Sequence) else 0


def _best_policy(mdp: MDP) -> Tensor:
    """Without a horizon or a discount, among the policies that end."""
    if mdp.horizon is not None:
        return plan(mdp).policy
    backup = Backup(mdp.settled(), Greedy())
    found = endless.values(backup, among_ending=True)
    return endless.with_ties(backup, found).policy(found.v, 0)


class _Corners:
    """Deterministic `policies`, and their `points`: the value of each of the `aims`."""

    def __init__(self, aims: list[MDP], floors: Any) -> None:
        self.aims = aims
        self.floors = floors
        self.policies: list[Tensor] = []
        self.points: list[Any] = []
        self.shares = np.ones(1)

    def best_mixture(self) -> tuple[Any, Any]:
        """Each policy's share of the episodes, and the constraints' multipliers."""
        self._add(np.eye(len(self.aims))[0])
        try:
            shortfall, prices = self._generate(feasible=False)
            if shortfall > ROUNDING:
                raise InfeasibleError(self._shortfall(prices))
            prices = self._generate(feasible=True, slack=max(shortfall, 0))[1]
        except NeverEndsError as error:
            raise NeverEndsError(f"with the utilities as rewards, {error.args[0]}") from error
        return np.pad(self.shares, (0, len(self.points) - len(self.shares))), prices

    def _add(self, prices: Any) -> Any:
        priced = sum(float(x) * aim.rewards for x, aim in zip(prices, self.aims, strict=True))
        self.policies.append(_best_policy(self.aims[0].with_rewards(priced, per_step=True)))
        self.points.append(
            np.array([float(evaluate(x, self.policies[-1]).value) for x in self.aims])
        )
        return self.points[-1]

    def _generate(self, feasible: bool, slack: float = 0.0) -> tuple[float, Any]:
        """Adds corners while they raise the value or, until `feasible`, lower the shortfall."""
        while True:
            sizes = self._sizes()
            shortfall, prices = self._mixture(sizes, feasible, slack)
            if (self._sizes() < sizes / 1000).any():  # the linear program was too coarse
                shortfall, prices = self._mixture(self._sizes(), feasible, slack)
            if not feasible and shortfall <= 0:
                return shortfall, prices
            known, weights = np.array(self.points), np.append(float(feasible), prices)
            gain = self._add(weights) @ weights - (known @ weights).max()
            if gain <= ROUNDING * (self._sizes() @ weights):
                return shortfall, prices

    def _sizes(self) -> Any:
        """Of each aim in the present mixture. Another corner may have a huge penalty."""
        points = abs(np.array(self.points))
        sizes = np.maximum(self.shares @ points[: len(self.shares)], abs(np.append(0, self.floors)))
        least = points.min(0, initial=np.inf, where=points > 0)
        return np.where(sizes > 0, sizes, np.nan_to_num(least, posinf=1))

    def _mixture(self, sizes: Any, feasible: bool, slack: float) -> tuple[float, Any]:
        """The linear program, over the `shares` and the largest shortfall in units of `sizes`."""
        from scipy.optimize import linprog  # slow to import

        points = np.array(self.points).T
        excess = (points[1:] - self.floors[:, None]) / sizes[1:, None]
        count = points.shape[1]
        costs = np.append(-points[0] / sizes[0], 0) if feasible else np.eye(count + 1)[-1]
        found: Any = linprog(
            costs.clip(-LARGEST, LARGEST),
            -np.column_stack([excess.clip(-LARGEST, LARGEST), np.ones(len(excess))]),
            np.zeros(len(excess)),
            [[1] * count + [0]],
            [1],
            [(0, None)] * count + [(slack, slack) if feasible else (-1, None)],
            method="highs-ds",
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        if not found.success:
            raise InputError("the rewards and utilities span too many orders of magnitude to mix")
        prices = (-found.ineqlin.marginals).clip(min=0) / sizes[1:]
        self.shares = found.x[:-1].clip(min=0)
        return found.x[-1], prices * sizes[0] if feasible else prices

    def _shortfall(self, prices: Any) -> str:
        for number, (aim, floor) in enumerate(zip(self.aims[1:], self.floors, strict=True)):
            if (
                prices[number] > 0
                and (most := float(evaluate(aim, _best_policy(aim)).value)) < floor
            ):
                which = f" of utility {number}" if len(prices) > 1 else ""
                return f"no policy reaches the threshold {floor:.9g}{which}: the most is {most:.9g}"
        conflict = ", ".join(map(str, prices.nonzero()[0]))
        return f"no policy reaches the thresholds of the utilities {conflict} together"


def _binding(utilities: Tensor, floors: Tensor, shares: Tensor, prices: Tensor) -> Tensor:
    """`shares` [N], as a function of `utilities` [K, N] that meets the priced `floors`."""
    excess = (utilities - floors.unsqueeze(-1))[prices > 0]
    sizes = utilities.detach()[prices > 0].abs().amax(-1, keepdim=True).clamp(min=1e-300)
    rows = torch.cat([excess / sizes, torch.ones_like(shares).unsqueeze(0)])
    wanted = torch.eye(len(rows), dtype=rows.dtype, device=rows.device)[-1]
    result: Tensor = shares + torch.linalg.pinv(rows, rtol=ROUNDING) @ (wanted - rows @ shares)
    return result


@torch.no_grad()
def _mix(mdp: MDP, policies: Tensor, shares: Tensor) -> Tensor:
    """The Markov policy with the visits of following each of `policies` by its share."""
    visits = torch.tensordot(shares.clamp(min=0), occupancy(mdp, policies), 1)
    mass = visits.sum(-1, keepdim=True)
    return torch.where(mass > 0, visits / mass, policies[-1])
