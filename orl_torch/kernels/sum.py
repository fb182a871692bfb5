"""A sum of kernels, such as sparse counts plus a low-rank fill."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from orl_torch.checks import InputError, broadcast
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import DenseCategorical


class SumKernel(Kernel):
    """The sum of `terms`, which share S and A. Their leading axes broadcast.

    P(s' | s, a) = sum_i P_i(s' | s, a). Each term keeps its own format, so sparse counts plus a
    low-rank fill never become a full table.
    """

    def __init__(self, *terms: Kernel) -> None:
        if len({(term.shape[-3:], term.dtype, term.device) for term in terms}) != 1:
            raise InputError(f"terms must share states, actions, dtype and device: {terms}")
        self.terms = terms
        lead = broadcast(**{f"term {i}": term.shape[:-3] for i, term in enumerate(terms)})
        self.shape = torch.Size([*lead, *terms[0].shape[-3:]])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for term in self.terms for tensor in term.tensors)

    @property
    def has_pullback(self) -> bool:
        return super().has_pullback and all(term.has_pullback for term in self.terms)

    def _total(self, part: Callable[[Kernel], Tensor]) -> Tensor:
        return reduce(torch.add, map(part, self.terms))

    def prepare(self) -> None:
        for term in self.terms:
            term.prepare()

    def expect(self, values: Tensor) -> Tensor:
        return self._total(lambda term: term.expect(values))

    def push(self, visits: Tensor) -> Tensor:
        return self._total(lambda term: term.push(visits))

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        # Each term counts once for every index of the leading axes, also those that it lacks.
        values, _ = torch.broadcast_tensors(values, values.new_empty(*self.shape[:-3], 1))
        return tuple(grad for term in self.terms for grad in term.pullback(visits, values))

    def entries(self, *index: Tensor) -> Tensor:
        return self._total(lambda term: term.entries(*index))

    def to_dense(self) -> Tensor:
        return self._total(lambda term: term.to_dense())

    def mass(self) -> Tensor:
        return self._total(lambda term: term.mass())

    def at(self, step: int) -> Kernel:
        if self.steps == 1:
            return self
        return self._like(SumKernel(*(term.at(step) for term in self.terms)))

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        return self._like(SumKernel(*(term.map(convert) for term in self.terms)))

    def sampler(self) -> Sampler:
        choose = DenseCategorical(torch.stack([term.mass().flatten() for term in self.terms], -1))
        samplers = [term.sampler() for term in self.terms]

        def draw(rows: Tensor, generator: torch.Generator) -> Tensor:
            chosen, successors = choose(rows, generator), torch.empty_like(rows)
            for term, sampler in enumerate(samplers):
                successors[chosen == term] = sampler(rows[chosen == term], generator)
            return successors

        return draw

    def check(self, name: str, signed: bool = False) -> None:
        for i, term in enumerate(self.terms):
            term.check(f"{name}.terms[{i}]", signed)
