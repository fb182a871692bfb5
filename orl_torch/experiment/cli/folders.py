"""A run's folder: its default name, and keeping it to one run at a time."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from orl_torch.checks import InputError

LOCK_NAME = ".running"


def name_after_job() -> None:
    """In a Slurm job, the default folder is named by what a requeued job has again."""
    os.environ.pop("ORL_RUN_NAME", None)
    if (job := os.environ.get("SLURM_JOB_ID")) is not None:
        command = os.fsencode("\0".join([os.environ.get("SLURM_PROCID", "0"), *sys.argv[1:]]))
        name = stem = f"slurm-{job}-{hashlib.sha256(command).hexdigest()[:8]}"
        # The same command may be given twice in one job, as in an interactive one.
        for repeat in count(2):
            if is_requeued() or not Path("runs", name).exists():
                break
            name = f"{stem}-{repeat}"
        os.environ["ORL_RUN_NAME"] = name


def is_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Holds a lock that the system drops when the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is using {folder}: choose another hydra.run.dir") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses while it is open, and removes it on release
            (folder / LOCK_NAME).unlink()
        lock.release()
