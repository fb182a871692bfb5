"""`PolicySearch`'s backward pass as one Triton launch, with a team for each candidate."""

from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from orl_torch.metrics.comparison import Comparison
from orl_torch.planning.backends.triton.factors import terms_of
from orl_torch.planning.backends.triton.launching import entry_point, jit, launch_teams
from orl_torch.planning.backends.triton.loops import end_at_zero, tile_states
from orl_torch.planning.backends.triton.operands import Batch, Model, Table
from orl_torch.planning.backends.triton.products import expect, hold, prepare
from orl_torch.planning.backends.triton.rules import first_action
from orl_torch.planning.backends.triton.sweeps import tiling_for
from orl_torch.planning.backends.triton.team import at, member_index
from orl_torch.planning.backends.triton.tiling import power_of_two


class _Side(NamedTuple):
    """One of the two models, the weight [B, H, S] of its Q in a state's score, and room for V."""

    model: Model
    rewards: Table
    weights: Table
    v: Table


def improve(
    pair: Comparison, weights: tuple[Tensor, Tensor], floor: Tensor | None
) -> tuple[Tensor, Tensor]:
    """As `policy_search.improve`."""
    models = pair.fitted, pair.true
    batch = Batch(pair.true, (len(weights[0]),))
    terms = [terms_of(mdp.kernel, transposed=False) for mdp in models]
    tiling = tiling_for(batch, [*terms[0], *terms[1]], power_of_two(pair.actions))
    widths = tiling.widths[: len(terms[0])], tiling.widths[len(terms[0]) :]
    sides = []
    for mdp, own_terms, own_widths, weight in zip(models, terms, widths, weights, strict=True):
        model = batch.model(mdp, own_terms, tiling._replace(widths=own_widths))
        v = batch.table(batch.empty(pair.horizon + 1, pair.states), 1)
        sides.append(_Side(model, batch.table(mdp.rewards, 2), batch.table(weight, 1), v))
    policy = batch.empty(pair.horizon, pair.states, pair.actions)
    errors = batch.empty(1, pair.states, pair.actions)
    launch_teams(
        _improve, batch, tiling, *sides, batch.table(pair.true.allowed, 2), batch.table(floor, 1),
        batch.table(policy, 2), batch.table(errors, 2), float(pair.true.scalar_discount),
    )  # fmt: skip
    return policy, errors.squeeze(1)


@entry_point("H")
def _improve(
    fitted: _Side, true: _Side, allowed: Table, floor: Table, policy: Table, errors: Table,
    discount: tl.float64, spans: tl.tuple, counters: tl.tensor, H: tl.int32,
    S: tl.constexpr, A: tl.constexpr, BS: tl.constexpr, BA: tl.constexpr, HELD: tl.constexpr,
) -> None:  # fmt: skip
    gamma = tl.full([], discount, tl.float64)
    member = member_index(spans)
    a = tl.arange(0, BA)[None, :]
    own = tile_states(tl.program_id(1), BS)
    fitted_held = hold(fitted.model, member, own, a, A) if HELD else None
    true_held = hold(true.model, member, own, a, A) if HELD else None
    end_at_zero(fitted.v, member, H, S, BS)
    end_at_zero(true.v, member, H, S, BS)
    meetings = 0
    for done in range(H):
        step = H - 1 - done
        later = step + 1
        meetings = prepare(fitted.model, fitted.v, member, step, later, counters, meetings, False)
        meetings = prepare(true.model, true.v, member, step, later, counters, meetings, False)
        for tile in range(tl.program_id(1), tl.cdiv(S, BS), tl.num_programs(1)):
            s = own if HELD else tile_states(tile, BS)
            pair, live = s * A + a, (s < S) & (a < A)
            real = live & tl.load(at(allowed, member, step) + pair, live, 0)
            fitted_q, ours = _action_values(fitted, fitted_held, member, step, gamma, s, a, S, A)
            true_q, theirs = _action_values(true, true_held, member, step, gamma, s, a, S, A)
            score = tl.where(real, ours * fitted_q - theirs * true_q, float("-inf"))
            if floor is None:
                chance = (a == _argmax(score, a)).to(tl.float64)
            else:
                best = tl.max(tl.where(real, fitted_q, float("-inf")), 1, keep_dims=True)
                limit = tl.maximum(best - tl.load(at(floor, member, step) + s, s < S, 0.0), 0.0)
                chance = _best_mixture(score, best - fitted_q, limit, a)
            tl.store(at(policy, member, step) + pair, chance, live)
            fitted_v = tl.sum(chance * fitted_q, 1, keep_dims=True)
            true_v = tl.sum(chance * true_q, 1, keep_dims=True)
            tl.store(at(fitted.v, member, step) + s, fitted_v, s < S)
            tl.store(at(true.v, member, step) + s, true_v, s < S)
            tl.store(at(errors, member, 0) + pair, fitted_q - true_q, live & (step == 0))


@jit
def _action_values(
    side: _Side, held: tl.tuple, member: tl.tuple, step: tl.tensor, discount: tl.tensor,
    s: tl.tensor, a: tl.tensor, S: tl.constexpr, A: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Q [BS, BA], which is zero in terminal states, and its weight [BS, 1]."""
    reward = tl.load(at(side.rewards, member, step) + s * A + a, (s < S) & (a < A), 0.0)
    weight = tl.load(at(side.weights, member, step) + s, s < S, 0.0)
    ended = tl.load(side.model.terminal + s, s < S, 1)
    expected, _ = expect(side.model, held, side.v, member, step, s, a, S, A, False)
    return tl.where(ended | (a >= A), 0.0, reward + discount * expected), weight


@jit
def _best_mixture(score: tl.tensor, cost: tl.tensor, limit: tl.tensor, a: tl.tensor) -> tl.tensor:
    """As `mixtures.best_mixture`."""
    affordable = cost <= limit
    cheap = _argmax(tl.where(affordable, score, float("-inf")), a)
    slopes = tl.where(affordable, float("-inf"), _slopes(score, cost, a == cheap))
    dear = _argmax(slopes, a)
    better = _argmax(tl.where(affordable, -_slopes(score, cost, a == dear), float("-inf")), a)
    cheap = tl.where(_pick(slopes, a == dear) > 0, better, cheap)
    slopes = tl.where(affordable, float("-inf"), _slopes(score, cost, a == cheap))
    dear = _argmax(slopes, a)
    low = _pick(cost, a == cheap)
    high = _pick(cost, a == dear)
    share = tl.where(_pick(slopes, a == dear) > 0, (limit - low) / (high - low), 0.0)
    return tl.where(a == cheap, 1 - share, 0.0) + tl.where(a == dear, share, 0.0)


@jit
def _slopes(score: tl.tensor, cost: tl.tensor, origin: tl.tensor) -> tl.tensor:
    """Of the lines from the action that `origin` flags to each of the others."""
    return (score - _pick(score, origin)) / (cost - _pick(cost, origin))


@jit
def _pick(numbers: tl.tensor, flag: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(flag, numbers, 0.0), 1, keep_dims=True)


@jit
def _argmax(numbers: tl.tensor, a: tl.tensor) -> tl.tensor:
    return first_action(numbers == tl.max(numbers, 1, keep_dims=True), a)
