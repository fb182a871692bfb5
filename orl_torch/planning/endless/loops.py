"""The compiled loops of `compiled`.

A kernel's rows are `entries`, `starts` and `columns`: compressed sparse rows or, with no `starts`,
those of a table. `pairs` [S] holds each state's row under the policy, and -1 if it is terminal.
"""

import math
from typing import Any

import numba
import numpy as np

from orl_torch.planning.backends.numba.jit import helper

_EPS = float(np.finfo(float).eps)
_ANY_ORDER: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "_nrt": False}
_INLINED: dict[str, Any] = {"forceinline": True, "_nrt": False}


@numba.njit(**_ANY_ORDER)  # type: ignore[untyped-decorator]
def _dot(row: Any, v: Any) -> tuple[float, float]:
    total, mass = 0.0, 0.0
    for i in range(len(v)):
        total += row[i] * v[i]
        mass += row[i]
    return total, mass


@numba.njit(**_INLINED)  # type: ignore[untyped-decorator]
def _expect(entries: Any, starts: Any, columns: Any, row: int, v: Any) -> Any:
    """A row's product with `v`, and its sum."""
    total, mass = 0.0, 0.0
    if len(starts) == 0:
        total, mass = _dot(entries[row * len(v) :], v)
    else:
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += entries[i] * v[columns[i]]
            mass += entries[i]
    return total, mass


def begin(rewards: Any, terminal: Any, actions: int, pairs: Any, change: Any) -> float:
    """The best `pairs` for V = 0, and the `change` TV - V. Gives its size."""
    size = 0.0
    for state in range(len(pairs)):
        best = state * actions + np.argmax(rewards[state * actions : (state + 1) * actions])
        pairs[state] = -1 if terminal[state] else best
        change[state] = 0.0 if terminal[state] else rewards[best]
        size = max(size, abs(change[state]))
    return size


def rise(v: Any, seen: Any) -> float:
    """The most that any value has risen since it was `seen`, which it now is."""
    most = 0.0
    for state in range(len(v)):
        most = max(most, v[state] - seen[state])
        seen[state] = v[state]
    return most


def improve(
    first: int, last: int, entries: Any, starts: Any, columns: Any, pairs: Any, discount: float,
    rewards: Any, ceilings: Any, raised: float, v: Any, change: Any,
) -> tuple[float, float, int]:  # fmt: skip
    """Sets the best `pairs` and the `change` TV - V, for the states from `first` to `last`.

    `ceilings` bound each Q once they are `raised`. Gives max |TV - V|, max |TV| and the number of
    pairs that are new.
    """
    actions = len(rewards) // len(v)
    residual, size, new = 0.0, 0.0, 0
    for state in range(first, last):
        held = pairs[state]
        if held < 0:
            change[state] = 0.0
            continue
        best = rewards[held] + discount * _expect(entries, starts, columns, held, v)[0]
        ceilings[held] = best
        to_beat = best + 4 * _EPS * abs(best)  # rounding must not change the policy
        for pair in range(state * actions, (state + 1) * actions):
            if pair != held:
                q = ceilings[pair] + raised
                if q > to_beat:
                    q = rewards[pair] + discount * _expect(entries, starts, columns, pair, v)[0]
                    if q > to_beat:
                        best, to_beat, pairs[state] = q, q, pair
                ceilings[pair] = q
        change[state] = best - v[state]
        residual = max(residual, abs(change[state])) if math.isfinite(best) else math.inf
        size = max(size, abs(best))
        new += pairs[state] != held
    return residual, size, new


def product(
    first: int, last: int, entries: Any, starts: Any, columns: Any, pairs: Any, discount: float,
    x: Any, out: Any,
) -> float:  # fmt: skip
    """M x for the states from `first` to `last`. Gives how far from one their rows sum."""
    leak = 0.0
    for state in range(first, last):
        total, mass = 0.0, 0.0
        if pairs[state] >= 0:
            total, mass = _expect(entries, starts, columns, pairs[state], x)
        out[state] = discount * total
        leak = max(leak, abs(mass - 1))
    return leak


def absorb(v: Any, change: Any, spare: Any, discount: float, leak: float) -> float:
    """Adds `change` to `v`. The next change is M `spare`, whose size is given.

    If the rows sum to one, up to a small `leak`, a part that is common to all states has a known
    future, and that is added at once.
    """
    low, high = math.inf, -math.inf
    for x in change:
        low, high = min(low, x), max(high, x)
    common = (low + high) / 2 if leak <= (1 - discount) / 8 else 0.0
    for state in range(len(v)):
        spare[state] = change[state] - common
        v[state] += spare[state] + common / (1 - discount)
    return max(high - common, common - low)


_product, _absorb = helper(product), helper(absorb)


def steps(
    entries: Any, starts: Any, columns: Any, pairs: Any, discount: float,
    v: Any, change: Any, spare: Any, leak: float, goal: float, most: int,
) -> tuple[float, float]:  # fmt: skip
    """`absorb` and `product` in turn, `most` times or until `goal` is met. Gives their results."""
    size = math.inf
    for _ in range(most):
        size = _absorb(v, change, spare, discount, leak)
        if size <= goal:
            break
        leak = _product(0, len(v), entries, starts, columns, pairs, discount, spare, change)
    return size, leak


def relax(
    entries: Any, starts: Any, columns: Any, pairs: Any, discount: float,
    rewards: Any, v: Any, goal: float, most: int,
) -> float:  # fmt: skip
    """The policy's backups in place, down the states and up again. Gives the last one's size."""
    size = math.inf
    for count in range(most):
        size = 0.0
        for place in range(len(v)):
            state = place if count & 1 else len(v) - 1 - place
            pair = pairs[state]
            if pair >= 0:
                value = rewards[pair] + discount * _expect(entries, starts, columns, pair, v)[0]
                size = max(size, abs(value - v[state]))
                v[state] = value
        if size <= goal:
            break
    return size


def sweep(
    entries: Any, starts: Any, columns: Any, pairs: Any, discount: float,
    rewards: Any, v: Any, most: int,
) -> None:  # fmt: skip
    """Backups in place, down the states and up again, until no pair in `pairs` changes."""
    states, actions = len(v), len(rewards) // len(v)
    for count in range(most):
        changed = False
        for place in range(states):
            state = place if count & 1 else states - 1 - place
            best, held = -math.inf, pairs[state]
            if held < 0:
                continue
            for pair in range(state * actions, (state + 1) * actions):
                q = rewards[pair] + discount * _expect(entries, starts, columns, pair, v)[0]
                if q > best:
                    best, pairs[state] = q, pair
            v[state] = best
            changed = changed or pairs[state] != held
        if count and not changed:
            return


def as_table(entries: Any, starts: Any, columns: Any, pairs: Any, scale: float, out: Any) -> None:
    """Adds the policy's rows, times `scale`, to `out` [S, S]."""
    states = len(pairs)
    for state in range(states):
        pair, target = pairs[state], out[state]
        if pair >= 0 and len(starts) == 0:
            row = entries[pair * states :]
            for i in range(states):
                target[i] += scale * row[i]
        elif pair >= 0:
            for i in range(starts[pair], starts[pair + 1]):
                target[columns[i]] += scale * entries[i]


_begin, _improve, _as_table = helper(begin), helper(improve), helper(as_table)


def policy_iteration(
    entries: Any, starts: Any, columns: Any, discount: float,
    rewards: Any, terminal: Any, v: Any, most: int,
) -> tuple[float, float]:  # fmt: skip
    """Up to `most` rounds with LAPACK's LU, from `v` = 0. Gives max |TV - V| and max |TV|."""
    states = len(v)
    pairs, change = np.empty(states, np.int64), np.empty(states)
    residual = size = _begin(rewards, terminal, len(rewards) // states, pairs, change)
    for _ in range(most):
        table = np.eye(states)
        _as_table(entries, starts, columns, pairs, -discount, table)
        v += np.linalg.solve(table, change)
        ceilings = rewards.copy()
        residual, size, new = _improve(
            0, states, entries, starts, columns, pairs, discount,
            rewards, ceilings, math.inf, v, change,
        )  # fmt: skip
        if new == 0 or not math.isfinite(residual):
            break
    return residual, size


def as_sparse(
    entries: Any, starts: Any, columns: Any, pairs: Any, scale: float,
    new_entries: Any, new_starts: Any, new_columns: Any,
) -> None:  # fmt: skip
    """Copies the policy's rows, times `scale`."""
    count = 0
    for state in range(len(pairs)):
        pair = pairs[state]
        for i in range(starts[pair], starts[pair + 1] if pair >= 0 else 0):
            new_entries[count], new_columns[count] = scale * entries[i], columns[i]
            count += 1
        new_starts[state + 1] = count
