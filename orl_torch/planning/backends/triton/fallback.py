"""Going on without Triton where it is missing or fails, with one warning."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_given_up: set[torch.device] = set()


class LaunchError(RuntimeError):
    """Triton could not compile a program, or could not launch it."""


@contextmanager
def as_launch_error() -> Iterator[None]:
    """The compiler, the assembler and the driver each have their own errors."""
    try:
        yield
    except (torch.OutOfMemoryError, LaunchError):  # a smaller batch may mend the first
        raise
    except Exception as error:
        raise LaunchError(f"{type(error).__name__}: {error}") from error


def usable(device: torch.device) -> bool:
    """Whether programs can run on `device`, as far as is known. The first call imports Triton."""
    if device in _given_up:
        return False
    try:
        from orl_torch.planning.backends.triton.launching import INTERPRETED
    except (ImportError, AttributeError) as error:  # the latter, from a release that is too old
        _give_up(device, str(error))
        return False
    if INTERPRETED or device.type == "cuda":
        return True
    if not torch.cuda.is_available():  # beside a GPU, a job's smaller plans stay on the CPU
        _give_up(device, "it needs a CUDA device, or TRITON_INTERPRET=1")
    return False


@contextmanager
def attempt(device: torch.device) -> Iterator[None]:
    """Leaves the block if a launch fails. No later sweep on `device` then uses Triton."""
    try:
        yield
    except LaunchError as error:
        _give_up(device, str(error))


def _give_up(device: torch.device, reason: str) -> None:
    if device not in _given_up:
        _given_up.add(device)
        warnings.warn(f"planning on {device} without Triton: {reason}", stacklevel=1)
