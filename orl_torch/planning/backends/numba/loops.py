"""The two sweeps over all steps, for a group of lanes at a time. They mirror `planning.sweeps`."""

from math import inf
from typing import Any

from orl_torch.planning.backends.numba.batches import Table
from orl_torch.planning.backends.numba.factors import Factors
from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import where
from orl_torch.planning.backends.numba.memory import aligned, apart, filled, packed
from orl_torch.planning.backends.numba.products import ONE, expect, lay_out, push
from orl_torch.planning.backends.numba.rules import best, first_best, magnitudes, mean, soften

GREEDY, SOFT, FIXED = range(3)


@helper
def at(table: Table, group: int, step: int, lanes: Any) -> Any:
    """One step of `table` for the lanes of `group`."""
    return apart(table.flat, table.starts, group, lanes) + step * table.stride


def backward(
    lanes: Any, first: int, last: int, space: Any,
    kernel: Factors, terminal: Any, rewards: Table, barred: Table, policy: Table, v: Table,
    start: int, stop: int, solves: bool, discount: float, rule: int, scale: float,
) -> None:  # fmt: skip
    """Fills steps `start` to `stop` of `v` if it `solves`, and otherwise reads them.

    A fixed `policy` is read; another is written, if given. `barred` is minus infinity at masked
    pairs. `scale` is the temperature, or the width of a tie.
    """
    states, actions = kernel.states, kernel.actions
    later, writes = aligned(space, lanes), rule != FIXED and len(policy.flat) > 0
    spare, paid, panels = later + kernel.size, later + 2 * kernel.size, later + 3 * kernel.size
    q, sizes = later + kernel.pairs_at, spare + kernel.pairs_at
    for group in range(first, last):
        lay_out(kernel, group, packed(panels, ONE), False)
        for state in range(states):
            later[state] = at(v, group, stop, lanes)[state]
        for step in range(stop - 1, start - 1, -1):
            if step == stop - 1 or rewards.stride or barred.stride:
                given, mask = at(rewards, group, step, lanes), at(barred, group, step, lanes)
                pay(paid, actions, terminal, given, mask, len(barred.flat) > 0)
            signed = writes and rule == GREEDY and magnitudes(later, spare, states)
            if signed:
                expect(kernel, group, step, spare, panels, lanes)
            expect(kernel, group, step, later, panels, lanes)
            chances, now = at(policy, group, step, lanes), at(v, group, step, lanes)
            if rule == FIXED:
                mean(q, paid, chances, actions, terminal, discount, later)
            else:
                best(q, paid, actions, terminal, discount, later, len(lanes))
            if rule == SOFT:
                soften(q, states, actions, scale, later, chances, writes, len(lanes))
            elif writes:
                first_best(q, paid, sizes, signed, states, actions, discount, scale, later, chances)
            for state in range(states):
                if solves:
                    later[state] = now[state] = filled(q, 0.0) if terminal[state] else later[state]
                else:
                    later[state] = now[state]


@helper
def pay(paid: Any, actions: int, terminal: Any, given: Any, mask: Any, masked: bool) -> None:
    """A step's rewards: zero in terminal states, and minus infinity where masked."""
    for state in range(len(terminal)):
        for i in range(state * actions, (state + 1) * actions):
            reward = filled(paid, 0.0) if terminal[state] else given[i]
            paid[i] = where(mask[i] < 0.0, -inf, reward) if masked else reward


def forward(
    lanes: Any, first: int, last: int, space: Any,
    kernel: Factors, terminal: Any, policy: Table, inflow: Table, states: Table, pairs: Table,
    inflows: int, horizon: int, discount: float,
) -> None:  # fmt: skip
    """Fills the mass on `states` and, if given, on `pairs`: summed, if they have a single step."""
    mass = aligned(space, lanes)
    visits, panels = mass + kernel.pairs_at, mass + kernel.size
    for group in range(first, last):
        lay_out(kernel, group, packed(panels, ONE), True)
        for step in range(horizon):
            chances, entering = at(policy, group, step, lanes), at(inflow, group, step, lanes)
            on_states, on_pairs = at(states, group, step, lanes), at(pairs, group, step, lanes)
            for state in range(kernel.states):
                here = discount * mass[state] if step else filled(mass, 0.0)
                here = here + entering[state] if step < inflows else here
                on_states[state] = here = filled(mass, 0.0) if terminal[state] else here
                for i in range(state * kernel.actions, (state + 1) * kernel.actions):
                    visits[i] = here * chances[i]
            for i in range(kernel.states * kernel.actions if len(pairs.flat) else 0):
                on_pairs[i] = on_pairs[i] + visits[i] if step and not pairs.stride else visits[i]
            if step + 1 < horizon:
                push(kernel, group, step, mass, panels, lanes)
