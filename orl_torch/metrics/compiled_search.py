"""`PolicySearch`'s backward pass as a compiled loop, for eight candidates side by side."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from orl_torch.metrics.comparison import Comparison
from orl_torch.planning.backends.compiled.batches import Batch, Table
from orl_torch.planning.backends.compiled.factors import Factoring, Factors
from orl_torch.planning.backends.compiled.jit import helper
from orl_torch.planning.backends.compiled.lanes import where
from orl_torch.planning.backends.compiled.loops import at
from orl_torch.planning.backends.compiled.memory import aligned, filled, packed
from orl_torch.planning.backends.compiled.products import ONE, expect
from orl_torch.planning.backends.sizes import step_work


def improve(
    pair: Comparison, weights: tuple[Tensor, Tensor], floor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As `policy_search.improve`."""
    batch, models = Batch((len(weights[0]),), (), 8), (pair.fitted, pair.true)
    kernels = [Factoring(mdp.kernel, batch) for mdp in models]
    sides = [
        (
            kernel.factors,
            mdp.terminal.contiguous().numpy(),
            batch.table(mdp.rewards, 2),
            batch.table(weight, 1),
        )
        for kernel, mdp, weight in zip(kernels, models, weights, strict=True)
    ]
    policy, chances = batch.empty(pair.horizon, pair.states, pair.actions)
    errors, differences = batch.empty(1, pair.states, pair.actions)
    barred = batch.table(torch.where(pair.true.allowed, 0, -inf), 2)
    limits = batch.nothing if floor is None else batch.table(floor, 1)
    space = sum(kernel.factors.size for kernel in kernels) + 2 * pair.actions
    work = pair.horizon * sum(step_work(mdp.kernel) for mdp in models)
    settings = pair.horizon, pair.true.discount
    batch.run(_improve, space, work, *sides, barred, limits, chances, differences, *settings)
    return policy, errors.squeeze(1)


def _improve(
    lanes: Any, first: int, last: int, space: Any,
    fitted: Any, true: Any, barred: Table, floor: Table, policy: Table, errors: Table,
    horizon: int, discount: float,
) -> None:  # fmt: skip
    states, actions, fitted_v = fitted[0].states, fitted[0].actions, aligned(space, lanes)
    true_v = fitted_v + fitted[0].size
    fitted_q, true_q, score = (
        fitted_v + fitted[0].pairs_at,
        true_v + true[0].pairs_at,
        true_v + true[0].size,
    )
    cost = score + actions
    for group in range(first, last):
        for state in range(states):
            fitted_v[state] = true_v[state] = 0.0
        for step in range(horizon - 1, -1, -1):
            _action_values(fitted[0], fitted[1], fitted[2], group, step, discount, fitted_v, lanes)
            _action_values(true[0], true[1], true[2], group, step, discount, true_v, lanes)
            fitted_weight, true_weight = (
                at(fitted[3], group, step, lanes),
                at(true[3], group, step, lanes),
            )
            chances, mask = at(policy, group, step, lanes), _shared(barred, step)
            for state in range(states):
                row, ours, theirs = state * actions, fitted_weight[state], true_weight[state]
                best = filled(score, -inf)
                for a in range(actions):
                    score[a] = ours * fitted_q[row + a] - theirs * true_q[row + a] + mask[row + a]
                    best = where(fitted_q[row + a] + mask[row + a] > best, fitted_q[row + a], best)
                for a in range(actions):
                    cost[a] = best - fitted_q[row + a]
                limit = (
                    best - at(floor, group, step, lanes)[state]
                    if len(floor.flat)
                    else filled(score, inf)
                )
                cheap, dear, share = _mixture(
                    score, cost, where(limit > 0.0, limit, 0.0), actions, len(floor.flat)
                )
                ours = theirs = filled(score, 0.0)
                for a in range(actions):
                    chance = where(cheap != float(a), 0.0, 1.0 - share) + where(
                        dear != float(a), 0.0, share
                    )
                    chances[row + a] = chance
                    ours, theirs = (
                        ours + chance * fitted_q[row + a],
                        theirs + chance * true_q[row + a],
                    )
                fitted_v[state], true_v[state] = ours, theirs
        for i in range(states * actions):
            at(errors, group, 0, lanes)[i] = fitted_q[i] - true_q[i]


@helper
def _shared(table: Table, step: int) -> Any:
    """One step of a table that has no batch axes."""
    return packed(table.flat, ONE) + step * table.stride


@helper
def _action_values(
    kernel: Factors, terminal: Any, rewards: Table, group: int, step: int, discount: float,
    space: Any, lanes: Any,
) -> None:  # fmt: skip
    expect(kernel, group, step, space, space, lanes)
    q, paid = space + kernel.pairs_at, _shared(rewards, step)
    for state in range(kernel.states):
        for i in range(state * kernel.actions, (state + 1) * kernel.actions):
            q[i] = filled(q, 0.0) if terminal[state] else paid[i] + discount * q[i]


@helper
def _mixture(score: Any, cost: Any, limit: Any, actions: int, limited: int) -> Any:
    """As `mixtures.best_mixture`: the cheap action, the dear one, and the latter's share."""
    none = filled(score, 0.0)
    cheap, top, low = none, none - inf, none
    for a in range(actions):
        leads = (cost[a] <= limit) & (score[a] > top)
        cheap, top, low = (
            where(leads, float(a), cheap),
            where(leads, score[a], top),
            where(leads, cost[a], low),
        )
    if not limited:
        return cheap, none, none
    price, _, peak, high = _tangent(score, cost, limit, actions, top, low, 1.0)
    _, other, its_top, its_low = _tangent(score, cost, limit, actions, peak, high, -1.0)
    mixes = price > 0.0
    cheap, top, low = (
        where(mixes, other, cheap),
        where(mixes, its_top, top),
        where(mixes, its_low, low),
    )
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
