"""The interface that the planner, the sampler and the metrics see."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_entries, check_size
from orl_torch.kernels.axes import align, at_step, common_lead
from orl_torch.kernels.categorical import DenseCategorical

Sampler = Callable[[Tensor, torch.Generator], Tensor]
"""Maps rows [N], each `state * A + action`, to next states [N]."""

_CHECKED_ENTRIES = 2**20


class Kernel(ABC):
    """P(s' | s, a), of shape [S, A, S] or [..., T, S, A, S].

    A row may sum to less than one: that share of episodes ends. In every product the leading
    axes [..., T] broadcast against those of the argument, so one call can serve all steps.

    A kernel of your own sets `shape` and gives `expect`. Every other method follows from that one,
    and can be replaced by a faster one. A subclass that replaces `expect` does not inherit the
    methods that its parent wrote for another product.
    """

    shape: torch.Size

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(vars(cls).get("shape"), tuple | list):
            cls.shape = torch.Size(cls.shape)
        for name, derive in _DERIVED.items():
            if _is_outdated(cls, name):
                setattr(cls, name, derive(cls.expect))
        for name in ("entries", "sampler", "mass"):
            if _is_outdated(cls, name):
                setattr(cls, name, getattr(Kernel, name))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, torch.Size(value) if name == "shape" else value)

    @abstractmethod
    def expect(self, values: Tensor) -> Tensor:
        """P v: values [..., S] to their expectations [..., S, A]."""

    def push(self, visits: Tensor) -> Tensor:
        """d'P: mass on pairs [..., S, A] to mass on next states [..., S]."""
        return _transpose_of(type(self).expect)(self, visits)

    def pullback(self, visits: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        """The gradient of `(visits * expect(values)).sum()` in each of `tensors`.

        Without one, autograd differentiates `expect` at every step.
        """
        raise NotImplementedError(f"{type(self).__name__} has no pullback")

    def to_dense(self) -> Tensor:
        """The full table, of size `shape`."""
        return _table_of(type(self).expect)(self)

    def entries(self, *index: Tensor) -> Tensor:
        """`to_dense()[index]`. Indices align from the right, and axes of size one broadcast."""
        return self.to_dense()[align(index, self.shape)]

    def at(self, step: int) -> "Kernel":
        """The kernel of one step. Its axis T, if it has one, has size one."""
        return self if self.steps == 1 else _OneStep(self, step)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The floating-point tensors that define the kernel: by default, among its attributes."""
        parts = (x.tensors if isinstance(x, Kernel) else (x,) for x in vars(self).values())
        return tuple(x for part in parts for x in part if _is_floats(x))

    def map(self, convert: Callable[[Tensor], Tensor]) -> "Kernel":
        """The same kind of kernel with `convert` applied to each of `tensors`."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Kernel):
                setattr(other, name, value.map(convert))
            elif _is_floats(value):
                setattr(other, name, convert(value))
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and not value.is_floating_point():
                setattr(other, name, value.to(other.device))
        return other

    def sampler(self) -> Sampler:
        """Draws from a single stationary kernel, given that the episode goes on."""
        return DenseCategorical(self.to_dense())

    def check(self, name: str, signed: bool = False) -> None:
        """Refuse entries that are not finite or, unless `signed`, negative.

        By default a large kernel is judged by its row sums alone.
        """
        shape = self.mass().shape
        if shape != self.shape[:-1]:
            raise InputError(
                f"{name}.expect must take [{self.states}] to {list(self.shape[:-1])}, "
                f"not to {list(shape)}"
            )
        small = self.shape.numel() <= _CHECKED_ENTRIES
        entries = self.to_dense() if small else self.mass()
        rounding = torch.finfo(self.dtype).eps * self.states  # as of a product by FFT
        check_entries(name, entries.masked_fill(entries.abs() <= rounding, 0), signed)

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
        """That of its `tensors`; float64 if it has none."""
        tensors = self.tensors
        return tensors[0].dtype if tensors else torch.float64

    @property
    def device(self) -> torch.device:
        """Where its `tensors` are; the CPU if it has none."""
        tensors = self.tensors
        return tensors[0].device if tensors else torch.device("cpu")

    @property
    def has_pullback(self) -> bool:
        """Whether `pullback` is that of this kernel's own `expect`."""
        kind = type(self)
        return kind.pullback is not Kernel.pullback and not _is_outdated(kind, "pullback")

    def prepare(self) -> None:  # noqa: B027 - most kernels have nothing to do
        """Lay the entries out for products now, instead of in the first one."""

    def mass(self) -> Tensor:
        """Row sums, of size `shape[:-1]`."""
        return self.expect(torch.ones(self.states, dtype=self.dtype, device=self.device))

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


def _table_of(expect: Callable[[Kernel, Tensor], Tensor]) -> Callable[[Kernel], Tensor]:
    def to_dense(self: Kernel) -> Tensor:
        states = self.states
        check_size(
            f"the table of a {type(self).__name__}", rows=self.shape[:-1].numel(), states=states
        )
        units = torch.eye(states, dtype=self.dtype, device=self.device)
        columns = expect(self, units.view(states, *(1 for _ in self.shape[:-3]), states))
        return columns.movedim(0, -1)

    return to_dense


_DERIVED = {"push": _transpose_of, "to_dense": _table_of}
"""Each is bound to one class's `expect`, so that a subclass of that can call it by `super`."""


def _is_floats(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


class _OneStep(Kernel):
    """One step of a kernel that knows only its product for all steps."""

    def __init__(self, whole: Kernel, step: int) -> None:
        self.whole = whole
        self.step = step
        self.shape = torch.Size([*whole.shape[:-4], 1, *whole.shape[-3:]])

    def expect(self, values: Tensor) -> Tensor:
        return at_step(self.whole.expect(values), self.step)
