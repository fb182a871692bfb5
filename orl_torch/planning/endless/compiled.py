"""Hard discounted plans in one dense or sparse kernel on a CPU, by modified policy iteration.

An action is read only while a bound on its value says that it could be the best (Hastings and van
Nunen, 1977). A policy is evaluated by plain steps, with the common part of the change extrapolated
(MacQueen, 1966). Where that is slow, `linear` solves its system, and Gauss-Seidel sweeps follow,
which carry news along a chain of states at once.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from orl_torch.checks import InputError
from orl_torch.kernels import SparseKernel
from orl_torch.planning.backends.numba.jit import helper, in_threads, loop
from orl_torch.planning.backups import Backup
from orl_torch.planning.endless.certificate import Certificate
from orl_torch.planning.endless.linear import SMALL, System
from orl_torch.planning.endless.newton import INEXACT_ROUNDS, MOST_ROUNDS, FixedPoint

FORCING = 0.03
"""While the policy changes, an evaluation ends at this share of the round's residual."""

SOLVER_CALL, SOLVER_PRODUCTS = 60_000, 30
"""What `linear` is taken to cost: so many entries for its calls, and so many products."""

SWEEPS_FROM, MOST_SWEEPS = 6, 16
"""The round from which a policy that still changes is swept, and the most sweeps in a round."""

_EPS = float(np.finfo(float).eps)
_NO_INDEX = np.zeros(0, np.uint32)


class Rows(NamedTuple):
    """Compressed sparse rows; or, with no `starts`, those of a table."""

    entries: Any
    starts: Any
    columns: Any


def fixed_point(backup: Backup, tolerance: float | None) -> FixedPoint | None:
    """As `newton.fixed_point`. None if rows sum to so much that a backup need not contract."""
    mdp = backup.mdp
    states, discount, rows = mdp.states, mdp.scalar_discount, _rows(mdp.kernel)
    rewards = np.ascontiguousarray(mdp.masked(mdp.rewards).numpy(force=True)).reshape(states, -1)
    terminal = mdp.terminal.contiguous().numpy()
    goes_on, mass = 1.0 - terminal, np.empty(rewards.size)
    in_threads(lambda *span: loop(_sums)(*span, rows, goes_on, mass), len(mass), len(rows.entries))
    v, action, ceilings = np.zeros(states), rewards.argmax(1), rewards.copy()
    seen, change = np.zeros(states), np.empty(states)
    problem = rows, rewards, terminal, discount
    least, most = loop(_mass_range)(rewards, terminal, mass)
    if (modulus := discount * most) >= 1:
        return None
    # With equal sums, a change that is common to all states has a known future.
    shift = 1 / (1 - modulus) if discount * (most - least) <= (1 - modulus) / 8 else 0.0
    evaluation, earlier = _Evaluation(rows, terminal, discount, shift), math.inf
    for count in range(MOST_ROUNDS):
        residual, size, changed = loop(_improve)(*problem, mass, ceilings, seen, v, action, change)
        if not math.isfinite(residual):
            raise InputError("the values are not finite")
        found = Certificate(residual, size, 1 / (1 - modulus), _EPS, tolerance)
        if found.suffices(earlier):
            return FixedPoint(torch.from_numpy(v.reshape(*backup.lead, -1)), None, found)
        earlier, changing = residual, changed or count == 0
        rough = changing and count < INEXACT_ROUNDS
        evaluation.advance(v, action, change, max(found.aim, FORCING * residual * rough), changing)
        if changed and (count >= SWEEPS_FROM or evaluation.is_direct):
            loop(_sweep)(*problem, v, action.copy(), min(1 << count, MOST_SWEEPS))
    raise InputError(f"the values have not converged after {MOST_ROUNDS:,} rounds")


def _rows(kernel: Any) -> Rows:
    if type(kernel) is not SparseKernel:
        return Rows(kernel.table.numpy(force=True).ravel(), _NO_INDEX, _NO_INDEX)
    csr = kernel.matrix.whole
    index = (x.numpy().view(np.uint32) for x in (csr.crow_indices(), csr.col_indices()))
    return Rows(csr.values().numpy(), *index)


class _Evaluation:
    """Moves values toward those of a policy. It remembers which method the last one needed."""

    def __init__(self, rows: Rows, terminal: Any, discount: float, shift: float) -> None:
        self.rows = rows
        self.terminal = terminal
        self.discount = discount
        self.shift = shift
        self.system: System | None = None
        self.picked = np.arange(len(terminal))
        self.chain = rows

    @property
    def is_direct(self) -> bool:
        return self.system is not None and self.system.direct

    def advance(self, v: Any, action: Any, change: Any, goal: float, is_new: bool) -> None:
        """Adds (I - M)^-1 `change` to `v`, up to a residual of `goal`. Overwrites `change`."""
        states, is_sparse = len(v), len(self.rows.starts) > 0
        if is_new:
            self._choose(action, is_sparse)
        if not self.is_direct:
            entries = states + (len(self.chain.entries) if is_sparse else states * states // 4)
            most = SOLVER_PRODUCTS + SOLVER_CALL * (1 if states <= SMALL else 8) // entries
            settings = self.discount, self.shift, goal, most
            work = self.chain, self.picked, self.terminal, v, change, np.empty(states)
            if loop(_iterate)(*work, *settings):
                return
        if is_new or self.system is None or not self.is_direct:
            self.system = System(self._matrix(is_sparse), direct=self.is_direct)
        v += self.system.solve(change, rtol=goal / max(abs(change).max(), goal))

    def _choose(self, action: Any, is_sparse: bool) -> None:
        """A sparse policy's rows are copied side by side. A table's are read where they lie."""
        rows, states = self.rows, len(action)
        count = len(rows.starts) - 1 if is_sparse else len(rows.entries) // states
        pairs = np.arange(0, count, count // states) + action
        if not is_sparse:
            self.picked = pairs
            return
        starts = np.empty(states + 1, np.uint32)
        entries = loop(_lengths)(rows, pairs, self.terminal, starts)
        self.chain = Rows(np.empty(entries), starts, np.empty(entries, np.uint32))
        loop(_copy)(rows, pairs, self.chain)

    def _matrix(self, is_sparse: bool) -> Any:
        states, (entries, starts, columns) = len(self.terminal), self.chain
        if not is_sparse:
            table = entries.reshape(-1, states)[self.picked]
            table *= np.where(self.terminal, 0, self.discount)[:, None]
            return table
        if states <= SMALL:
            table = np.zeros((states, states))
            loop(_spread)(self.chain, self.discount, table)
            return table
        parts = self.discount * entries, columns.view(np.int32), starts.view(np.int32)
        return csr_array(parts, (states, states))


@numba.njit(fastmath={"reassoc", "contract"}, _nrt=False)  # type: ignore[call-overload, untyped-decorator]
def _dot(row: Any, v: Any) -> float:
    total = 0.0
    for i in range(len(v)):
        total += row[i] * v[i]
    return total


@helper
def _expect(rows: Rows, row: int, v: Any) -> float:
    if len(rows.starts) == 0:
        product: float = _dot(rows.entries[row * len(v) :], v)
        return product
    total = 0.0
    for i in range(rows.starts[row], rows.starts[row + 1]):
        total += rows.entries[np.uint64(i)] * v[rows.columns[np.uint64(i)]]
    return total


def _sums(first: int, last: int, rows: Rows, goes_on: Any, mass: Any) -> None:
    for row in range(first, last):
        mass[row] = _expect(rows, row, goes_on)


def _mass_range(rewards: Any, terminal: Any, mass: Any) -> tuple[float, float]:
    """Over the pairs in use. A terminal state counts as a row without mass."""
    states, actions = rewards.shape
    least, most = math.inf, 0.0
    for state in range(states):
        for action in range(actions):
            if rewards[state, action] > -math.inf:
                own = 0.0 if terminal[state] else mass[state * actions + action]
                least, most = min(least, own), max(most, own)
    return least, most


def _improve(
    rows: Rows, rewards: Any, terminal: Any, discount: float,
    mass: Any, ceilings: Any, seen: Any, v: Any, action: Any, change: Any,
) -> tuple[float, float, bool]:  # fmt: skip
    """Sets the best `action` and the `change` TV - V. Gives max |TV - V|, max |TV|, and whether
    any action is new. `ceilings` bound Q for the values `seen`, and then for `v`.
    """
    states, actions = rewards.shape
    rise, is_zero = -math.inf, True
    for state in range(states):
        rise, is_zero = max(rise, v[state] - seen[state]), is_zero and v[state] == 0
        seen[state] = v[state]
    residual, size, changed = 0.0, 0.0, False
    for state in range(states):
        if terminal[state]:
            change[state] = 0.0
            continue
        first, held = state * actions, action[state]
        best = rewards[state, held] + (0 if is_zero else discount * _expect(rows, first + held, v))
        ceilings[state, held] = best
        to_beat = best + 4 * _EPS * abs(best)  # rounding must not change the policy
        for other in range(actions):
            if other != held:
                bound = ceilings[state, other] + discount * mass[first + other] * rise
                if bound > to_beat:
                    bound = rewards[state, other] + discount * _expect(rows, first + other, v)
                    if bound > to_beat:
                        best, to_beat, action[state], changed = bound, bound, other, True
                ceilings[state, other] = bound
        change[state] = best - v[state]
        residual = max(residual, abs(change[state])) if math.isfinite(best) else math.inf
        size = max(size, abs(best))
    return residual, size, changed


def _iterate(
    rows: Rows, picked: Any, terminal: Any, v: Any, change: Any, spare: Any,
    discount: float, shift: float, goal: float, most: int,
) -> bool:  # fmt: skip
    """Moves `v` until its residual `change` is within `goal`; False if `most` steps will not do."""
    earlier = math.inf
    for count in range(most):
        low, high = math.inf, -math.inf
        for x in change:
            low, high = min(low, x), max(high, x)
        common = (low + high) / 2 if shift else 0.0
        size = max(high - common, common - low)
        if count & 7 == 7:
            if size * (size / earlier) ** ((most - count) / 8) > goal:
                return False
            earlier = size
        for state in range(len(v)):
            spare[state] = change[state] - common
            v[state] += spare[state] + shift * common
        if size <= goal:
            return True
        for state in range(len(v)):
            change[state] = 0 if terminal[state] else discount * _expect(rows, picked[state], spare)
    return False


def _sweep(
    rows: Rows, rewards: Any, terminal: Any, discount: float, v: Any, action: Any, most: int
) -> None:
    """Backups in place, up the states and down again, until no `action` changes."""
    states, actions = rewards.shape
    for count in range(most):
        changed = False
        for place in range(states):
            state = place if count & 1 else states - 1 - place
            best, held = -math.inf, action[state]
            for other in range(0 if terminal[state] else actions):
                q = rewards[state, other] + discount * _expect(rows, state * actions + other, v)
                if q > best:
                    best, action[state] = q, other
            if not terminal[state]:
                v[state], changed = best, changed or action[state] != held
        if not changed:
            return


def _lengths(rows: Rows, pairs: Any, terminal: Any, starts: Any) -> int:
    total = 0
    for state in range(len(pairs)):
        starts[state] = total
        if not terminal[state]:
            total += int(rows.starts[pairs[state] + 1]) - int(rows.starts[pairs[state]])
    starts[len(pairs)] = total
    return total


def _copy(rows: Rows, pairs: Any, chain: Rows) -> None:
    for state in range(len(pairs)):
        source, target = np.uint64(rows.starts[pairs[state]]), np.uint64(chain.starts[state])
        for i in range(np.uint64(chain.starts[state + 1]) - target):
            chain.entries[target + i] = rows.entries[source + i]
            chain.columns[target + i] = rows.columns[source + i]


def _spread(chain: Rows, discount: float, table: Any) -> None:
    for state in range(len(table)):
        for i in range(chain.starts[state], chain.starts[state + 1]):
            table[state, chain.columns[i]] = discount * chain.entries[i]
