"""Values in a large dense kernel that no batch shares: the threads divide each step's states.

Every row is read at every step, so the memory's bandwidth is the limit.
"""

from typing import Any

import numpy as np
import torch

from orl_torch.planning.backends.numba import counters
from orl_torch.planning.backends.numba.batches import Table
from orl_torch.planning.backends.numba.factors import Factors, padded
from orl_torch.planning.backends.numba.jit import helper, in_threads, loop
from orl_torch.planning.backends.numba.loops import FIXED, SOFT, at, pay
from orl_torch.planning.backends.numba.memory import aligned, filled, packed
from orl_torch.planning.backends.numba.products import ONE, dots
from orl_torch.planning.backends.numba.rules import best, mean, soften
from orl_torch.planning.backends.numba.sweeps import Backward

SHARE = 2**18
"""The fewest entries of a step that are worth a thread."""


class ByStates(Backward):
    """Threads take shares of the steps in turn, so none waits for a thread that has not begun."""

    def advance(self, start: int, stop: int) -> None:
        mdp, entries = self.mdp, self.mdp.kernel.shape[-3:].numel()
        shares = max(1, min(torch.get_num_threads(), entries // SHARE))
        size = -(-mdp.states // shares)
        taken, done = np.zeros((2, 16), np.int64)  # on cache lines of their own
        inputs = self.kernel.factors, *self.tables, mdp.scalar_discount, *self.rule

        def task(first: int, last: int) -> None:
            space = np.zeros(8 + 2 * padded(size * mdp.actions) + size)
            loop(_take_shares)(taken, done, start, stop, size, self.batch.groups, space, *inputs)

        in_threads(task, shares, (stop - start) * entries * shares)


def _take_shares(
    taken: Any, done: Any, start: int, stop: int, size: int, groups: int, space: Any,
    kernel: Factors, terminal: Any, rewards: Table, barred: Table, policy: Table, v: Table,
    discount: float, rule: int, scale: float,
) -> None:  # fmt: skip
    """Takes shares of `size` states until none is left. Each waits for the whole step before."""
    shares = (kernel.states + size - 1) // size
    number = counters.add(taken, 1)
    while number < (stop - start) * shares:
        steps_done, first = number // shares, number % shares * size
        counters.wait_for(done, steps_done * shares)
        for group in range(groups):
            _backup(
                group, stop - 1 - steps_done, first, terminal[first : first + size], space,
                kernel, rewards, barred, policy, v, discount, rule, scale,
            )  # fmt: skip
        counters.add(done, 1)
        number = counters.add(taken, 1)


@helper
def _backup(
    group: int, step: int, first: int, terminal: Any, space: Any,
    kernel: Factors, rewards: Table, barred: Table, policy: Table, v: Table,
    discount: float, rule: int, scale: float,
) -> None:  # fmt: skip
    """One step of `loops.backward`, for the states from `first` on that `terminal` covers."""
    states, actions, table = len(terminal), kernel.actions, kernel.each[0]
    pairs, skipped = states * actions, first * actions
    q = aligned(space, ONE)
    paid = q + ((pairs + 7) & -8)
    value = paid + ((pairs + 7) & -8)
    block = kernel.blocks[0, group] + step * table.per_step
    rows = packed(table.values, ONE) + (block * table.rows + skipped) * table.columns
    later = packed(v.flat, ONE) + (v.starts[group, 0] + (step + 1) * v.stride)
    dots(rows, pairs, table.columns, later, q, 0)
    given, mask = at(rewards, group, step, ONE) + skipped, at(barred, group, step, ONE) + skipped
    pay(paid, actions, terminal, given, mask, len(barred.flat) > 0)
    chances = at(policy, group, step, ONE) + skipped
    if rule == FIXED:
        mean(q, paid, chances, actions, terminal, discount, value)
    else:
        best(q, paid, actions, terminal, discount, value, 1)
    if rule == SOFT:
        soften(q, states, actions, scale, value, chances, False, 1)
    now = at(v, group, step, ONE) + first
    for state in range(states):
        now[state] = filled(q, 0.0) if terminal[state] else value[state]
