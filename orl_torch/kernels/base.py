"""The interface that the planner, the sampler and the metrics see."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

Sampler = Callable[[Tensor, torch.Generator], Tensor]
"""Maps rows [N], each `state * A + action`, to next states [N]."""


class Kernel(ABC):
    """P(s' | s, a), of shape [S, A, S] or [..., T, S, A, S].

    A row may sum to less than one: that share of episodes ends. In every product the leading
    axes [..., T] broadcast against those of the argument, so one call can serve all steps.
    """

    shape: torch.Size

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={list(self.shape)}, dtype={self.dtype})"
