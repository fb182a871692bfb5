"""Writing files so that a reader never sees half of one, and sizing them before they are read."""

import csv
import errno
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A scratch path beside `path` that replaces it if the block succeeds.

    An error in writing names `path`: that of a full disk would name nothing.
    """
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # as torch wraps it
        if isinstance(cause, OSError) and cause.errno and cause.filename in (None, str(scratch)):
            raise OSError(cause.errno, cause.strerror, str(path)) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def csv_writer(path: str | Path, texts: Iterable[str]) -> Iterator[Any]:
    """An atomic CSV writer for a table that holds these `texts`."""
    # The byte-order mark makes spreadsheets read UTF-8; plain ASCII is better without it.
    encoding = "utf-8" if all(text.isascii() for text in texts) else "utf-8-sig"
    with atomic(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        yield csv.writer(file, lineterminator="\n")


def unpacked_size(path: Path) -> int:
    """The bytes that a zip archive states for its members. `zipfile` never reads more."""
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())
