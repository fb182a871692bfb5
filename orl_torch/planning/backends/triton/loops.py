"""The two sweeps, each as one launch over all steps. They mirror `planning.sweeps`.

The grid is [members, team], and a tile has `BS` states and `BA` actions. With `HELD`, a program has
one tile, and keeps its entries in registers.
"""

import triton.language as tl

from orl_torch.planning.backends.triton.launching import entry_point, jit
from orl_torch.planning.backends.triton.operands import Model, Table
from orl_torch.planning.backends.triton.products import expect, hold, prepare, push, store_scaled
from orl_torch.planning.backends.triton.rules import (
    FIXED,
    SOFT,
    first_action,
    greedy_value,
    soft_value,
)
from orl_torch.planning.backends.triton.team import at, member_index


@entry_point("H")
def backward(
    model: Model, rewards: Table, allowed: Table, given: Table, v: Table, policy: Table,
    discount: tl.float64, temperature: tl.float64, coldness: tl.float64, tie: tl.float64,
    spans: tl.tuple, counters: tl.tensor, H: tl.int32,
    RULE: tl.constexpr, SOLVES: tl.constexpr, VARIES: tl.constexpr,
    S: tl.constexpr, A: tl.constexpr, BS: tl.constexpr, BA: tl.constexpr, HELD: tl.constexpr,
) -> None:  # fmt: skip
    """Fills `v` if it `SOLVES`, and otherwise reads it. Fills `policy`, if there is one.

    `VARIES` says whether the rewards, the mask or the `given` policy differ by step.
    """
    DTYPE: tl.constexpr = v.data.dtype.element_ty
    SIZES: tl.constexpr = policy is not None and RULE != SOFT
    gamma = tl.full([], discount, DTYPE)
    member = member_index(spans)
    a = tl.arange(0, BA)[None, :]
    own = tile_states(tl.program_id(1), BS)
    held = hold(model, member, own, a, A) if HELD else None
    if HELD and not VARIES:
        kept = _choices(model, rewards, allowed, given, member, 0, own, a, S, A)
    if SOLVES:
        end_at_zero(v, member, H, S, BS)
    meetings = 0
    for done in range(H):
        step = H - 1 - done
        meetings = prepare(model, v, member, step, step + 1, counters, meetings, SIZES)
        for tile in range(tl.program_id(1), tl.cdiv(S, BS), tl.num_programs(1)):
            s = own if HELD else tile_states(tile, BS)
            if HELD and not VARIES:
                reward, real, chance, ended = kept
            else:
                reward, real, chance, ended = _choices(
                    model, rewards, allowed, given, member, step, s, a, S, A
                )
            expected, sizes = expect(model, held, v, member, step, s, a, S, A, SIZES)
            q = tl.where(ended, 0.0, reward + gamma * expected)
            if RULE == FIXED:
                value = tl.sum(tl.where(real, chance * q, 0.0), 1, keep_dims=True)
            elif RULE == SOFT:
                q = tl.where(real, q, float("-inf"))
                scales = tl.full([], temperature, DTYPE), tl.full([], coldness, DTYPE)
                value, chance = soft_value(q, scales[0], scales[1])
            else:
                value = greedy_value(tl.where(real, q, float("-inf")))
                rounding = tl.full([], tie, DTYPE) * (tl.abs(reward) + gamma * sizes)
                chance = (a == first_action(real & (q >= value - rounding), a)).to(DTYPE)
            if SOLVES:
                tl.store(at(v, member, step) + s, tl.where(ended, 0.0, value), s < S)
            if policy is not None:
                tl.store(at(policy, member, step) + s * A + a, chance, (s < S) & (a < A))


@entry_point("H", "inflows")
def forward(
    model: Model, policy: Table, inflow: Table, mass: Table, visits: Table,
    discount: tl.float64, inflows: tl.int32, spans: tl.tuple, counters: tl.tensor, H: tl.int32,
    S: tl.constexpr, A: tl.constexpr, BS: tl.constexpr, BA: tl.constexpr, HELD: tl.constexpr,
) -> None:  # fmt: skip
    """Fills the `mass` on states and the `visits` to pairs. `inflow` has `inflows` steps."""
    DTYPE: tl.constexpr = mass.data.dtype.element_ty
    gamma = tl.full([], discount, DTYPE)
    member = member_index(spans)
    a = tl.arange(0, BA)[None, :]
    own = tile_states(tl.program_id(1), BS)
    held = hold(model, member, own, 0, 1) if HELD else None
    meetings = 0
    for step in range(H):
        if step > 0:
            meetings = prepare(model, visits, member, step - 1, step - 1, counters, meetings, False)
        for tile in range(tl.program_id(1), tl.cdiv(S, BS), tl.num_programs(1)):
            s = own if HELD else tile_states(tile, BS)
            pair, live = s * A + a, (s < S) & (a < A)
            chance = tl.load(at(policy, member, step) + pair, live, 0.0)
            ended = tl.load(model.terminal + s, s < S, 1)
            here = tl.load(at(inflow, member, step) + s, (s < S) & (step < inflows), 0.0)
            if step > 0:
                here += gamma * push(model, held, visits, member, step - 1, s)
            here = tl.where(ended, 0.0, here)
            flow = here * chance
            tl.store(at(mass, member, step) + s, here, s < S)
            tl.store(at(visits, member, step) + pair, flow, live)
            store_scaled(model, flow, member, step, s, a, S, A)


@jit
def tile_states(tile: tl.tensor, BS: tl.constexpr) -> tl.tensor:
    """The states [BS, 1] of a tile."""
    return tile * BS + tl.arange(0, BS)[:, None]


@jit
def end_at_zero(
    v: Table, member: tl.tuple, H: tl.tensor, S: tl.constexpr, BS: tl.constexpr
) -> None:  # fmt: skip
    """Stores V_H = 0 in this program's tiles."""
    for tile in range(tl.program_id(1), tl.cdiv(S, BS), tl.num_programs(1)):
        s = tile_states(tile, BS)
        tl.store(at(v, member, H) + s, 0.0, s < S)


@jit
def _choices(
    model: Model, rewards: Table, allowed: Table, given: Table, member: tl.tuple, step: tl.tensor,
    s: tl.tensor, a: tl.tensor, S: tl.constexpr, A: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """A tile's rewards, the pairs that may be taken, their `given` chances, and where it ends."""
    pair, live = s * A + a, (s < S) & (a < A)
    reward = tl.load(at(rewards, member, step) + pair, live, 0.0)
    real = live
    if allowed is not None:
        real = live & tl.load(at(allowed, member, step) + pair, live, 0)
    chance = tl.zeros(reward.shape, reward.dtype)
    if given is not None:
        chance = tl.load(at(given, member, step) + pair, live, 0.0)
    return reward, real, chance, tl.load(model.terminal + s, s < S, 1)
