"""Noticing that a tensor has changed in place."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from orl_torch.checks import InputError


def versions(tensors: Iterable[Tensor]) -> tuple[int, ...]:
    """Counts that rise with each change in place."""
    return tuple(0 if tensor.is_inference() else tensor._version for tensor in tensors)


class Originals:
    """The tensors that an object had to copy, and so cannot follow when they change."""

    def __init__(self) -> None:
        self._watched: dict[str, list[tuple[weakref.ref[Tensor], tuple[int, ...]]]] = {}

    def including(self, name: str, given: Iterable[Any], held: Sequence[Any]) -> "Originals":
        """With those of the `given` that are tensors and are not `held`, under `name`."""
        copied = (x for x in given if isinstance(x, Tensor) and not any(x is own for own in held))
        other = Originals()
        other._watched = self._watched | {name: [(weakref.ref(x), versions([x])) for x in copied]}
        return other

    def check(self) -> None:
        for name, watched in self._watched.items():
            for reference, version in watched:
                if (tensor := reference()) is not None and versions([tensor]) != version:
                    raise InputError(
                        f"{name} changed in place after a converted copy was made of it: "
                        "build the kernel and the MDP again"
                    )

    def __reduce__(self) -> tuple[Any, ...]:
        return Originals, ()  # a deep copy owes nothing to them
