"""The interface that the planner, the sampler and the metrics see."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead

Sampler = Callable[[Tensor, torch.Generator], Tensor]
"""Maps rows [N], each `state * A + action`, to next states [N]."""


class Kernel(ABC):
    """P(s' | s, a), of shape [S, A, S] or [..., T, S, A, S].

    A row may sum to less than one: that share of episodes ends. In every product the leading
    axes [..., T] broadcast against those of the argument, so one call can serve all steps.

    A subclass that replaces `expect` does not inherit its parent's `push` and `pullback`, which
    belong to another product. Unless it has its own, autograd finds them from `expect`.
    """

    shape: torch.Size

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if _is_outdated(cls, "push"):
            cls.push = _transpose_of(cls.expect)  # type: ignore[method-assign, assignment]

    @property
    @abstractmethod
    def tensors(self) -> tuple[Tensor, ...]:
        """The floating-point tensors that define the kernel."""

    @abstractmethod
    def expect(self, values: Tensor) -> Tensor:
        """P v: values [..., S] to their expectations [..., S, A]."""

    @abstractmethod
    def push(self, visits: Tensor) -> Tensor:
        """d'P: mass on pairs [..., S, A] to mass on next states [..., S]."""

    @abstractmethod
    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """The gradient of `(visits * expect(values)).sum()` in each of `tensors`."""

    @abstractmethod
    def entries(self, *index: Tensor) -> Tensor:
        """`to_dense()[index]`. Indices align from the right, and axes of size one broadcast."""

    @abstractmethod
    def to_dense(self) -> Tensor:
        """The full table, of size `shape`."""

    @abstractmethod
    def at(self, step: int) -> "Kernel":
        """The kernel of one step. Its axis T, if it has one, has size one."""

    @abstractmethod
    def map(self, convert: Callable[[Tensor], Tensor]) -> "Kernel":
        """The same kind of kernel with `convert` applied to each of `tensors`."""

    @abstractmethod
    def sampler(self) -> Sampler:
        """Draws from a single stationary kernel, given that the episode goes on."""

    @abstractmethod
    def check(self, name: str, signed: bool = False) -> None:
        """Refuse entries that are not finite or, unless `signed`, negative."""

    @property
    def states(self) -> int:
        """S."""
        return self.shape[-1]

    @property
    def actions(self) -> int:
        """A."""
        return self.shape[-2]

    @property
    def steps(self) -> int:
        """T: one if the kernel is stationary."""
        return self.shape[-4] if len(self.shape) > 3 else 1

    @property
    def dtype(self) -> torch.dtype:
        """That of its `tensors`."""
        return self.tensors[0].dtype

    @property
    def device(self) -> torch.device:
        """Where its `tensors` are."""
        return self.tensors[0].device

    @property
    def has_pullback(self) -> bool:
        """Whether `pullback` is that of this kernel's own `expect`."""
        return not _is_outdated(type(self), "pullback")

    def prepare(self) -> None:  # noqa: B027 - most kernels have nothing to do
        """Lay the entries out for products now, instead of in the first one."""

    def mass(self) -> Tensor:
        """Row sums, of size `shape[:-1]`."""
        return self.expect(self.tensors[0].new_ones(self.states))

    def to(
        self,
        device: torch.device | str | torch.dtype | None = None,
        dtype: torch.dtype | None = None,
    ) -> "Kernel":
        """The kernel on another device or in another dtype; itself if nothing changes."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        same_device = device is None or torch.device(device) == self.device
        if same_device and dtype in (None, self.dtype):
            return self
        return self.map(lambda tensor: tensor.to(device=device, dtype=dtype))

    def _like(self, plain: "Kernel") -> "Kernel":
        """`plain`, a built-in kernel made from this one, with the methods of any subclass."""
        if type(self) is type(plain):
            return plain
        other = copy.copy(self)
        vars(other).update(vars(plain))
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={list(self.shape)}, dtype={self.dtype})"


@lru_cache(maxsize=256)
def _is_outdated(kind: type[Kernel], method: str) -> bool:
    """Whether `kind` inherits a `method` that was written for an `expect` which it replaces."""
    nearest = next(x for x in kind.__mro__ if method in vars(x) or "expect" in vars(x))
    return method not in vars(nearest) and getattr(kind, method) is not getattr(Kernel, method)


def _transpose_of(expect: Callable[[Kernel, Tensor], Tensor]) -> Callable[[Kernel, Tensor], Tensor]:
    def push(self: Kernel, visits: Tensor) -> Tensor:
        lead = common_lead(visits.shape[:-2], self.shape[:-3])
        values = visits.new_zeros(*lead, self.states)
        expected, transposed, *_ = torch.func.vjp(lambda x: expect(self, x), values)
        pushed: Tensor = transposed(visits.expand_as(expected))[0]
        return pushed

    return push
