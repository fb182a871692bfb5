"""Solving x = b + M x with SciPy, by the method that suits M.

A Krylov method is quick where the chain mixes, and there a sparse LU would fill in. Where it mixes
slowly, as along a line or on a grid, the LU is cheap. So the Krylov method gets about as much work
as the LU is expected to take, and the LU follows if that was not enough.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from orl_torch.checks import InputError

Inverse = Callable[[Any, bool], Any]
"""Takes b, and whether M is transposed, to x."""

FIRST_ITERATIONS = 25
MOST_ITERATIONS = 2000
MOST_RESTARTS = 200
SMALL = 160
"""Up to this many states, a dense LU costs less than SciPy's calls for any other method."""

_EPS = float(np.finfo(float).eps)


class System:
    """For a `matrix` M that is an array, a CSR matrix or a `LinearOperator`.

    Args:
        explicit: for an operator, gives M or a part of it as a matrix, or None.
        direct: whether to begin with the LU, as an earlier system of the kind ended with it.
        eps: the precision of the products.
    """

    def __init__(
        self,
        matrix: Any,
        explicit: Callable[[], Any] = lambda: None,
        direct: bool = False,
        eps: float = _EPS,
    ) -> None:
        self.matrix = matrix
        self._is_operator = isinstance(matrix, linalg.LinearOperator)
        self._explicit = explicit if self._is_operator else lambda: matrix
        self._inverse: Inverse | None = None
        self._spent = False
        self._eps = eps
        self.direct = direct or (not self._is_operator and _is_cheap(matrix))

    @np.errstate(all="ignore")
    def solve(self, b: Any, transposed: bool = False, rtol: float = 0.0) -> Any:
        """x [N], with a residual of `rtol` times that of zero, or as small as rounding allows."""
        if self.direct and not self._is_operator:
            return self._factorized()(b, transposed)
        matrix = self.matrix.T if transposed else self.matrix
        operator = linalg.LinearOperator(matrix.shape, lambda x: x - matrix @ x, dtype=float)
        x, residual = np.zeros_like(b), b
        wanted, size = rtol * abs(b).max(), abs(b).max()
        while size > (goal := max(wanted, 8 * self._eps * abs(x).max())):
            step, was_last = self._step(operator, residual / size, transposed, goal / size)
            candidate = x + size * step
            following = b - operator.matvec(candidate)
            before = size
            if abs(following).max() < size or was_last:
                x, residual, size = candidate, following, abs(following).max()
            if not size < before / 2:
                if was_last or size <= 1024 * self._eps * abs(x).max():
                    break
                self._spent = True
        if rtol == 0 and size > self._eps**0.5 * abs(b).max() + 1024 * self._eps * abs(x).max():
            raise InputError(
                "the chain mixes too slowly for an iterative solver: give a lower discount, or "
                "the kernel in a sparse or a dense form"
            )
        return x

    def _step(self, operator: Any, b: Any, transposed: bool, goal: float) -> tuple[Any, bool]:
        """A correction, and whether there is no better method left than the one that gave it."""
        rtol = max(goal / 2, 64 * self._eps)
        if not (self.direct or self._spent):
            x, failed = linalg.bicgstab(operator, b, rtol=rtol, maxiter=FIRST_ITERATIONS)
            if failed and (more := self._patience()):
                x, failed = linalg.bicgstab(operator, b, np.nan_to_num(x), rtol=rtol, maxiter=more)
            self._spent = bool(failed)
            return x, False
        self.direct = True
        inverse = self._factorized()
        if not self._is_operator:
            return inverse(b, transposed), True
        near = linalg.LinearOperator(operator.shape, lambda x: inverse(x, transposed), dtype=float)
        x, recycled = inverse(b, transposed), list[Any]()
        if not np.isfinite(x).all():
            return x, True
        for _ in range(MOST_RESTARTS):
            rounding = 64 * self._eps * float(np.linalg.norm(x))
            options: dict[str, Any] = {"M": near, "CU": recycled, "maxiter": 4, "atol": rounding}
            x, failed = linalg.gcrotmk(operator, b, x, rtol=max(rtol, self._eps**0.4), **options)
            if not failed:
                break
        return x, True

    def _patience(self) -> int:
        """The iterations that cost as much as the LU."""
        if self._is_operator:
            return 4 * FIRST_ITERATIONS
        states: int = self.matrix.shape[0]
        if isinstance(self.matrix, np.ndarray):
            return states // 64
        work = 16 * (self.matrix.nnz / states + 10)
        return min(int(_reordered_bandwidth(self.matrix) ** 2 / work), MOST_ITERATIONS)

    def _factorized(self) -> Inverse:
        if self._inverse is None:
            self._inverse = _factorize(self._explicit())
        return self._inverse


def _is_cheap(matrix: Any) -> bool:
    if matrix.shape[0] <= SMALL:
        return True
    return sparse.issparse(matrix) and _is_banded(matrix, *_bands(matrix)[:2])


def _bands(matrix: Any) -> tuple[int, int, Any]:
    """The diagonals in use below and above the main one, and each entry's row minus its column."""
    offsets = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)) - matrix.indices
    return int(offsets.max(initial=0)), -int(offsets.min(initial=0)), offsets


def _is_banded(matrix: Any, below: int, above: int) -> bool:
    return bool(below + above <= 32 + 8 * matrix.nnz / matrix.shape[0] < matrix.shape[0] / 2)


def _reordered_bandwidth(matrix: Any) -> int:
    """It bounds the LU's fill. A state that most others lead to adds only its own column."""
    graph = matrix.tocoo()
    degrees = np.bincount(graph.col, minlength=graph.shape[0])
    kept = degrees[graph.col] <= 10 * math.sqrt(graph.shape[0])
    rows, columns = graph.row[kept], graph.col[kept]
    links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), graph.shape)
    place = csgraph.reverse_cuthill_mckee(links).argsort()
    return int(abs(place[rows] - place[columns]).max(initial=0))


def _factorize(matrix: Any) -> Inverse:
    """The LU of I - `matrix`. If that is singular, its solutions are not finite."""
    if matrix is None:
        return lambda b, transposed: b
    states = matrix.shape[0]
    if isinstance(matrix, np.ndarray) or states <= SMALL:
        table = -(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())
        table.flat[:: states + 1] += 1
        lu, pivots, _ = lapack.dgetrf(table.T, overwrite_a=True)  # which is in LAPACK's order
        return lambda b, transposed: lapack.dgetrs(lu, pivots, b, trans=int(not transposed))[0]
    below, above, offsets = _bands(matrix)
    if _is_banded(matrix, below, above):
        table = np.zeros((2 * below + above + 1, states), order="F")
        table[below + above + offsets, matrix.indices] = -matrix.data
        table[below + above] += 1
        lu, pivots, _ = lapack.dgbtrf(table, below, above, overwrite_ab=True)
        return lambda b, transposed: lapack.dgbtrs(lu, below, above, b, pivots, int(transposed))[0]
    try:
        factors: Any = linalg.splu((sparse.eye_array(states, format="csr") - matrix).tocsc())
    except RuntimeError:
        return lambda b, transposed: np.full_like(b, np.nan)
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N")
