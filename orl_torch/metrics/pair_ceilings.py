"""Proved ceilings from bounds on V(s) - V(t) for every two states. See docs/proofs.md.

A box around V grows with the horizon, but differences stay small in an MDP that mixes. These
bounds compare every two rows, so they are for small MDPs and use full tables. State S is a sink
of value zero that takes the lost mass.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.metrics.budget import STEP_OVERHEAD
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.transport import Transport

MAX_NUMBERS = 2**24

ROUNDING = 2**-39
"""Added to every bound at each step, relative to the values.

Chaining two bounds adds their errors, so one that rounding left too low would double each step.
"""


def cost(pair: Comparison, sweeps: int) -> float:
    """The work of either ceiling."""
    points = pair.states + 1
    numbers = (points * pair.actions) ** 2 * points
    work = pair.horizon * (sweeps + 3) * (numbers * (points + 20) + STEP_OVERHEAD)
    return work if numbers <= MAX_NUMBERS else math.inf


class _Step(NamedTuple):
    """Rows [S+1, A, S+1] that sum to one, and rewards [S+1, A]. Terminal rows go to the sink."""

    rows: Tensor
    rewards: Tensor

    @classmethod
    def of(cls, mdp: MDP, step: int) -> "_Step":
        shape, ended = (mdp.states, mdp.actions), mdp.terminal.unsqueeze(-1)
        rows = mdp.kernel.at(step).to_dense().reshape(*shape, -1).masked_fill(ended[..., None], 0)
        rows = pad(rows, (0, 0, 0, 0, 0, 1))
        rewards = at_step(mdp.rewards, step).reshape(shape).masked_fill(ended, 0)
        return cls(
            torch.cat([rows, 1 - rows.sum(-1, keepdim=True)], -1), pad(rewards, (0, 0, 0, 1))
        )


def _backwards(pair: Comparison, *mdps: MDP) -> Iterator[tuple[int, bool, list[_Step]]]:
    """Each step from the last, whether its rows are new, and the `mdps` at that step."""
    for step in reversed(range(pair.horizon)):
        yield step, pair.per_step or step + 1 == pair.horizon, [_Step.of(mdp, step) for mdp in mdps]


def policy_ceiling(pair: Comparison, policies: PolicyClass, sweeps: int) -> float:
    """A bound on max |Q^_1 - Q_1| over `policies`."""
    points, discount = pair.states + 1, pair.true.scalar_discount
    spreads = [pair.zeros(points, points)] * 2  # of V^, then of V
    errors = [pair.zeros(points)] * 2  # bounds on V^ - V, then on V - V^
    sides = (0, 1), (1, 0)
    slack = ROUNDING * float(torch.stack([policies.fitted_box, policies.true_box]).abs().max())
    for step, new, models in _backwards(pair, pair.fitted, pair.true):
        if new:
            apart = [Transport(models[i].rows - models[j].rows, sweeps) for i, j in sides]
            within = [Transport(_between(model.rows), sweeps) for model in models]
        bounds = []
        for one, other in sides:
            error, first, second = errors[one], models[one], models[other]
            across = (error[:, None] + spreads[other]).minimum(spreads[one] + error)
            common = pad(first.rows.minimum(second.rows)[..., :-1], (0, 1))
            later = common @ error + apart[one](across)
            bounds.append(first.rewards - second.rewards + discount * later)
        if step > 0:
            errors = [_largest(policies, bound + slack, step) for bound in bounds]
            spreads = [
                _spread(
                    policies, _between(model.rewards) + discount * transport(spread) + slack, step
                )
                for model, transport, spread in zip(models, within, spreads, strict=True)
            ]
            spreads = _tighten(spreads, errors, pad(policies.fitted_box[:, step] + slack, (0, 1)))
    return float((torch.stack(bounds)[:, :-1] * pair.first).max())


def _largest(policies: PolicyClass, score: Tensor, step: int) -> Tensor:
    """`policies.largest` for [..., S+1, A], where all actions of the sink are alike."""
    states = policies.largest(score[..., :-1, :], step)
    return torch.cat([states, score[..., -1:, 0]], -1)


def _spread(policies: PolicyClass, gaps: Tensor, step: int) -> Tensor:
    """Bounds [S+1, S+1] on V(s) - V(t) at `step`, from the `gaps` that bound Q(s, a) - Q(t, b)."""
    over_second = _largest(policies, gaps, step).permute(2, 0, 1)
    return _largest(policies, over_second, step).T.clone().fill_diagonal_(0)


def _between(table: Tensor) -> Tensor:
    """table[s, a] - table[t, b]: [S+1, A, ...] to [S+1, A, S+1, A, ...]."""
    return table[:, :, None, None] - table


def _tighten(spreads: list[Tensor], errors: list[Tensor], box: Tensor) -> list[Tensor]:
    """Each model's differences are also bounded through the other's, and through a third state."""
    fitted = spreads[0].minimum(box[0][:, None] + box[1])
    true = spreads[1].minimum(errors[1][:, None] + fitted + errors[0])
    fitted = fitted.minimum(errors[0][:, None] + true + errors[1])
    return [_shortcut(fitted), _shortcut(true)]


def _shortcut(spread: Tensor) -> Tensor:
    return (spread[:, :, None] + spread).amin(1)


def reward_ceiling(pair: Comparison, sweeps: int, rival: float = math.inf) -> float:
    """A bound on the suboptimality of the fitted plan, over all rewards in [0, 1].

    `regret[s, t]` bounds (V* - V^*)(s) + (V^* - V^pi)(t); its diagonal is the suboptimality.
    In a stationary MDP that grows with each step, so once it has passed a `rival` bound we give up.
    """
    points, discount = pair.states + 1, pair.true.scalar_discount
    spread, regret = pair.zeros(points, points), pair.zeros(points, points)
    ones = pair.zeros(pair.states, pair.actions) + 1
    stationary = not pair.per_step and pair.true.allowed.ndim == 2
    units = pair.true.with_rewards(ones), pair.fitted.with_rewards(ones)
    for step, new, (true, fitted) in _backwards(pair, *units):
        if new:
            tables = true.rows - fitted.rows, true.rows, fitted.rows
            apart, in_true, in_fitted = (Transport(_between(rows), sweeps) for rows in tables)
            common = true.rows[:, :, None, None].minimum(true.rows)
        masked = ~pad(pair.allowed(step), (0, 0, 0, 1), value=True)
        either = masked[:, :, None, None] | masked
        drift, carried = apart(spread), common @ regret.diagonal() + in_true(regret)
        unpaid = true.rewards - fitted.rewards  # where only one model has ended
        unpaid = unpaid.clamp(min=0)[:, :, None, None] - unpaid.clamp(max=0)
        regret = (unpaid + discount * (drift + carried)).masked_fill(either, -math.inf).amax((1, 3))
        if stationary and regret.diagonal().max() > rival:
            return math.inf
        gaps = discount * in_fitted(spread) + ROUNDING * pair.horizon
        gaps = gaps.masked_fill(masked, math.inf).amin(3) + fitted.rewards[:, :, None]
        gaps = gaps.masked_fill(masked[:, :, None], -math.inf).amax(1)
        if stationary:  # one more step adds at most 1 to V(s), so s may wait while t comes to it
            chase = (fitted.rows @ spread.T).masked_fill(masked[..., None], math.inf).amin(1).T
            gaps = gaps.minimum(1 + discount * chase + ROUNDING * pair.horizon)
        spread = _shortcut(gaps.fill_diagonal_(0))
    return float(regret.diagonal().max())
