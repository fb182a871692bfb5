"""From a step's expectations `q` and rewards `paid` to each state's value, as in `backups`."""

from math import inf, nan
from typing import Any

from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import (
    anywhere,
    fabs,
    log,
    power_of_two,
    rint,
    where,
)
from orl_torch.planning.backends.numba.memory import filled, packed
from orl_torch.planning.backends.numba.products import EIGHT

_LOG2_E = 1.4426950408889634
_LOG_2, _LOG_2_REST = 0.693359375, -2.1219444005469057e-4
"""The first is short, so that its multiples are exact."""


@helper
def mean(
    q: Any, paid: Any, chances: Any, actions: int, terminal: Any, discount: float, v: Any
) -> None:
    """V = the mean of Q under `chances`."""
    for state in range(len(terminal)):
        value = filled(q, 0.0)
        for i in range(state * actions, (state + 1) * actions):
            value += chances[i] * (paid[i] + discount * q[i])
        v[state] = value


@helper
def best(
    q: Any, paid: Any, actions: int, terminal: Any, discount: float, v: Any, width: int
) -> None:
    """V = max Q, or NaN if any is. Leaves Q in `q`."""
    wide, lost = packed(q, EIGHT), filled(packed(q, EIGHT), 0.0) > 0.0
    for i in range((len(terminal) * actions * width + 7) >> 3):
        wide[i] = own = packed(paid, EIGHT)[i] + discount * wide[i]
        lost = lost | (own != own)
    for state in range(len(terminal)):
        row = q + state * actions
        for action in range(actions if terminal[state] else 0):
            row[action] = paid[state * actions + action]
        value = row[0]
        for action in range(1, actions):
            value = where(value > row[action], value, row[action])
        v[state] = value
    for i in range(len(terminal) * actions if anywhere(lost) else 0):
        v[i // actions] = where(q[i] != q[i], nan, v[i // actions])


@helper
def first_best(
    q: Any, paid: Any, sizes: Any, signed: bool, states: int, actions: int,
    discount: float, tie: float, v: Any, chances: Any,
) -> None:  # fmt: skip
    """Picks the lowest action that ties with `v`. Where V is `signed`, `sizes` holds P |V|."""
    for state in range(states):
        left = filled(q, 1.0)
        for i in range(state * actions, (state + 1) * actions):
            size = fabs(paid[i]) + (discount * sizes[i] if signed else q[i] - paid[i])
            tied = (q[i] >= v[state] - tie * size) & (paid[i] > -inf)
            chances[i], left = where(tied, left, 0.0), where(tied, 0.0, left)
        if anywhere(left > 0.0):  # the values have overflowed
            chances[state * actions] += left


@helper
def soften(
    q: Any,
    states: int,
    actions: int,
    temperature: float,
    v: Any,
    chances: Any,
    writes: bool,
    width: int,
) -> None:
    """From `best`'s results, V = temperature * logsumexp(Q / temperature), and its policy."""
    for state in range(states):
        for i in range(state * actions, (state + 1) * actions):
            q[i] = q[i] - v[state]
    wide = packed(q, EIGHT)
    for i in range((states * actions * width + 7) >> 3):
        wide[i] = _exp(wide[i] / temperature)
    for state in range(states):
        weight = filled(q, 0.0)
        for i in range(state * actions, (state + 1) * actions):
            weight += q[i]
        v[state] += temperature * log(weight)
        share = 1.0 / weight
        for i in range(state * actions, (state + writes) * actions):
            chances[i] = share * q[i]


@helper
def _exp(x: Any) -> Any:
    """e^x for x <= 0, as 2^k e^r with a short series in r. libm would take a lane at a time."""
    x = where(x < -746.0, -746.0, x)
    k = rint(x * _LOG2_E)
    r = x - k * _LOG_2 - k * _LOG_2_REST
    series = 1.0 + r * (1 / 13)
    for n in range(12, 0, -1):
        series = 1.0 + r * (1 / n) * series
    return where(k < -1021.0, 0.0, series * power_of_two(k))


@helper
def magnitudes(values: Any, out: Any, count: int) -> bool:
    """Writes |values|, and says whether any is negative."""
    signed = False
    for i in range(count):
        out[i] = fabs(values[i])
        signed |= anywhere(values[i] < 0.0)
    return signed
