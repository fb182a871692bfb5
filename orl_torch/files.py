"""Writing files so that a reader never sees half of one, and sizing them before they are read."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A scratch path beside `path` that replaces it if the block succeeds."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def unpacked_size(path: Path) -> int:
    """The bytes that a zip archive states for its members. `zipfile` never reads more."""
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
