"""A kernel's two products on a tile of states `s` [BS, 1] and actions `a` [1, BA].

With `SIZES`, a product comes with that of the vector's magnitudes, which tells a tie from rounding.
"""

import triton.language as tl

from orl_torch.planning.backends.triton.launching import jit
from orl_torch.planning.backends.triton.operands import Inner, Matrix, Model, Product, Table
from orl_torch.planning.backends.triton.team import at, meet


@jit
def hold(
    model: Model, member: tl.tuple, s: tl.tensor, a: tl.tensor, A: tl.constexpr
) -> tl.tuple:  # fmt: skip
    """Each term's entries in this tile, for a stationary kernel whose states have `A` rows."""
    held: tl.tuple = (_whole_rows(model.terms[0], member, s, a, A),)
    for i in tl.static_range(1, model.TERMS):
        held += (_whole_rows(model.terms[i], member, s, a, A),)
    return held


@jit
def prepare(
    model: Model, vector: Table, member: tl.tuple, step: tl.tensor, source: tl.tensor,
    counters: tl.tensor, meetings: tl.tensor, SIZES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Waits for step `source` of `vector`, and multiplies it by the inner factors of `step`."""
    meetings = meet(counters, meetings)
    if model.HAS_INNER:
        for i in tl.static_range(model.TERMS):
            if model.terms[i].outer.PARTS > 0:
                x = _vector(model.terms[i], vector, member, source)
                _multiply_inner(model.terms[i].inner, x, member, step, SIZES)
        meetings = meet(counters, meetings)
    return meetings


@jit
def expect(
    model: Model, held: tl.tuple, v: Table, member: tl.tuple, step: tl.tensor,
    s: tl.tensor, a: tl.tensor, S: tl.constexpr, A: tl.constexpr, SIZES: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """P V [BS, BA] for the values after `step`, and P |V|. The step must be prepared."""
    expected = tl.zeros([s.shape[0], a.shape[1]], v.data.dtype.element_ty)
    sizes = expected
    for i in tl.static_range(model.TERMS):
        own = None if held is None else held[i]
        total, size = _multiply_outer(
            model.terms[i], own, v, member, step, step + 1, s, a, A, SIZES
        )
        if model.terms[i].scale is not None:
            scale = _scale(model.terms[i], member, step, s, a, S, A)
            total *= scale
            size *= scale
        expected += total
        sizes += size
    return expected, sizes


@jit
def push(
    model: Model, held: tl.tuple, visits: Table, member: tl.tuple, step: tl.tensor, s: tl.tensor
) -> tl.tensor:  # fmt: skip
    """The mass [BS, 1] that the `visits` of `step` send to `s`. The step must be prepared.

    The kernel is transposed, so each state pulls its mass: no atomics, and the same bits each time.
    """
    arrived = tl.zeros(s.shape, visits.data.dtype.element_ty)
    for i in tl.static_range(model.TERMS):
        own = None if held is None else held[i]
        total, _ = _multiply_outer(model.terms[i], own, visits, member, step, step, s, 0, 1, False)
        arrived += total
    return arrived


@jit
def store_scaled(
    model: Model, flow: tl.tensor, member: tl.tuple, step: tl.tensor,
    s: tl.tensor, a: tl.tensor, S: tl.constexpr, A: tl.constexpr,
) -> None:  # fmt: skip
    """Stores, for each scaled term, the visits `flow` [BS, BA] of `step` as its rows see them."""
    for i in tl.static_range(model.TERMS):
        if model.terms[i].scale is not None:
            scaled = tl.where(a < A, flow * _scale(model.terms[i], member, step, s, a, S, A), 0.0)
            out = at(model.terms[i].scaled, member, step)
            if model.terms[i].SHARED:
                tl.store(out + s, tl.sum(scaled, 1, keep_dims=True), s < S)
            else:
                tl.store(out + s * A + a, scaled, (s < S) & (a < A))


@jit
def _scale(
    term: Product, member: tl.tuple, step: tl.tensor,
    s: tl.tensor, a: tl.tensor, S: tl.constexpr, A: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    return tl.load(at(term.scale, member, step) + s * A + a, (s < S) & (a < A), 0.0)


@jit
def _vector(term: Product, vector: Table, member: tl.tuple, source: tl.tensor) -> tl.tensor:
    """The address of what `term` multiplies."""
    return at(vector if term.scaled is None else term.scaled, member, source)


@jit
def _rows(term: Product, s: tl.tensor, a: tl.tensor, A: tl.constexpr) -> tl.tuple:
    """The tile's rows of the outer factor, and which of them exist."""
    if term.SHARED or A == 1:
        row = s
        live = s < term.outer.ROWS
    else:
        row = s * A + a
        live = (row < term.outer.ROWS) & (a < A)
    return row, live


@jit
def _whole_rows(
    term: Product, member: tl.tuple, s: tl.tensor, a: tl.tensor, A: tl.constexpr
) -> tl.tuple:  # fmt: skip
    row, live = _rows(term, s, a, A)
    return _entries(term.outer, at(term.outer.blocks, member, 0), row, live, 0)


@jit
def _multiply_outer(
    term: Product, held: tl.tuple, vector: Table, member: tl.tuple, step: tl.tensor,
    source: tl.tensor, s: tl.tensor, a: tl.tensor, A: tl.constexpr, SIZES: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    if term.outer.PARTS == 0:
        x = _vector(term, vector, member, source)
    else:
        x = at(term.inner.products, member, step)
    if held is None:
        row, live = _rows(term, s, a, A)
        block = at(term.outer.blocks, member, step)
        total, size = _products(term.outer, block, row, live, x, 0, 1, SIZES)
    else:
        total, size = _weighted(term.outer, held[0], held[1], x, SIZES)
    return tl.sum(total, 2), tl.sum(size, 2)


@jit
def _multiply_inner(
    inner: Inner, x: tl.tensor, member: tl.tuple, step: tl.tensor, SIZES: tl.constexpr
) -> None:  # fmt: skip
    K: tl.constexpr = inner.matrix.ROWS
    block = at(inner.matrix.blocks, member, step)
    tiles = tl.cdiv(K, inner.HEIGHT) * inner.PARTS
    for tile in range(tl.program_id(1), tiles, tl.num_programs(1)):
        part = tl.cast(tile, tl.int32) % inner.PARTS
        row = tile // inner.PARTS * inner.HEIGHT + tl.arange(0, inner.HEIGHT)[:, None]
        total, size = _products(inner.matrix, block, row, row < K, x, part, inner.PARTS, SIZES)
        out = at(inner.products, member, step) + part * K + row
        tl.store(out, tl.sum(total, 2), row < K)
        if SIZES:
            tl.store(out + inner.PARTS * K, tl.sum(size, 2), row < K)


@jit
def _products(
    matrix: Matrix, block: tl.tensor, row: tl.tensor, live: tl.tensor, x: tl.tensor,
    part: tl.tensor, PARTS: tl.constexpr, SIZES: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """`_weighted`, added up along the rows: over every `PARTS`th stretch, from `part` on."""
    if matrix.entries is None:
        longest = matrix.COLUMNS
    else:
        longest = tl.max(tl.load(block + row + 1, live, 0) - tl.load(block + row, live, 0))
    total = tl.zeros([row.shape[0], row.shape[1], matrix.WIDTH], x.dtype.element_ty)
    size = total
    for start in range(part * matrix.WIDTH, longest, PARTS * matrix.WIDTH):
        entry, column = _entries(matrix, block, row, live, start)
        product, its_size = _weighted(matrix, entry, column, x, SIZES)
        total += product
        if SIZES:
            size += its_size
    return total, size


@jit
def _entries(
    matrix: Matrix, block: tl.tensor, row: tl.tensor, live: tl.tensor, start: tl.tensor
) -> tl.tuple:  # fmt: skip
    """A stretch of each row's entries, and their columns. Past a row's end the entries are 0."""
    k = start + tl.arange(0, matrix.WIDTH)[None, None, :]
    if matrix.entries is None:
        place = row[:, :, None] * matrix.DOWN + k * matrix.ACROSS
        entry = tl.load(block + place, live[:, :, None] & (k < matrix.COLUMNS), 0.0)
        column = k
    else:
        place = tl.load(block + row, live, 0)[:, :, None] + k
        inside = place < tl.load(block + row + 1, live, 0)[:, :, None]
        column = tl.load(matrix.picks + place, inside, 0)
        if matrix.order is not None:
            place = tl.load(matrix.order + place, inside, 0)
        entry = tl.load(matrix.entries + place, inside, 0.0)
    return entry, column


@jit
def _weighted(
    matrix: Matrix, entry: tl.tensor, column: tl.tensor, x: tl.tensor, SIZES: tl.constexpr
) -> tl.tuple:
    """Each entry times its column's number in the vector at `x`, and times that number's size."""
    if matrix.entries is not None:
        # A mask on this read would cost more than keeping the padding's NaN out afterwards.
        number = tl.where(entry != 0, tl.load(x + column), 0.0)
    else:
        number = tl.load(x + column, column < matrix.COLUMNS, 0.0)
    for part in tl.static_range(1, matrix.PARTS):
        number += tl.load(x + part * matrix.COLUMNS + column, column < matrix.COLUMNS, 0.0)
    size = tl.abs(number)
    if SIZES and matrix.PARTS > 0:
        size = tl.zeros(size.shape, size.dtype)
        for part in tl.static_range(matrix.PARTS, 2 * matrix.PARTS):
            size += tl.load(x + part * matrix.COLUMNS + column, column < matrix.COLUMNS, 0.0)
    return entry * number, entry * size
