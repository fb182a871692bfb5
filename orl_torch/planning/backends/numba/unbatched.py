"""Hard plans in a small stationary kernel that no batch shares: the lanes run over the states.

The rows are copied so that one action's lie side by side for eight states. The maximum over the
actions is then as wide as the product. Sparse rows are padded to one length.
"""

from math import inf, nan
from typing import Any

from orl_torch.planning.backends.numba.batches import Table, grouped
from orl_torch.planning.backends.numba.factors import DENSE, Factoring, Factors, padded
from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import where
from orl_torch.planning.backends.numba.loops import at
from orl_torch.planning.backends.numba.memory import aligned, filled, gathered, indices, packed
from orl_torch.planning.backends.numba.products import EIGHT, ONE, multiply
from orl_torch.planning.backends.numba.sweeps import barred, values
from orl_torch.planning.backends.sizes import row_length
from orl_torch.planning.backends.span_stopping import Sweep
from orl_torch.planning.backups import Backup


class Unbatched(Sweep):
    """The values of a hard plan."""

    def __init__(self, backup: Backup) -> None:
        self.backup, self.length, mdp = backup, row_length(backup.mdp.kernel), backup.mdp
        self.batch = batch = grouped(backup.lead[:-1], mdp.kernel)
        self.kernel, (self.v, v) = Factoring(mdp.kernel, batch), values(mdp, batch)
        terminal, rewards = mdp.terminal.contiguous().numpy(), batch.table(mdp.rewards, 2)
        self.inputs = self.kernel.factors, self.length, terminal, rewards, barred(mdp, batch), v

    def advance(self, start: int, stop: int) -> None:
        states, actions = padded(self.kernel.factors.states), self.kernel.factors.actions
        entries, args = (
            states * actions * self.length,
            (start, stop, self.backup.mdp.scalar_discount),
        )
        space = 8 + 2 * (states + states * actions + entries)
        self.batch.run(
            _backward, space, (stop - start) * entries, (*self.inputs, *args), self.kernel
        )


def _backward(
    lanes: Any, first: int, last: int, space: Any,
    kernel: Factors, length: int, terminal: Any, rewards: Table, mask: Table, v: Table,
    start: int, stop: int, discount: float,
) -> None:  # fmt: skip
    states, actions, blocks = kernel.states, kernel.actions, (kernel.states + 7) >> 3
    panels, wide = blocks * actions, aligned(space, EIGHT)
    later, ended = packed(wide, ONE), wide + blocks + 1  # between them lies a zero, for padding
    q, paid, entries = ended + blocks, ended + blocks + panels, ended + blocks + 2 * panels
    picks = indices(entries + panels * length)
    for state in range(states):
        packed(ended, ONE)[state] = 1.0 if terminal[state] else 0.0
    for group in range(first, last):
        _copy_rows(kernel, group, length, packed(entries, ONE), picks)
        for state in range(states):
            later[state] = at(v, group, stop, lanes)[state]
        for step in range(stop - 1, start - 1, -1):
            if step == stop - 1 or rewards.stride or mask.stride:
                _copy_rewards(rewards, mask, group, step, states, actions, packed(paid, ONE))
            if kernel.each[0].kind == DENSE:
                multiply(entries, panels, length, length, 1, later, q, 0)
            else:
                for panel in range(panels):
                    sums = filled(q, 0.0)
                    for i in range(panel * length, (panel + 1) * length):
                        sums += entries[i] * gathered(later, picks, i)
                    q[panel] = sums
            for block in range(blocks):
                best, lost = filled(q, -inf), filled(q, 0.0) > 0.0
                for i in range(block * actions, (block + 1) * actions):
                    own = paid[i] + discount * q[i]
                    best, lost = where(best > own, best, own), lost | (own != own)
                wide[block] = where(ended[block] > 0.0, 0.0, where(lost, nan, best))
            now = packed(v.flat, ONE) + (v.starts[group, 0] + step * v.stride)
            for block in range(states >> 3):
                packed(now, EIGHT)[block] = wide[block]
            for state in range(states & -8, states):
                now[state] = later[state]


@helper
def _copy_rows(kernel: Factors, group: int, length: int, entries: Any, picks: Any) -> None:
    """Fills `entries` and `picks` [blocks, A, length, 8]. Past the last state, its rows repeat."""
    factor, block, states = kernel.each[0], kernel.blocks[0, group], kernel.states
    given, starts, columns = (
        packed(factor.values, ONE),
        indices(factor.starts),
        indices(factor.picks),
    )
    zero = (states + 7) & -8
    for state in range(zero):
        for action in range(kernel.actions):
            row = (block * states + min(state, states - 1)) * kernel.actions + action
            place = ((state & -8) * kernel.actions + 8 * action) * length + (state & 7)
            if factor.kind == DENSE:
                for i in range(length):
                    entries[place + 8 * i] = given[row * length + i]
                continue
            for i in range(length):
                stored = starts[row] + i < starts[row + 1]
                entries[place + 8 * i] = given[starts[row] + i] if stored else filled(given, 0.0)
                picks[place + 8 * i] = columns[starts[row] + i] - block * states if stored else zero


@helper
def _copy_rewards(
    rewards: Table, mask: Table, group: int, step: int, states: int, actions: int, paid: Any
) -> None:
    """Fills `paid` [blocks, A, 8], with minus infinity where masked."""
    given, bars = at(rewards, group, step, ONE), at(mask, group, step, ONE)
    for state in range(states):
        for action in range(actions):
            i, place = state * actions + action, (state & -8) * actions + 8 * action + (state & 7)
            paid[place] = where(bars[i] < 0.0, -inf, given[i]) if len(mask.flat) else given[i]
