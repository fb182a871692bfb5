"""Living inside `torch.func`, forward-mode autograd and `torch.compile`."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def traced() -> bool:
    """Whether a transform follows the operations, which must then be plain and out of place."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def plain(tensor: Tensor) -> bool:
    """Whether `tensor` is ordinary memory, which code outside torch may read on its device."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)


def readable(tensor: Tensor) -> bool:
    """Whether `tensor` is `plain` CPU memory."""
    return tensor.is_cpu and plain(tensor)


def unwrapped(tensor: Tensor) -> Tensor:
    """The numbers behind a transform's wrappers, for a check to branch on: under `vmap`, all."""
    return torch.func.debug_unwrap(tensor) if traced() else tensor


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without its second of imports where nothing is being compiled."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling():
            result: Result = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    return run
