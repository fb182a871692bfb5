"""Hard plans under CVaR or an L1 ball, in one stationary sparse kernel with short rows.

Each row stays sorted by its successors' values. The order changes little from step to step, so an
insertion sort takes about one pass.
"""

from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import sum_tolerance
from orl_torch.kernels import SparseKernel
from orl_torch.planning.backends.numba.jit import helper, loop
from orl_torch.planning.backups import Backup
from orl_torch.planning.risks import Risk
from orl_torch.risk import CVaR


def values(backup: Backup) -> Tensor:
    """V [..., H+1, S]."""
    mdp, risk, kernel = backup.mdp, backup.risk, backup.mdp.kernel
    assert isinstance(risk, Risk)
    assert isinstance(kernel, SparseKernel)
    chances, starts, columns = kernel.matrix.arrays
    pairs = kernel.shape[-3:-1]
    tables = mdp.masked(mdp.rewards), *risk.tables
    rewards, parameter = (
        x.detach().expand(*x.shape[:-2], *pairs).flatten().contiguous().numpy() for x in tables
    )
    v = np.zeros((mdp.finite_horizon + 1, mdp.states))
    loop(_backward)(
        starts, columns.copy(), chances.copy(), rewards, parameter,
        mdp.terminal.contiguous().numpy(), v, mdp.scalar_discount, type(risk.measure) is CVaR,
        sum_tolerance(mdp.dtype),
    )  # fmt: skip
    return torch.from_numpy(v).view(*backup.lead[:-1], -1, mdp.states)


def _backward(
    starts: Any, columns: Any, chances: Any, rewards: Any, parameter: Any, terminal: Any, v: Any,
    discount: float, is_cvar: bool, rounding: float,
) -> None:  # fmt: skip
    states = len(terminal)
    actions = len(rewards) // states
    for step in range(len(v) - 2, -1, -1):
        later = v[step + 1]
        for state in range(states):
            best = 0.0 if terminal[state] else -inf
            for pair in range(state * actions, (state + (not terminal[state])) * actions):
                first, last = np.uint64(starts[pair]), np.uint64(starts[pair + 1])
                mass = _sort(columns, chances, first, last, later)
                lost = 1 - mass if 1 - mass > rounding else 0.0
                level = parameter[pair] if is_cvar else max(1 - parameter[pair] / 2, 0.0)
                mass += lost
                least, tail = _tail(columns, chances, first, last, later, lost, level * mass)
                moved = (1 - level) * mass * least
                risk = tail / level if is_cvar and level > 0 else tail + moved
                q = rewards[pair] + discount * risk
                best = q if q > best or q != q else best
            v[step, state] = best


@helper
def _sort(columns: Any, chances: Any, first: Any, last: Any, v: Any) -> float:
    """Puts a row into ascending order of `v`, and gives its sum."""
    one: Any = np.uint64(1)  # a signed index would be checked for wrapping
    mass = 0.0
    for i in range(first, last):
        column, chance, place = columns[i], chances[i], i
        mass += chance
        while place > first and v[columns[place - one]] > v[column]:
            columns[place], chances[place] = columns[place - one], chances[place - one]
            place -= one
        columns[place], chances[place] = column, chance
    return mass


@helper
def _tail(
    columns: Any, chances: Any, first: Any, last: Any, v: Any, lost: float, share: float
) -> tuple[float, float]:
    """The least value of a sorted row, and the sum over its worst `share`. `lost` is worth zero."""
    least, total = 0.0 if lost else inf, 0.0
    for i in range(first, last):
        value = v[columns[i]]
        if value > 0:
            share, lost = max(share - lost, 0.0), 0.0
        taken = min(chances[i], share)
        total, share = total + taken * value, share - taken
        least = min(least, value) if chances[i] > 0 else least
    return least, total
