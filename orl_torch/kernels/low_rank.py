"""A kernel whose rows mix a few shared rows."""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, broadcast, check_entries
from orl_torch.kernels.axes import align, at_step, summed_outer
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import DenseCategorical


class LowRankKernel(Kernel):
    """P = weights @ basis, from `weights` [..., S, A, K] and `basis` [..., K, S], both >= 0.

    Each row mixes K shared ones: P(s' | s, a) = sum_k weights[s, a, k] basis[k, s']. A product
    costs (A + 1) * S * K, and the leading axes of the two broadcast.
    """

    def __init__(self, weights: Tensor, basis: Tensor) -> None:
        weights, basis = as_floats("weights", weights), as_floats("basis", basis)
        if weights.ndim < 3 or basis.shape[-2:] != (weights.shape[-1], weights.shape[-3]):
            raise InputError(
                "weights and basis must be [..., S, A, K] and [..., K, S], "
                f"not {list(weights.shape)} and {list(basis.shape)}"
            )
        dtype = torch.promote_types(weights.dtype, basis.dtype)
        self.weights, self.basis = weights.to(dtype), basis.to(dtype)
        lead = broadcast(weights=weights.shape[:-3], basis=basis.shape[:-2])
        self.shape = torch.Size([*lead, *weights.shape[-3:-1], basis.shape[-1]])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.weights, self.basis

    def expect(self, values: Tensor) -> Tensor:
        return torch.einsum("...k,...sak->...sa", self.basis_values(values), self.weights)

    def push(self, visits: Tensor) -> Tensor:
        return torch.einsum("...k,...kn->...n", self._basis_visits(visits), self.basis)

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        own = self.weights.shape[:-3]
        weights = summed_outer(visits.flatten(-2), self.basis_values(values), own)
        basis = summed_outer(self._basis_visits(visits), values, self.basis.shape[:-2])
        return weights.reshape(self.weights.shape), basis

    def basis_values(self, values: Tensor) -> Tensor:
        """The expectation of `values` [..., S] under each basis row: [..., K]."""
        return torch.einsum("...n,...kn->...k", values, self.basis)

    def _basis_visits(self, visits: Tensor) -> Tensor:
        # Over two axes, einsum would copy both.
        return torch.einsum("...p,...pk->...k", visits.flatten(-2), self.weights.flatten(-3, -2))

    def entries(self, *index: Tensor) -> Tensor:
        columns = self.basis.mT
        left = self.weights[align(index[:-1], self.weights.shape[:-1])]
        right = columns[align((*index[:-3], index[-1]), columns.shape[:-1])]
        return torch.einsum("...k,...k->...", left, right)

    def to_dense(self) -> Tensor:
        return torch.einsum("...sak,...kn->...san", self.weights, self.basis)

    def at(self, step: int) -> Kernel:
        if self.steps == 1:
            return self
        weights = at_step(self.weights, step, trailing=3)
        return self._like(LowRankKernel(weights, at_step(self.basis, step)))

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        return self._like(LowRankKernel(convert(self.weights), convert(self.basis)))

    def sampler(self) -> Sampler:
        component = DenseCategorical(self.weights * self.basis.sum(-1).flatten())
        successor = DenseCategorical(self.basis)
        return lambda rows, generator: successor(component(rows, generator), generator)

    def check(self, name: str, signed: bool = False) -> None:
        check_entries(f"{name}.weights", self.weights, signed)
        check_entries(f"{name}.basis", self.basis, signed)
