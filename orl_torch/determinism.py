"""Repeatable results on a GPU, without a lasting change to torch's global settings."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.utils.deterministic

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
_allocation: Any = torch.utils.deterministic  # its setting is a property that has no annotation


class Settings(NamedTuple):
    """The global settings that decide whether a GPU repeats itself. Lightning changes them too."""

    mode: int  # 0 is off, 1 warns of an operation that has no deterministic form, and 2 refuses it
    fills_memory: bool
    tunes_convolutions: bool
    workspace: str | None

    @classmethod
    def current(cls) -> "Settings":
        return cls(
            torch.get_deterministic_debug_mode(),
            _allocation.fill_uninitialized_memory,
            torch.backends.cudnn.benchmark,
            os.environ.get(_WORKSPACE),
        )

    def apply(self) -> None:
        torch.set_deterministic_debug_mode(self.mode)
        _allocation.fill_uninitialized_memory = self.fills_memory
        torch.backends.cudnn.benchmark = self.tunes_convolutions
        if self.workspace is None:
            os.environ.pop(_WORKSPACE, None)
        else:
            os.environ[_WORKSPACE] = self.workspace


_lock = threading.Lock()
_open_blocks: list[Settings] = []
"""What each open block found, in any thread. The first entry is what the last block restores."""


@contextmanager
def deterministic(device: torch.device) -> Iterator[None]:
    """Within the block a GPU `device` adds in a fixed order. Then `Settings` are put back."""
    with _lock:
        _open_blocks.append(found := Settings.current())
        if device.type != "cpu":
            # Filling new memory would cost a launch for each array, and nothing reads it unset.
            Settings(max(1, found.mode), False, False, found.workspace or ":4096:8").apply()
    try:
        yield
    finally:
        with _lock:
            before = _open_blocks.pop()
            if not _open_blocks and before != Settings.current():
                before.apply()


@contextmanager
def repeatable_training(device: torch.device) -> Iterator[None]:
    """`deterministic`, and the GPUs draw from the CPU's seed. Every generator is then put back."""
    gpus = range(torch.cuda.device_count() if device.type == "cuda" else 0)
    with deterministic(device), torch.random.fork_rng(gpus):
        if gpus:
            torch.cuda.manual_seed_all(torch.initial_seed())
        yield
