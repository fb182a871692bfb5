"""Noticing that a tensor has changed in place."""

import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from orl_torch.checks import InputError
from orl_torch.tracing import eager, plain, readable, traced

CHECKED_NUMBERS = 2**16
"""A checksum reads at most so many numbers, spread over the array."""
GLANCED_NUMBERS = 2**9

Version = tuple[int, int]

_fused_steps = Counter[int]()
"""By the address of a parameter's storage. A fused optimizer does not raise torch's own count."""


@eager
def versions(tensors: Iterable[Tensor]) -> tuple[Version, ...]:
    """For each tensor, numbers that change when torch changes it in place."""
    return tuple(map(_version, tensors))


@eager
def glance(tensors: Sequence[Tensor]) -> tuple[object, ...]:
    """`versions`, with checksums of so few numbers that each plan can afford them."""
    sums = [_checksum(x, GLANCED_NUMBERS) for x in tensors if x.is_floating_point()]
    return *map(_version, tensors), *sums


def _version(tensor: Tensor) -> Version:
    if tensor.is_inference():  # which has no count
        return 0, _checksum(tensor)
    if tensor.requires_grad:
        _count_fused_steps()
    return tensor._version, _fused_steps[_address(tensor)] if _fused_steps else 0


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if plain(tensor) and not traced() else 0


@cache
def _count_fused_steps() -> None:
    @eager
    def count(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        for group in optimizer.param_groups:
            if group.get("fused"):
                _fused_steps.update(filter(None, map(_address, group["params"])))

    register_optimizer_step_post_hook(count)


def _checksum(array: Tensor | np.ndarray, numbers: int = CHECKED_NUMBERS) -> int:
    """It also shows a change through `.data` or NumPy. Zero where it would wait for a device."""
    if isinstance(array, Tensor):
        if traced() or not readable(array):
            return 0
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    if array.size > numbers:
        flat = array.ravel() if array.flags.c_contiguous else array.flat
        array = flat[:: array.size // numbers | 1]
    return zlib.crc32(array.tobytes())


def _state(array: Tensor | np.ndarray) -> tuple[Version | None, int]:
    return _version(array) if isinstance(array, Tensor) else None, _checksum(array)


class Originals:
    """The arrays that an object had to copy, and so cannot follow when they change."""

    def __init__(self) -> None:
        self._watched: dict[str, list[tuple[weakref.ref[Any], Any]]] = {}

    @eager
    def including(self, name: str, given: Iterable[Any], held: Sequence[Any]) -> "Originals":
        """With those of the `given` that are arrays and are not `held`, under `name`."""
        arrays = (x for x in given if isinstance(x, Tensor | np.ndarray))
        copied = (x for x in arrays if not any(_is_held(x, own) for own in held))
        other = Originals()
        other._watched = self._watched | {name: [(weakref.ref(x), _state(x)) for x in copied]}
        return other

    def check(self) -> None:
        for name, watched in self._watched.items():
            for reference, state in watched:
                if (array := reference()) is not None and _has_changed(array, state):
                    raise InputError(
                        f"{name} changed in place after a converted copy was made of it: "
                        "build the kernel and the MDP again"
                    )

    def __reduce__(self) -> tuple[Any, ...]:
        return Originals, ()  # a deep copy owes nothing to them


def _is_held(array: Tensor | np.ndarray, held: Any) -> bool:
    if isinstance(array, Tensor) or not isinstance(held, Tensor):
        return array is held
    return readable(held) and held.data_ptr() == array.ctypes.data


def _has_changed(array: Tensor | np.ndarray, before: tuple[Version | None, int]) -> bool:
    now = _state(array)
    # Under a transform only torch's own count can be read.
    return now[0][0] != before[0][0] if traced() and now[0] and before[0] else now != before
