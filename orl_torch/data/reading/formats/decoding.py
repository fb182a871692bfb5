"""From a file's bytes to UTF-8 text."""

import gzip
import io
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.source import Request, check_bytes

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252"]


def decode(path: Path, request: Request) -> str:
    """Write the text, with plain line feeds, to the scratch file. Gives the encoding's name."""
    import chardet

    data = _unpacked(path)
    encoding = (
        request.encoding
        or chardet.detect(data, include_encodings=ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    )
    if encoding is None:
        raise _unread(path, chardet.detect(data))
    text = io.TextIOWrapper(io.BytesIO(data), encoding)
    with request.scratch.open("w", encoding="utf-8", newline="") as copy:
        copy.write(text.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(text, copy, 2**20)
    return encoding.lower().replace("ascii", "utf-8")


def _unread(path: Path, detected: Mapping[str, Any]) -> InputError:
    if detected["encoding"] is not None:
        return InputError("not UTF-8, UTF-16 or Windows-1252 text: name its encoding=")
    known = str(detected["mime_type"]).removeprefix("application/").removeprefix("octet-stream")
    return InputError(
        f"a binary format ({known or path.suffix or 'unknown'}) that is not read, or not under "
        "this suffix: save it as .csv or .parquet"
    )


def _unpacked(path: Path) -> bytes:
    check_bytes(path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with gzip.open(path) as file:
        while file.read(2**22):  # measured first, so that a refusal takes no memory
            check_bytes(file.tell())
        file.seek(0)
        return file.read()
