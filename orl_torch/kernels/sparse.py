"""A kernel stored as its non-zero entries."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, as_indices, first_true, invalid, quoted, refuse
from orl_torch.kernels.axes import align, common_lead, find, group, ravel, ungroup
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import Categorical
from orl_torch.kernels.changes import Originals, versions
from orl_torch.kernels.csr import SparseMatrix
from orl_torch.tracing import eager, traced

_LAYOUTS = ("matrix", "_by_step")


class SparseKernel(Kernel):
    """A copy of `values` [N] at the positions `keys` [N] of a flattened table of `shape`.

    Repeated positions add up. `from_entries` takes one index an axis instead. Steps and batch
    axes are the blocks of one block-diagonal matrix, so each may have its own pattern.
    """

    def __init__(self, keys: Tensor, values: Tensor, shape: Sequence[int]) -> None:
        self.shape = torch.Size(shape)
        if bool((keys[1:] > keys[:-1]).all()):
            self.keys, self.values = keys, values.clone()
        else:
            self.keys, slot = keys.unique(return_inverse=True)
            self.values = values.new_zeros(len(self.keys)).scatter_add(0, slot, values)
        trained = [values] if values.requires_grad else []
        self._originals = Originals().including("the kernel's values", trained, [])
        self._version = *versions(self.tensors), traced()

    def __getstate__(self) -> dict[str, Any]:
        """Without the layouts, which torch cannot copy."""
        return {name: x for name, x in vars(self).items() if name not in _LAYOUTS} | {
            "_version": ()
        }

    @classmethod
    @eager
    def from_entries(
        cls, index: Sequence[Tensor], values: Tensor, shape: Sequence[int]
    ) -> "SparseKernel":
        """From `index` = (..., state, action, next state), each [N], and `values` [N]."""
        values = as_floats("values", values)
        index = [as_indices(f"index[{axis}]", i) for axis, i in enumerate(index)]
        if len(shape) < 3 or shape[-1] != shape[-3] or not 0 < math.prod(shape) < 2**63:
            raise InputError(f"shape must be [..., S, A, S], below 2^63 cells, not {list(shape)}")
        if len(index) != len(shape) or any(i.shape != (values.numel(),) for i in (*index, values)):
            raise InputError(f"index must hold {len(shape)} vectors, each as long as values")
        for axis, (i, size) in enumerate(zip(index, shape, strict=True)):
            refuse(i >= size, f"index[{axis}]", f"is not below {size}", i)
        return cls(ravel(index, shape).to(values.device), values, shape)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.values,)

    @property
    def index(self) -> tuple[Tensor, ...]:
        """The index of each stored entry: one vector [N] an axis."""
        strides = (self.shape[axis + 1 :].numel() for axis in range(len(self.shape)))
        return tuple(self.keys // s % n for s, n in zip(strides, self.shape, strict=True))

    @cached_property
    def matrix(self) -> SparseMatrix:
        """The block-diagonal matrix [blocks * S * A, blocks * S]."""
        rows, columns, size = self._places()
        return SparseMatrix(rows, columns, self.values, size)

    def _places(self) -> tuple[Tensor, Tensor, tuple[int, int]]:
        rows, pairs = self.keys // self.states, self.states * self.actions
        columns = rows // pairs * self.states + self.keys % self.states
        blocks = self.shape[:-3].numel()
        return rows, columns, (blocks * pairs, blocks * self.states)

    @property
    def multiplied(self) -> int:
        """The entries that a product reads."""
        single = self.shape[:-3].numel() == 1
        return int(self.matrix.distinct._nnz()) if single else len(self.keys)

    def prepare(self) -> None:
        self._originals.check()
        # What was laid out inside a transform holds its wrappers, and must not outlive it.
        if self._version != (version := (*versions(self.tensors), traced())):
            self._version = version
            for name in _LAYOUTS:
                vars(self).pop(name, None)
        if self.steps > 1:
            for kernel in self._by_step:
                kernel.prepare()
        elif not traced():
            self.matrix  # noqa: B018 - built on first use

    def expect(self, values: Tensor) -> Tensor:
        return torch.unflatten(self._multiply(values, transposed=False), -1, self.shape[-3:-1])

    def push(self, visits: Tensor) -> Tensor:
        return self._multiply(visits.flatten(-2), transposed=True)

    def _multiply(self, vectors: Tensor, transposed: bool) -> Tensor:
        own = self.shape[:-3]
        lead = common_lead(vectors.shape[:-1], own)
        if own.numel() == 1:
            flat = vectors.reshape(-1, vectors.shape[-1])
            return self._product(flat, transposed).view(*lead, -1)
        blocks = group(vectors, lead, own)
        product = self._product(blocks.flatten(1), transposed)
        return ungroup(product.unflatten(1, (blocks.shape[1], -1)), lead, own)

    def _product(self, vectors: Tensor, transposed: bool) -> Tensor:
        if not traced():
            return self.matrix.multiply(vectors, transposed)
        rows, columns, size = self._places()  # no transform takes a sparse tensor
        source, target = (rows, columns) if transposed else (columns, rows)
        terms = self.values * vectors.index_select(1, source)
        return terms.new_zeros(len(terms), size[transposed]).index_add(1, target, terms)

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        own = self.shape[:-3]
        lead = common_lead(visits.shape[:-2], values.shape[:-1], own)
        left, right = group(visits.flatten(-2), lead, own), group(values, lead, own)
        return (self.matrix.sampled_outer(left.flatten(1), right.flatten(1)),)

    def entries(self, *index: Tensor) -> Tensor:
        return find(self.keys, ravel(align(index, self.shape), self.shape), self.values)

    def to_dense(self) -> Tensor:
        table = self.values.new_zeros(self.shape.numel())
        return table.scatter(0, self.keys, self.values).reshape(self.shape)

    def mass(self) -> Tensor:
        sums = self.values.new_zeros(self.shape[:-1].numel(), dtype=torch.float64)
        sums = sums.scatter_add(0, self.keys // self.states, self.values.double())
        return sums.to(self.dtype).reshape(self.shape[:-1])

    def at(self, step: int) -> Kernel:
        return self if self.steps == 1 else self._by_step[step]

    @cached_property
    def _by_step(self) -> list[Kernel]:
        cells = self.shape[-3:].numel()
        block = self.keys // cells
        step, order = (block % self.steps).sort(stable=True)
        sizes = step.bincount(minlength=self.steps).tolist()
        keys = (block // self.steps * cells + self.keys % cells)[order].split_with_sizes(sizes)
        shape = (*self.shape[:-4], 1, *self.shape[-3:])
        with torch.inference_mode(False), torch.enable_grad():  # the cache outlives the mode
            values = self.values[order].split_with_sizes(sizes)
            parts = zip(keys, values, strict=True)
            return [self._like(SparseKernel(*part, shape)) for part in parts]

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        values = convert(self.values)
        return self._like(SparseKernel(self.keys.to(values.device), values, self.shape))

    def sampler(self) -> Sampler:
        firsts = torch.arange(self.states * self.actions + 1, device=self.device) * self.states
        entry = Categorical(self.values, torch.searchsorted(self.keys, firsts))
        return lambda rows, generator: self.keys[entry.positions(rows, generator)] % self.states

    def check(self, name: str, signed: bool = False) -> None:
        bad, problem = invalid(self.values, signed)
        if (first := first_true(bad)) is not None:
            index = [int(i[first[0]]) for i in self.index]
            raise InputError(f"{name}{index} {problem}{quoted(self.values[first[0]])}")
