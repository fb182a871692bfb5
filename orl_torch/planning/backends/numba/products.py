"""A kernel's two products on a workspace of `Lanes`; see `factors` for its layout."""

from typing import Any

from numpy import int64

from orl_torch.planning.backends.numba.factors import DENSE, SPARSE, Factors
from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import anywhere, total
from orl_torch.planning.backends.numba.memory import filled, indices, packed, partial

ONE, EIGHT = (0,), (0,) * 8


@helper
def expect(kernel: Factors, group: int, step: int, space: Any, panels: Any, lanes: Any) -> None:
    """From the states' values in `space`, the pairs' expectations."""
    for number in range(len(kernel.each)):
        factor = kernel.each[number]
        block = kernel.blocks[number, group] + step * factor.per_step
        rows, columns, adds = factor.rows, factor.columns, factor.adds
        x, y, values = space + factor.source, space + factor.target, packed(factor.values, ONE)
        starts, picks = indices(factor.starts), indices(factor.picks)
        if len(lanes) == 1 and factor.panels >= 0:
            copy, count = packed(panels + factor.panels, EIGHT), (rows + 7) >> 3
            multiply(copy, count, columns, columns, 1, packed(x, ONE), packed(y, EIGHT), adds)
        elif len(lanes) == 1 and factor.kind == DENSE:
            matrix = values + block * rows * columns
            dots(matrix, rows, columns, packed(x, ONE), packed(y, ONE), adds)
        elif factor.kind == DENSE:
            multiply(values + block * rows * columns, rows, columns, columns, 1, x, y, adds)
        elif factor.kind == SPARSE:
            x = x + -block * columns
            for row in range(rows):
                sums = y[row] if adds else filled(y, 0.0)
                i, end = int64(starts[block * rows + row]), starts[block * rows + row + 1]
                while i + 4 <= end:  # in fours, so that the terms do not all wait for each other
                    first = values[i] * x[picks[i]] + values[i + 1] * x[picks[i + 1]]
                    sums += (
                        first + values[i + 2] * x[picks[i + 2]] + values[i + 3] * x[picks[i + 3]]
                    )
                    i += 4
                while i < end:
                    sums += values[i] * x[picks[i]]
                    i += 1
                y[row] = sums
        else:
            for row in range(rows):
                scaled = values[block * rows + row] * x[picks[row]]
                y[row] = y[row] + scaled if adds else scaled


@helper
def push(kernel: Factors, group: int, step: int, space: Any, panels: Any, lanes: Any) -> None:
    """From the pairs' mass in `space`, that of the next states."""
    for i in range(kernel.states):
        space[i] = 0.0
    for i in range(kernel.pairs_at + kernel.states * kernel.actions, kernel.size):
        space[i] = 0.0
    for number in range(len(kernel.each) - 1, -1, -1):
        factor = kernel.each[number]
        block = kernel.blocks[number, group] + step * factor.per_step
        rows, columns = factor.rows, factor.columns
        x, y, values = space + factor.source, space + factor.target, packed(factor.values, ONE)
        starts, picks = indices(factor.starts), indices(factor.picks)
        if len(lanes) == 1 and factor.panels >= 0:
            copy, count = packed(panels + factor.panels, EIGHT), (columns + 7) >> 3
            multiply(copy, count, rows, rows, 1, packed(y, ONE), packed(x, EIGHT), 1)
        elif len(lanes) == 1 and factor.kind == DENSE:
            _add_rows(
                values + block * rows * columns, rows, columns, packed(y, ONE), packed(x, ONE)
            )
        elif factor.kind == DENSE:
            multiply(values + block * rows * columns, columns, rows, 1, columns, y, x, 1)
        elif factor.kind == SPARSE:
            x = x + -block * columns
            for row in range(rows):
                mass = y[row]
                if anywhere(mass != 0.0):
                    for i in range(starts[block * rows + row], starts[block * rows + row + 1]):
                        x[picks[i]] += values[i] * mass
        else:
            for row in range(rows):
                x[picks[row]] += values[block * rows + row] * y[row]


@helper
def lay_out(kernel: Factors, group: int, panels: Any, pushes: bool) -> None:
    """Copies each small table into `panels` of eight rows or, if it `pushes`, of eight columns."""
    for number in range(len(kernel.each)):
        factor = kernel.each[number]
        rows, columns = factor.rows, factor.columns
        table = packed(factor.values, ONE) + kernel.blocks[number, group] * rows * columns
        lines, length = (columns, rows) if pushes else (rows, columns)
        down, along = (1, columns) if pushes else (columns, 1)
        for line in range((lines + 7) & -8 if factor.panels >= 0 else 0):
            source = table + min(line, lines - 1) * down
            target = panels + (factor.panels + (line & -8) * length + (line & 7))
            for i in range(length):
                target[8 * i] = source[along * i]


@helper
def dot(row: Any, vector: Any, size: int) -> Any:
    """An unbatched member has no lanes to fill, so the lanes run along the row."""
    left, right, whole = packed(row, EIGHT), packed(vector, EIGHT), size >> 3
    even, odd = partial(left, whole, size & 7) * partial(right, whole, size & 7), filled(left, 0.0)
    for i in range(whole >> 1):
        even += left[2 * i] * right[2 * i]
        odd += left[2 * i + 1] * right[2 * i + 1]
    if whole & 1:
        odd += left[whole - 1] * right[whole - 1]
    return total(even + odd)


@helper
def dots(matrix: Any, rows: int, columns: int, x: Any, y: Any, adds: int) -> None:
    """y = M x for an unbatched member. Four far-apart rows at a time keep more reads in flight."""
    vector, whole, rest, quarter = packed(x, EIGHT), columns >> 3, columns & 7, rows >> 2
    for row in range(0 if adds else rows):
        y[row] = 0.0
    for row in range(quarter):
        a = packed(matrix + row * columns, EIGHT)
        b = packed(matrix + (row + quarter) * columns, EIGHT)
        c = packed(matrix + (row + 2 * quarter) * columns, EIGHT)
        d = packed(matrix + (row + 3 * quarter) * columns, EIGHT)
        p = q = r = s = filled(vector, 0.0)
        for i in range(whole):
            part = vector[i]
            p += a[i] * part
            q += b[i] * part
            r += c[i] * part
            s += d[i] * part
        part = partial(vector, whole, rest)
        y[row] += total(p + partial(a, whole, rest) * part)
        y[row + quarter] += total(q + partial(b, whole, rest) * part)
        y[row + 2 * quarter] += total(r + partial(c, whole, rest) * part)
        y[row + 3 * quarter] += total(s + partial(d, whole, rest) * part)
    for row in range(4 * quarter, rows):
        y[row] += dot(matrix + row * columns, x, columns)


@helper
def _add_rows(matrix: Any, rows: int, columns: int, weights: Any, out: Any) -> None:
    wide = packed(out, EIGHT)
    for row in range(rows):
        weight, entries = weights[row], matrix + row * columns
        if anywhere(weight != 0.0):
            for i in range(columns >> 3):
                wide[i] += weight * packed(entries, EIGHT)[i]
            for i in range(columns & -8, columns):
                out[i] += weight * entries[i]


@helper
def multiply(
    matrix: Any, rows: int, columns: int, down: int, across: int, x: Any, y: Any, adds: int
) -> None:
    """y = M x, four rows at a time so that no sum waits for another. The last may repeat."""
    for a in range(0, rows, 4):
        b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)
        p = q = r = s = filled(y, 0.0)
        if adds:
            p, q, r, s = y[a], y[b], y[c], y[d]
        for i in range(columns):
            column, value = matrix + i * across, x[i]
            p += column[a * down] * value
            q += column[b * down] * value
            r += column[c * down] * value
            s += column[d * down] * value
        y[a], y[b], y[c], y[d] = p, q, r, s
