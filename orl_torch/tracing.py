"""Living inside `torch.func`, forward-mode autograd and `torch.compile`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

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


Gradients = tuple[Tensor | None, ...]


def row_by_row(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """Lets a hand-written `backward` take the batched gradients of a vectorized Jacobian.

    `torch.autograd.functional` batches them with an older `vmap`, which lacks most views.
    """

    @wraps(backward)
    def run(ctx: Any, *grads: Tensor | None) -> Gradients:
        batched = [x is not None and torch._C._functorch.is_legacy_batchedtensor(x) for x in grads]
        if not any(batched):
            return backward(ctx, *grads)
        size = len(_rows(grads[batched.index(True)], 1))
        columns = ([None] * size if x is None else _rows(x, size) for x in grads)
        results = zip(*(backward(ctx, *row) for row in zip(*columns, strict=True)), strict=True)
        return tuple(
            None if x[0] is None else torch._add_batch_dim(torch.stack(x), 0, 1) for x in results
        )

    return run


def _rows(batched: Any, size: int) -> Tensor:
    return torch._remove_batch_dim(batched, 1, size, 0)


def eager(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`torch.compiler.disable`, without its second of imports where nothing is being compiled."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling():
            result: Result = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    return run
