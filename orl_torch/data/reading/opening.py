"""Opening one or more sources as a `Table`, with any fault named after its file."""

import csv
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats import open_source
from orl_torch.data.reading.formats.source import Request, Source, Vectors
from orl_torch.data.reading.roles import Roles
from orl_torch.data.reading.table import Table
from orl_torch.files import NO_ROOM

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def open_table(
    given: Any,
    wanted: Sequence[str],
    cast: Callable[[Source], Roles],
    encoding: str | None = None,
    sheets: Sequence[str] = (),
    vectors: Vectors | None = None,
    keep_empty: bool = False,
) -> Iterator[Table]:
    """The table at a path or in a DataFrame, or in a list of them. A fault gets its name.

    `wanted` column names help to find a header, and `cast` gives the columns their roles. Rows
    that are empty in every role are left out, unless `keep_empty`.
    """
    import duckdb

    sources = list(given) if isinstance(given, list | tuple) else [given]
    if not sources:
        raise InputError("the list of files is empty")
    names = [str(x) if _is_path(x) else type(x).__name__ for x in sources]
    with (
        tempfile.TemporaryDirectory() as work,
        # On disk, DuckDB compresses the copy that it works on.
        duckdb.connect(Path(work) / "scratch.db", config=_SETTINGS) as db,
        ExitStack() as last,
    ):
        last.callback(db.interrupt)  # or after a signal, closing would wait for the query
        db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        db.execute("PRAGMA disable_checkpoint_on_shutdown")
        table = Table(db, names, keep_empty)
        for i, source in enumerate(sources):
            with _named(names[i]):
                request = Request(
                    db, Path(work) / f"{i}.txt", wanted, _known(encoding), sheets, vectors
                )
                opened = open_source(
                    Path(source).expanduser() if _is_path(source) else source, request
                )
                table.append(opened, cast(opened))
        with _named(", ".join(names)):
            yield table


@contextmanager
def _named(name: str) -> Iterator[None]:
    import duckdb

    damaged = csv.Error, zlib.error, zipfile.BadZipFile, EOFError, RuntimeError
    try:
        yield
    except (duckdb.Error, OSError, ValueError, *damaged) as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":  # DuckDB's word
            raise KeyboardInterrupt from None
        cause = " ".join(str(error).split("Possible ")[0].split())
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            cause = f"its working copy does not fit in {tempfile.gettempdir()}: {error.strerror}"
        raise InputError(f"{name}: {cause}") from error


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _known(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "ascii")
    except LookupError as error:
        raise InputError(str(error)) from error
    return encoding
