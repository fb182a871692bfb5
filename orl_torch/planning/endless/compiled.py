"""Hard discounted plans in one dense or sparse kernel on a CPU, by modified policy iteration.

An action is read only while a bound on its value says that it could be the best (Hastings and van
Nunen, 1977). A policy is evaluated by plain steps, with the common part of the change extrapolated
(MacQueen, 1966). Where that is slow, its linear system is solved. Where the policy keeps changing,
Gauss-Seidel sweeps carry news along a chain of states at once.
"""

import math
from typing import Any

import numpy as np
import torch
from scipy.linalg import lapack
from scipy.sparse import csr_array

from orl_torch.checks import InputError
from orl_torch.kernels import Kernel, SparseKernel
from orl_torch.mdp import MDP
from orl_torch.planning.backends.numba.jit import in_threads, loop
from orl_torch.planning.backups import Backup
from orl_torch.planning.endless import loops
from orl_torch.planning.endless.certificate import Certificate
from orl_torch.planning.endless.linear import SMALL, System
from orl_torch.planning.endless.newton import INEXACT_ROUNDS, MOST_ROUNDS, FixedPoint

FORCING = 0.03
"""While the policy changes, an evaluation ends at this share of the round's residual."""

TINY = 64
"""Up to this many states, plain policy iteration in one compiled call is tried first."""

SOLVER_CALL, SOLVER_PRODUCTS = 400_000, 30
"""What a solver of `linear` is taken to cost: so many entries for its calls, and so many steps."""

STEPS_AT_ONCE = 6
"""Between two looks at the rate at which the residual falls."""

SWEEPS_FROM = 3
"""The round from which a policy is swept, unless its changes halve each round."""

RELAXATIONS = 300
"""Where episodes end, nothing can be extrapolated, and a residual may stay level until the end is
in reach. So a sparse kernel gets this many steps in place, which cost about one LU of a grid.
"""

GATHER = 8
"""What a sparse entry costs, in multiply-adds of a table."""

THREADED = 2**20
"""From this work a product on, the states are shared among threads."""

_EPS = float(np.finfo(float).eps)
_NO_INDEX = np.zeros(0, np.uint32)


def fixed_point(backup: Backup, steps: float, tolerance: float | None) -> FixedPoint:
    """As `newton.fixed_point`, for one member of a batch after another."""
    mdp, lead = backup.mdp, backup.lead
    rewards, terminal = mdp.masked(mdp.rewards).numpy(force=True), mdp.terminal.numpy().ravel()
    if math.prod(lead) == 1:
        v, found = _solve(mdp, _rows(mdp.kernel), rewards.ravel(), terminal, steps, tolerance)
        return FixedPoint(torch.from_numpy(v.reshape(*lead, -1)), None, found)
    values = np.empty((*lead, mdp.states))
    residual, size = np.empty((2, *lead, 1))
    rewards = np.broadcast_to(rewards, (*lead, *rewards.shape[-2:]))
    entries, *index = _rows(mdp.kernel)
    blocks = entries.reshape(*mdp.kernel.shape[:-3], -1)
    for member in np.ndindex(lead):
        own = np.mod(member[len(lead) - blocks.ndim + 1 :], blocks.shape[:-1])  # as it broadcasts
        given = (blocks[tuple(own)], *index), rewards[member].flatten(), terminal
        values[member], found = _solve(mdp, *given, steps, tolerance)
        residual[member], size[member] = found.residual, found.size
    found = found._replace(residual=torch.from_numpy(residual), size=torch.from_numpy(size))
    return FixedPoint(torch.from_numpy(values), None, found)


def _solve(
    mdp: MDP,
    rows: tuple[Any, ...],
    rewards: Any,
    terminal: Any,
    steps: float,
    tolerance: float | None,
) -> tuple[Any, Certificate]:
    """V [S] for the `rows` of one kernel, and `rewards` [S * A] with minus infinity if masked."""
    if len(terminal) <= TINY:
        v, solve = np.zeros(len(terminal)), loop(loops.policy_iteration, allocates=True)
        residual, size = solve(*rows, mdp.scalar_discount, rewards, terminal, v, INEXACT_ROUNDS)
        found = Certificate(residual, size, steps, _EPS, tolerance)
        if found.suffices(0):
            return v, found
    search = _Search(mdp, rows, rewards, modulus=1 - 1 / steps)
    residual = size = peak = search.begin(terminal)
    earlier, new, before = math.inf, len(search.v), 0
    for count in range(MOST_ROUNDS):
        if not math.isfinite(residual):
            raise InputError("the values are not finite")
        peak = max(peak, size)
        found = Certificate(residual, max(size, _EPS * peak), steps, _EPS, tolerance)
        if found.suffices(earlier):
            return search.v, found
        rough = FORCING * residual if new and count < INEXACT_ROUNDS else 0
        search.evaluate(max(found.aim, rough), is_new=new > 0)
        if count >= SWEEPS_FROM and new > before / 2 > 0:
            search.sweep(2 * (count - SWEEPS_FROM + 1))
        earlier, before = residual, new
        residual, size, new = search.improve()
    raise InputError(f"the values have not converged after {MOST_ROUNDS:,} rounds")


def _rows(kernel: Kernel) -> tuple[Any, ...]:
    """As `loops` reads them."""
    if type(kernel) is not SparseKernel:
        return kernel.tensors[0].numpy(force=True).ravel(), _NO_INDEX, _NO_INDEX
    return kernel.matrix.arrays


class _Search:
    """Values `v`, a policy, and the `change` TV - V under it."""

    def __init__(self, mdp: MDP, rows: tuple[Any, ...], rewards: Any, modulus: float) -> None:
        states = mdp.states
        self.mdp = mdp
        self.rows = rows
        self.rewards = rewards
        self.modulus = modulus
        self.discount = mdp.scalar_discount
        self.ceilings = rewards.copy()
        self.v = np.zeros(states)
        self.seen, self.change, self.spare = np.zeros((3, states))
        self.pairs = np.empty(states, np.int64)
        self.chain = *rows, self.pairs, self.discount
        entries = len(rows[0]) // mdp.actions
        self.work = GATHER * (states + entries) if len(rows[1]) else entries
        self.relaxations = RELAXATIONS if len(rows[1]) else 0
        self.system: System | None = None

    def begin(self, terminal: Any) -> float:
        given = self.rewards, terminal, self.mdp.actions, self.pairs, self.change
        size: float = loop(loops.begin)(*given)
        return size

    def improve(self) -> tuple[float, float, int]:
        """As `loops.improve`."""
        raised = self.modulus * loop(loops.rise)(self.v, self.seen)
        rest = self.rewards, self.ceilings, raised, self.v, self.change
        residuals, sizes, new = zip(*self._by_states(loops.improve, *rest), strict=True)
        return max(residuals), max(sizes), sum(new)

    def sweep(self, most: int) -> None:
        loop(loops.sweep)(*self.rows, self.pairs.copy(), self.discount, self.rewards, self.v, most)

    def evaluate(self, goal: float, is_new: bool) -> None:
        """Adds (I - M)^-1 `change` to `v`, up to a residual of `goal`."""
        states = len(self.v)
        was_direct = self.system is not None and self.system.direct
        if not was_direct and self._by_steps(goal):
            return
        if states <= SMALL:
            table = np.eye(states)
            loop(loops.as_table)(*self.rows, self.pairs, -self.discount, table)
            lu, pivots, _ = lapack.dgetrf(table.T, overwrite_a=True)
            self.v += lapack.dgetrs(lu, pivots, self.change, trans=1)[0]
            return
        if self.system is None or is_new or not was_direct:
            self.system = System(self._matrix(), direct=was_direct)
        self.v += self.system.solve(self.change, rtol=goal / max(abs(self.change).max(), goal))

    def _by_steps(self, goal: float) -> bool:
        """Steps toward `goal`, until a solver would be quicker. False if that is to follow now."""
        left = SOLVER_PRODUCTS + SOLVER_CALL * (1 if len(self.v) <= SMALL else 8) // self.work
        size, leak = self._steps(goal, 2, math.inf)
        in_place = leak > (1 - self.discount) / 8 and self.relaxations > 0
        while size > goal:
            earlier, left = size, left - STEPS_AT_ONCE
            if in_place:
                size = loop(loops.relax)(*self.chain, self.rewards, self.v, goal, STEPS_AT_ONCE)
                self.relaxations -= STEPS_AT_ONCE
            else:
                size, leak = self._steps(goal, STEPS_AT_ONCE, leak)
            is_slow = size * min(size / earlier, 1) ** (max(left, 0) / STEPS_AT_ONCE) > goal
            if is_slow and not (in_place and left > 0):
                return in_place  # which leaves no `change` for a solver
        return True

    def _steps(self, goal: float, most: int, leak: float) -> tuple[float, float]:
        """As `loops.steps`, with each product on several threads if it is large."""
        vectors = self.v, self.change, self.spare
        if self.work < THREADED:
            result: tuple[float, float] = loop(loops.steps)(*self.chain, *vectors, leak, goal, most)
            return result
        for _ in range(most):
            if (size := loop(loops.absorb)(*vectors, self.discount, leak)) <= goal:
                break
            leak = max(self._by_states(loops.product, self.spare, self.change))
        return size, leak

    def _by_states(self, function: Any, *rest: Any) -> list[Any]:
        """The result of each thread."""
        compiled, states = loop(function), len(self.v)
        if self.work < THREADED:
            return [compiled(0, states, *self.chain, *rest)]
        results: list[Any] = []
        in_threads(
            lambda *span: results.append(compiled(*span, *self.chain, *rest)),
            states,
            GATHER * self.work,
        )
        return results

    def _matrix(self) -> Any:
        states, kernel = len(self.v), self.mdp.kernel
        if type(kernel) is not SparseKernel:
            table = np.zeros((states, states))
            loop(loops.as_table)(*self.chain, table)
            return table
        room = min(states * kernel.matrix.longest, len(self.rows[0]))
        entries, columns = np.empty(room), np.empty(room, np.int32)
        starts = np.zeros(states + 1, np.int32)
        loop(loops.as_sparse)(*self.chain, entries, starts, columns)
        return csr_array((entries[: starts[-1]], columns[: starts[-1]], starts), (states, states))
