"""One file a format, each of which gives a `Source`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats import (
    arrays,
    frames,
    json_lines,
    minari,
    parquet,
    text,
    workbook,
)
from orl_torch.data.reading.formats.source import Request, Source

_BY_SUFFIX = {
    **dict.fromkeys(parquet.SUFFIXES, parquet.open_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), workbook.open_workbook),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_lines.open_json),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), arrays.open_hdf5),
    ".npz": arrays.open_npz,
}


def open_source(given: Any, request: Request) -> Source:
    """Open a DataFrame, a folder or a file, which is text unless its suffix says otherwise."""
    if given is None:
        raise InputError("expected a path or a DataFrame")
    is_workbook = isinstance(given, Path) and _opener(given) is workbook.open_workbook
    if request.sheets and not is_workbook:
        raise InputError("sheet= has no effect: this is no workbook")
    if not isinstance(given, Path):
        return frames.open_frame(given, request)
    if not given.exists():
        raise InputError("no such file")
    if not given.is_dir():
        return _opener(given)(given, request)
    if data := minari.data_folder(given):
        return minari.open_minari(data, request)
    if not parquet.parts(given):
        raise InputError("a folder must hold Parquet parts, or be a Minari dataset")
    return parquet.open_parquet(given, request)


def is_decoded(given: Any) -> bool:
    """Whether it is a file of text, to which an encoding applies."""
    if not isinstance(given, str | os.PathLike) or (path := Path(given).expanduser()).is_dir():
        return False
    return _opener(path) in (text.open_text, json_lines.open_json)


def _opener(path: Path) -> Callable[[Path, Request], Source]:
    return _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix, text.open_text)
