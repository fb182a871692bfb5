"""Compiling a loop, keeping it on disk, and running it on several threads."""

import hashlib
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numba
import torch

from orl_torch.files import atomic

Function = TypeVar("Function", bound=Callable[..., Any])

THREAD_WORK = 2**21
"""The multiply-adds that make a thread worth waking."""

# A loop that allocates nothing needs no reference counts, which slow calls and compiling.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def helper(function: Function) -> Function:
    """A function for compiled loops to call."""
    options: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(function, **options))


@cache
def loop(function: Any, width: int = 1, allocates: bool = False) -> Callable[..., Any]:
    """`function`, compiled at its first call or read from Numba's cache.

    That cache misses a change in another file, and processes that add two signatures under one
    name can mix them up. So the name holds the width and a digest of every file that is compiled.
    """
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}_{width}_{_digest(function.__code__.co_filename)}"
    options: dict[str, Any] = _OPTIONS | {"_nrt": allocates}
    plain = numba.njit(named, **options)
    try:
        cached = numba.njit(named, cache=True, **options)
        files = _CacheFiles(Path(cached.stats.cache_path), named.__qualname__)
        files.remove_if_damaged()
    except (RuntimeError, OSError):  # no folder can be written to
        return cast(Callable[..., Any], plain)
    chosen, recorded = cached, 0

    def run(*args: Any) -> Any:
        nonlocal chosen, recorded
        try:
            result = chosen(*args)
        except OSError:  # a full disk
            chosen = plain
            return plain(*args)
        if len(cached.overloads) > recorded:
            recorded = len(cached.overloads)
            files.record()
        return result

    return run


class _CacheFiles(NamedTuple):
    """Numba runs whatever its files hold, so we keep a checksum beside those of each loop."""

    folder: Path
    name: str

    def remove_if_damaged(self) -> None:
        if not self._agree():
            for path in self._paths():
                path.unlink(missing_ok=True)

    def record(self) -> None:
        with suppress(OSError):
            if not self._agree():
                with atomic(self.folder / f"{self.name}.crc") as scratch:
                    scratch.write_bytes(self._checksum())

    def _agree(self) -> bool:
        try:
            return (self.folder / f"{self.name}.crc").read_bytes() == self._checksum()
        except FileNotFoundError:
            return False

    def _checksum(self) -> bytes:
        return b"%d" % zlib.crc32(b"".join(path.read_bytes() for path in self._paths()))

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"*.{self.name}-*.nb[ic]"))


def _digest(caller: str) -> str:
    files = sorted({Path(caller), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


def in_threads(task: Callable[[int, int], object], count: int, work: float) -> None:
    """`task(first, last)` over `range(count)`, on as many of torch's threads as `work` repays.

    They are Python's threads, since Numba's own abort after a fork or under concurrent calls.
    """
    threads = max(1, min(torch.get_num_threads(), count, int(work // THREAD_WORK)))
    edges = [count * i // threads for i in range(threads + 1)]
    others = []
    for share in pairwise(edges[1:]):
        try:
            others.append(_pool(os.getpid()).submit(task, *share))
        except RuntimeError:  # the main thread has ended, and the pool with it
            task(*share)
    task(0, edges[1])
    for other in others:
        other.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())
