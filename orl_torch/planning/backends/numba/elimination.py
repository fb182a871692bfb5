"""Hard plans in a large dense kernel that leave unread the rows that cannot win.

Say V moves by x, all the rows of a state have a mass of c in common, and any two of them are within
d in the 2-norm. Then no two of its Qs move apart by more than the discount times the lesser of
(1 - c) span(x) and d |x - mean(x)|. So an action that trailed the best need not be read again until
such moves add up to its lag. This loses nothing but rounding.
"""

import functools
from math import inf, sqrt
from typing import Any

import numpy as np
from torch import Tensor

from orl_torch.planning.backends.numba.batches import floats
from orl_torch.planning.backends.numba.factors import padded
from orl_torch.planning.backends.numba.jit import in_threads, loop
from orl_torch.planning.backends.numba.lanes import anywhere, total, where
from orl_torch.planning.backends.numba.memory import packed, partial
from orl_torch.planning.backends.numba.products import EIGHT, ONE, dot
from orl_torch.planning.backends.span_stopping import Stepwise
from orl_torch.planning.backups import Backup

MEMORY_BOUND = 4
"""How many multiply-adds an entry is worth when it is read for one alone."""

MOST_READ = 0.4
"""Past this share of the rows, one matrix product for all tasks is faster than a row at a time."""


class Elimination(Stepwise):
    """`gained` [S, tasks] adds up those moves; a row is due at its `wakes` [S, A, tasks]."""

    def __init__(self, backup: Backup) -> None:
        super().__init__(backup)
        self.mdp = mdp = backup.mdp
        self.values = self.v.numpy().reshape(-1, mdp.finite_horizon + 1, mdp.states)
        self.table, self.rewards = floats(mdp.kernel.to_dense()), self._by_pair(mdp.rewards)
        self.wakes, self.gained = np.empty_like(self.rewards), np.zeros_like(self.rewards[:, 0])
        self.apart, sums = np.empty((mdp.states, 2)), np.empty((mdp.states, mdp.actions))
        self.next = self.v.new_empty(len(self.values), padded(mdp.states)).numpy()  # rows aligned
        compare = functools.partial(
            loop(_compare_rows), self.table, np.ones(mdp.states), self.apart, sums
        )
        in_threads(compare, mdp.states, MEMORY_BOUND * len(self.table))
        self.read = self.wakes.size  # in the last step: a guess at the next one's
        self.leak = float((abs(sums - 1) * mdp.live.numpy()).max())

    def advance(self, start: int, stop: int) -> None:
        ended = self.mdp.terminal.numpy().nonzero()
        for step in reversed(range(start, stop)):
            now = (
                self._every_row(step) if step + 1 == self.mdp.finite_horizon else self._backup(step)
            )
            now[ended] = 0
            self.values[:, step] = now.T

    def _backup(self, step: int) -> Any:
        """V [S, tasks]."""
        mdp, later = self.mdp, self.values[:, step + 1]
        loop(_add_gains)(self.values, step, self.apart, mdp.scalar_discount, self.leak, self.gained)
        due = loop(_count_due)(self.wakes, self.gained) if len(later) > 2 else self.read
        if len(later) > 2 and due > MOST_READ * self.wakes.size:
            return self._every_row(step)
        self.next[:, : mdp.states], now = later, np.empty_like(self.gained)
        inputs = self.table, self.rewards, mdp.scalar_discount, self.next
        counts: list[int] = []

        def read(first: int, last: int) -> None:
            listed, q = np.empty(self.wakes[0].size, np.int64), np.empty(self.wakes[0].size)
            counts.append(
                loop(_read_due)(first, last, listed, q, *inputs, self.wakes, self.gained, now)
            )

        in_threads(read, mdp.states, MEMORY_BOUND * due * mdp.states)
        self.read = sum(counts)
        return now

    def _every_row(self, step: int) -> Any:
        last = step + 1 == self.mdp.finite_horizon
        q = self.rewards if last else self._by_pair(self.backup.q(self.later(step), step).table)
        np.subtract(now := q.max(1, keepdims=True), q, out=self.wakes)
        self.gained[:] = 0
        return now[:, 0]

    def _by_pair(self, table: Tensor) -> Any:
        """[..., 1, S, A] as [S, A, tasks], with minus infinity where masked."""
        masked = self.mdp.masked(table.detach()).expand(*self.backup.lead, -1, -1).numpy()
        return np.moveaxis(masked.reshape(-1, *masked.shape[-2:]), 0, -1).copy()


def _compare_rows(table: Any, ones: Any, apart: Any, sums: Any, first: int, last: int) -> None:
    """Fills `apart` [S, 2] with 1 - c and d, from each column's extremes; and the rows' `sums`."""
    states, actions = sums.shape
    for state in range(first, last):
        rows, shared, squares = packed(table, ONE) + state * actions * states, 0.0, 0.0
        for i in range((states + 7) >> 3):
            least = most = partial(packed(rows, EIGHT), i, states - 8 * i)
            for action in range(1, actions):
                row = partial(packed(rows + action * states, EIGHT), i, states - 8 * i)
                least, most = where(row < least, row, least), where(row > most, row, most)
            shared, squares = (
                shared + total(least),
                squares + total((most - least) * (most - least)),
            )
        apart[state, 0], apart[state, 1] = max(0.0, 1 - shared), sqrt(squares)
        for action in range(actions):
            sums[state, action] = dot(rows + action * states, packed(ones, ONE), states)


def _add_gains(
    values: Any, step: int, apart: Any, discount: float, leak: float, gained: Any
) -> None:
    """Adds to `gained` how far V's last move can shift one Q against another."""
    states, tasks = gained.shape
    for task in range(tasks):
        low, high, mean, squares = inf, -inf, 0.0, 0.0
        for state in range(states):
            moved = values[task, step + 1, state] - values[task, step + 2, state]
            low, high, mean = min(low, moved), max(high, moved), mean + moved / states
        span = high - low
        for state in range(states):
            moved = values[task, step + 1, state] - values[task, step + 2, state]
            squares += ((moved - mean) / span) ** 2 if span > 0 else 0.0  # or it could underflow
        # Rows whose sums differ are parted by a shift too. A move that is NaN makes this NaN.
        leaked, norm = 2 * leak * max(-low, high) + 0 * mean, sqrt(squares)
        for state in range(states):
            bound = span * min(apart[state, 0], apart[state, 1] * norm)
            gained[state, task] += discount * (bound + leaked)


def _count_due(wakes: Any, gained: Any) -> int:
    due = 0
    for state in range(wakes.shape[0]):
        for action in range(wakes.shape[1]):
            for task in range(wakes.shape[2]):
                due += not wakes[state, action, task] > gained[state, task]
    return due


def _read_due(
    first: int, last: int, due: Any, q: Any,
    table: Any, rewards: Any, discount: float, later: Any, wakes: Any, gained: Any, now: Any,
) -> int:  # fmt: skip
    """Reads the rows that are due, and counts them. A cached row serves its tasks in turn."""
    (states, actions, tasks), read = wakes.shape, 0
    for state in range(first, last):
        count, own, level = (
            0,
            packed(wakes, ONE) + state * actions * tasks,
            packed(gained, ONE) + state * tasks,
        )
        action = task = 0
        for i in range(actions * tasks):  # without a branch, which could not be predicted
            due[count] = action << 32 | task
            count += not anywhere(own[i] > level[task])
            action, task = action + (task + 1 == tasks), (task + 1) * (task + 1 < tasks)
        for task in range(tasks):
            now[state, task] = -inf
        for i in range(count):
            action, task = due[i] >> 32, due[i] & 0xFFFFFFFF
            row = packed(table, ONE) + (state * actions + action) * states
            expected = dot(row, packed(later, ONE) + task * later.shape[1], states)
            q[i] = rewards[state, action, task] + discount * expected
            now[state, task] = np.maximum(now[state, task], q[i])
        for i in range(count):
            action, task = due[i] >> 32, due[i] & 0xFFFFFFFF
            wakes[state, action, task] = gained[state, task] + (now[state, task] - q[i])
        read += count
    return read
