"""`PolicySearch`'s backward pass as a compiled loop, for eight candidates side by side."""

from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.metrics.comparison import Comparison
from orl_torch.planning.backends.numba.batches import Batch, Table
from orl_torch.planning.backends.numba.factors import Factoring, Factors
from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import where
from orl_torch.planning.backends.numba.loops import at
from orl_torch.planning.backends.numba.memory import aligned, filled, packed
from orl_torch.planning.backends.numba.products import ONE, expect
from orl_torch.planning.backends.sizes import step_work


class _Side(NamedTuple):
    """One of the two models, and the weight [B, H, S] of its Q in a state's score."""

    kernel: Factors
    terminal: Any
    rewards: Table
    weights: Table


def improve(
    pair: Comparison, weights: tuple[Tensor, Tensor], floor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As `policy_search.improve`."""
    batch, models = Batch((len(weights[0]),), (), 8), (pair.fitted, pair.true)
    kernels, sides = [Factoring(mdp.kernel, batch) for mdp in models], []
    for kernel, mdp, weight in zip(kernels, models, weights, strict=True):
        tables = batch.table(mdp.rewards, 2), batch.table(weight, 1)
        sides.append(_Side(kernel.factors, mdp.terminal.contiguous().numpy(), *tables))
    policy, chances = batch.empty(pair.horizon, pair.states, pair.actions)
    errors, differences = batch.empty(1, pair.states, pair.actions)
    barred = batch.table(torch.where(pair.true.allowed, 0, -inf), 2)
    floors = batch.nothing if floor is None else batch.table(floor, 1)
    space = sum(kernel.factors.size for kernel in kernels) + 2 * pair.actions
    work = pair.horizon * sum(step_work(mdp.kernel) for mdp in models)
    args = (
        *sides,
        barred,
        floors,
        chances,
        differences,
        pair.horizon,
        float(pair.true.scalar_discount),
    )
    batch.run(_improve, space, work, args, kernels)
    return policy, errors.squeeze(1)


def _improve(
    lanes: Any, first: int, last: int, space: Any,
    fitted: _Side, true: _Side, barred: Table, floor: Table, policy: Table, errors: Table,
    horizon: int, discount: float,
) -> None:  # fmt: skip
    states, actions, limited = fitted.kernel.states, fitted.kernel.actions, len(floor.flat) > 0
    fitted_v = aligned(space, lanes)
    fitted_q, true_v = fitted_v + fitted.kernel.pairs_at, fitted_v + fitted.kernel.size
    true_q, score = true_v + true.kernel.pairs_at, true_v + true.kernel.size
    cost = score + actions
    for group in range(first, last):
        for state in range(states):
            fitted_v[state] = true_v[state] = 0.0
        for step in range(horizon - 1, -1, -1):
            _action_values(fitted, group, step, discount, fitted_v, lanes)
            _action_values(true, group, step, discount, true_v, lanes)
            fitted_w = at(fitted.weights, group, step, lanes)
            true_w, lowest = at(true.weights, group, step, lanes), at(floor, group, step, lanes)
            chances, mask = at(policy, group, step, lanes), _shared(barred, step)
            for state in range(states):
                row, best = state * actions, filled(score, -inf)
                ours, theirs = fitted_w[state], true_w[state]
                for a in range(actions):
                    score[a] = ours * fitted_q[row + a] - theirs * true_q[row + a] + mask[row + a]
                    best = where(fitted_q[row + a] + mask[row + a] > best, fitted_q[row + a], best)
                for a in range(actions):
                    cost[a] = best - fitted_q[row + a]
                limit = best - lowest[state] if limited else filled(score, inf)
                limit = where(limit > 0.0, limit, 0.0)
                cheap, dear, share = _mixture(score, cost, limit, actions, limited)
                fitted_v[state] = true_v[state] = 0.0
                for a in range(actions):
                    chance = where(cheap != float(a), 0.0, 1.0 - share)
                    chances[row + a] = chance = chance + where(dear != float(a), 0.0, share)
                    fitted_v[state] += chance * fitted_q[row + a]
                    true_v[state] += chance * true_q[row + a]
        for i in range(states * actions):
            at(errors, group, 0, lanes)[i] = fitted_q[i] - true_q[i]


@helper
def _shared(table: Table, step: int) -> Any:
    """One step of a table that has no batch axes."""
    return packed(table.flat, ONE) + step * table.stride


@helper
def _action_values(side: _Side, group: int, step: int, discount: float, v: Any, lanes: Any) -> None:
    """From `v` at the start of a workspace, Q in its place for the pairs."""
    kernel = side.kernel
    expect(kernel, group, step, v, v, lanes)  # groups of eight use no panels
    q, paid = v + kernel.pairs_at, _shared(side.rewards, step)
    for state in range(kernel.states):
        for i in range(state * kernel.actions, (state + 1) * kernel.actions):
            q[i] = filled(q, 0.0) if side.terminal[state] else paid[i] + discount * q[i]


@helper
def _mixture(score: Any, cost: Any, limit: Any, actions: int, limited: bool) -> Any:
    """As `mixtures.best_mixture`: the cheap action, the dear one, and the latter's share."""
    none = filled(score, 0.0)
    cheap, top, low = none, none - inf, none
    for a in range(actions):
        leads = (cost[a] <= limit) & (score[a] > top)
        cheap = where(leads, float(a), cheap)
        top, low = where(leads, score[a], top), where(leads, cost[a], low)
    if not limited:
        return cheap, none, none
    price, _, peak, high = _tangent(score, cost, limit, actions, top, low, 1.0)
    _, other, its_top, its_low = _tangent(score, cost, limit, actions, peak, high, -1.0)
    mixes = price > 0.0
    cheap = where(mixes, other, cheap)
    top, low = where(mixes, its_top, top), where(mixes, its_low, low)
    price, dear, _, high = _tangent(score, cost, limit, actions, top, low, 1.0)
    return cheap, dear, where(price > 0.0, (limit - low) / (high - low), 0.0)


@helper
def _tangent(score: Any, cost: Any, limit: Any, actions: int, y: Any, x: Any, side: float) -> Any:
    """From (x, y), the steepest line to a dear action or, on `side` -1, flattest to a cheap one.

    Gives `side` times its slope, and that action with its score and its cost.
    """
    action = its_score = its_cost = filled(score, 0.0)
    steepest = action - inf
    for a in range(actions):
        slope = side * (score[a] - y) / (cost[a] - x)
        leads = (cost[a] > limit if side > 0 else cost[a] <= limit) & (slope > steepest)
        steepest, action = where(leads, slope, steepest), where(leads, float(a), action)
        its_score, its_cost = where(leads, score[a], its_score), where(leads, cost[a], its_cost)
    return steepest, action, its_score, its_cost
