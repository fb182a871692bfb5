"""The linear system of one Markov chain, or of a batch of them, on any device."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from orl_torch.kernels import DenseKernel, Kernel, SumKernel
from orl_torch.kernels.axes import common_lead, group, ungroup
from orl_torch.kernels.listed import Listed
from orl_torch.modes import full_precision
from orl_torch.tracing import row_by_row, traced

if TYPE_CHECKING:
    from orl_torch.planning.endless.linear import System

DENSE_ON_A_CPU = 128
DENSE_ON_A_GPU = 2048
"""Up to this many states, torch factorizes any chain as a table."""

MOST_CELLS = 2**25
"""The most cells, over a whole batch, of a chain that is made a table to be factorized."""


class Chain:
    """(I - M)^-1 for the constant `kernel` M [..., 1, S, 1, S], which includes the discount.

    torch takes small chains, and tables on a GPU or in a batch. SciPy takes the others, with a
    batch as one block-diagonal matrix. With `direct`, it begins with an LU.
    """

    def __init__(self, kernel: Kernel, direct: bool = False) -> None:
        self.kernel = kernel
        self._direct = direct
        self._system: System | None = None
        self._factors: tuple[Tensor, Tensor] | None = None

    @property
    def direct(self) -> bool:
        """Whether an LU was needed, as it then may be for a chain like this one."""
        return self._direct if self._system is None else self._system.direct

    def solve(self, b: Tensor, transposed: bool = False, rtol: float = 0.0) -> Tensor:
        """x = b + M x, or with the transpose, for `b` [..., 1, S]. Differentiable in `b`.

        An iterative method may stop at a residual of `rtol` times `b`.
        """
        if traced():
            matrix = self._table()
            return torch.linalg.solve(matrix.mT if transposed else matrix, b[..., None])[..., 0]  # type: ignore[no-any-return]
        x: Tensor = _Solve.apply(b, self, transposed, rtol)  # type: ignore[no-untyped-call]
        return x

    def matrix(self) -> Any:
        """M for all members, as an array or a CSR matrix; None if it has neither form."""
        is_batch = type(self.kernel) is DenseKernel and self.kernel.shape[:-3].numel() > 1
        return None if is_batch or traced() else _as_matrix(self.kernel)

    def _solve(self, b: Tensor, transposed: bool, rtol: float) -> Tensor:
        own = self.kernel.shape[:-3]
        lead = common_lead(b.shape[:-1], own)
        if not b.any():
            return b.new_zeros(*lead, b.shape[-1])
        grouped = group(b, lead, own)
        if self._is_for_torch():
            return ungroup(self._by_torch(grouped, transposed), lead, own)
        # Members of a batch share one residual, so they must be of one size.
        sizes = grouped.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(b.dtype).tiny)
        vectors = (grouped / sizes).flatten(1).cpu().double().numpy()
        solved = [torch.from_numpy(self._on_host().solve(x, transposed, rtol)) for x in vectors]
        return ungroup(torch.stack(solved).to(b).view_as(grouped) * sizes, lead, own)

    def _is_for_torch(self) -> bool:
        kernel = self.kernel
        on_cpu = kernel.device.type == "cpu"
        if type(kernel) is DenseKernel and (not on_cpu or kernel.shape[:-3].numel() > 1):
            return True
        most = DENSE_ON_A_CPU if on_cpu else DENSE_ON_A_GPU
        return kernel.states <= most and kernel.shape.numel() <= MOST_CELLS

    def _table(self) -> Tensor:
        """I - M [..., S, S]."""
        table = self.kernel.to_dense().detach().squeeze(-2)
        return torch.eye(self.kernel.states, dtype=table.dtype, device=table.device) - table

    def _by_torch(self, b: Tensor, transposed: bool) -> Tensor:
        """For `b` [shared, blocks, S]."""
        if self._factors is None:
            states = self.kernel.states
            self._factors = torch.linalg.lu_factor_ex(self._table().view(-1, states, states))[:2]
        x: Tensor = torch.linalg.lu_solve(*self._factors, b.permute(1, 2, 0), adjoint=transposed)
        return x.permute(2, 0, 1)

    def _on_host(self) -> "System":
        from orl_torch.planning.endless.linear import System  # SciPy is slow to import

        if self._system is None:
            matrix = self.matrix()
            if matrix is None:
                eps = torch.finfo(self.kernel.dtype).eps
                self._system = System(self._operator(), self._explicit_part, self._direct, eps)
            else:
                self._system = System(matrix, direct=self._direct)
        return self._system

    def _operator(self) -> Any:
        from scipy.sparse.linalg import LinearOperator

        kernel, shape = self.kernel, self.kernel.shape[:-2]

        def on_device(x: Any) -> Tensor:
            return torch.tensor(x, dtype=kernel.dtype, device=kernel.device).view(shape)

        def expect(x: Any) -> Any:
            return kernel.expect(on_device(x)).flatten().cpu().double().numpy()

        def push(x: Any) -> Any:
            return kernel.push(on_device(x).unsqueeze(-1)).flatten().cpu().double().numpy()

        return LinearOperator((shape.numel(),) * 2, expect, push, dtype=float)

    def _explicit_part(self) -> Any:
        """A preconditioner for a kernel that has no matrix: a small table, or its sparse terms."""
        kernel = self.kernel
        terms = kernel.terms if type(kernel) is SumKernel else ()
        sparse = [x for x in terms if _is_listed(x, kernel)]
        most = MOST_CELLS // 8 if sparse else MOST_CELLS
        if kernel.shape[:-3].numel() == 1 and kernel.shape.numel() <= most:
            return _as_matrix(DenseKernel(kernel.to_dense()))
        return _as_matrix(SumKernel(*sparse)) if sparse else None


def _as_matrix(kernel: Kernel) -> Any:
    """An array or a block-diagonal CSR matrix on the host; None if the kernel has neither form."""
    from scipy.sparse import csr_array

    states = kernel.states
    if type(kernel) is DenseKernel:
        return kernel.table.view(states, states).cpu().double().numpy()
    if type(kernel) is SumKernel and all(_is_listed(x, kernel) for x in kernel.terms):
        return sum(map(_as_matrix, kernel.terms))
    if type(kernel) is not Listed:
        return None
    index = kernel.rows.cpu().numpy(), kernel.columns.cpu().numpy()
    return csr_array(
        (kernel.values.cpu().double().numpy(), index), (kernel.shape[:-1].numel(),) * 2
    )


def _is_listed(term: Kernel, whole: Kernel) -> bool:
    return type(term) is Listed and term.shape == whole.shape


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, b: Tensor, chain: Chain, transposed: bool, rtol: float) -> Tensor:
        ctx.chain, ctx.transposed = chain, transposed
        return chain._solve(b.detach(), transposed, rtol)

    @staticmethod
    @row_by_row
    @full_precision
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.chain.solve(grad, not ctx.transposed), None, None, None
