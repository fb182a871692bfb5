"""Leaving the modes of torch that a caller may have switched on, such as a Lightning step does."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")


@contextmanager
def without_autocast() -> Iterator[None]:
    """Products keep their inputs' dtype. In 16 bits, a sum over many steps loses its terms."""
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


def full_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` under `without_autocast`, at no cost where autocast is off."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not torch._C._is_any_autocast_enabled():
            return function(*args, **kwargs)
        with without_autocast():
            return function(*args, **kwargs)

    return run


@contextmanager
def ordinary_mode() -> Iterator[None]:
    """Outside autocast and inference mode, with gradients off until a fit turns them on."""
    with without_autocast(), torch.inference_mode(False), torch.no_grad():
        yield
