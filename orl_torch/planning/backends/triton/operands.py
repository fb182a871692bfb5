"""Tensors and terms as the programs read them.

Triton takes these tuples as arguments. It compiles for each pattern of None among their fields, and
for each value of those in capitals. They have these traps:

- Assigning one to a variable turns its constants into tensors, so programs pass them on whole.
- No field may be called `values` or `type`.
- Triton 3.6 cannot take the length of one that holds None, nor compare it with None.
- It also loses the constants of an inner tuple, unless the outer one ends with a constant or holds
  tuples alone.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import triton.language as tl
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.planning.backends.triton.factors import Factor, Term
from orl_torch.planning.backends.triton.tiling import Tiling, power_of_two

MOST_PARTS, PART_LENGTH = 16, 4096
"""An inner factor with few, long rows has each row summed in parts, by several programs."""

SAME = tl.constexpr(0)
"""The stride of an axis that a table lacks. As a constant, it takes no register."""


class Table(NamedTuple):
    """A tensor, its stride on each batch axis, and that in time, where it `VARIES`."""

    data: Any
    strides: Any
    step: Any
    VARIES: Any


class Matrix(NamedTuple):
    """A `Factor`, with the strides `DOWN` and `ACROSS` if dense, read `WIDTH` entries at a time.

    One that follows an inner factor gets its vector in `PARTS` to add up. For any other that is 0.
    """

    blocks: Table
    entries: Any
    picks: Any
    order: Any
    ROWS: Any
    COLUMNS: Any
    DOWN: Any
    ACROSS: Any
    WIDTH: Any
    PARTS: Any


class Inner(NamedTuple):
    """An inner factor, which is multiplied in tiles of `HEIGHT` rows.

    Its `products` are [..., H, 2, PARTS, ROWS]: with the vector, then with its magnitudes.
    """

    matrix: Matrix
    products: Table
    HEIGHT: Any
    PARTS: Any


class Product(NamedTuple):
    """A `Term`. In a forward sweep, a scaled one multiplies its own `scaled` visits."""

    outer: Matrix
    inner: Any
    scale: Any
    scaled: Any
    SHARED: Any


class Model(NamedTuple):
    """An MDP's kernel, as a `Product` for each term, and its terminal states."""

    terms: Any
    terminal: Any
    TERMS: Any
    HAS_INNER: Any


class Batch:
    """Makes the operands of a sweep through `mdp`, for a batch of this `shape`."""

    def __init__(self, mdp: MDP, shape: Sequence[int]) -> None:
        self.mdp = mdp
        self.shape = tuple(shape)
        self.members = math.prod(shape)
        self._axes = max(1, len(shape))

    @property
    def spans(self) -> tuple[int, ...]:
        """How many members lie between two indices of each batch axis."""
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self._axes))

    def empty(self, *shape: int) -> Tensor:
        """Room for [*batch, *shape]."""
        return self.mdp.pair_rewards.new_empty(*self.shape, *shape)

    def table(self, tensor: Tensor | None, axes: int) -> Any:
        """`tensor`, whose last `axes` follow [..., T], as a `Table`. None stays None."""
        if tensor is None:
            return None
        if not tensor.is_contiguous() and not tensor[(0,) * (tensor.ndim - axes)].is_contiguous():
            tensor = tensor.contiguous()
        return self._table(tensor, axes)

    def model(
        self, mdp: MDP, terms: Sequence[Term], tiling: Tiling, forward: bool = False
    ) -> Model:
        """`mdp`, whose kernel has these `terms`; those of its transpose for a `forward` sweep."""
        products = []
        for term, width in zip(terms, tiling.widths, strict=True):
            inner = None if term.inner is None else self._inner(term.inner, tiling)
            scaled = None
            if forward and term.scale is not None:
                scaled = self.empty(
                    mdp.finite_horizon, mdp.states * (1 if term.shared else mdp.actions)
                )
            tables = self.table(term.scale, 2), self.table(scaled, 1)
            outer = self._matrix(term.outer, width, 0 if inner is None else inner.PARTS.value)
            products.append(Product(outer, inner, *tables, _constant(term.shared)))
        has_inner = any(term.inner is not None for term in terms)
        constants = _constant(len(terms)), _constant(has_inner)
        return Model(tuple(products), mdp.terminal.contiguous(), *constants)

    def _inner(self, factor: Factor, tiling: Tiling) -> Inner:
        entries = 128 * tiling.warps
        width = min(power_of_two(factor.columns), entries)
        height = min(power_of_two(factor.rows), entries // width)
        parts = min(MOST_PARTS, factor.columns // PART_LENGTH, tiling.team // factor.rows) or 1
        products = self._table(self.empty(self.mdp.finite_horizon, 2 * parts * factor.rows), 1)
        matrix = self._matrix(factor, width, 0)
        return Inner(matrix, products, _constant(height), _constant(parts))

    def _matrix(self, factor: Factor, width: int, parts: int) -> Matrix:
        blocks = self._table(factor.blocks, 1 if factor.sparse else 2)
        strides = (0, 0) if factor.sparse else factor.blocks.stride()[-2:]
        sizes = map(_constant, (factor.rows, factor.columns, *strides, width, parts))
        return Matrix(blocks, factor.values, factor.picks, factor.order, *sizes)

    def _table(self, tensor: Tensor, axes: int) -> Table:
        return Table(tensor, *_strides(tensor.shape[:-axes], tensor.stride(), self._axes))


@lru_cache(maxsize=1024, typed=True)
def _constant(number: int) -> Any:
    """One object for each number, which Triton's look-up of a program compares quickly."""
    return tl.constexpr(number)


@lru_cache(maxsize=1024)
def _strides(lead: Sequence[int], strides: Sequence[int], batch_axes: int) -> tuple[Any, ...]:
    """The fields of a `Table` after its data, for a tensor with the leading axes `lead`."""
    own = [stride if size > 1 else 0 for size, stride in zip(lead, strides, strict=False)]
    *batch, step = (stride or SAME for stride in [0] * (batch_axes + 1 - len(own)) + own)
    return tuple(batch), step, _constant(step is not SAME)
