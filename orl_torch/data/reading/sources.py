"""Opening each kind of table in DuckDB."""

import glob
import gzip
import math
import warnings
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from orl_torch.checks import InputError
from orl_torch.data.reading.delimited import (
    HEADER_SEARCH_ROWS,
    Source,
    matches,
    open_delimited,
    write_rows,
)

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

MAX_TEXT_BYTES = 2**31
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_source(
    db: "DuckDBPyConnection", given: Any, wanted: Collection[str], encoding: str | None, work: Path
) -> Source:
    """Open a DataFrame, a Minari folder or a file. `wanted` column names help to find a header."""
    if not isinstance(given, Path):
        levels = getattr(getattr(given, "index", None), "names", ())
        named = [name for name in levels if name is not None and name not in given.columns]
        db.register("frame", given.reset_index(named) if named else given)
        return _relation(db, db.table("frame"), "DataFrame")
    copy, suffix = work / "source.txt", Path(given.name.lower().removesuffix(".gz")).suffix
    if given.is_dir():
        return open_delimited(db, write_rows(copy, _minari_rows(given)), wanted, "Minari dataset")
    if not given.exists():
        raise InputError("no such file")
    if suffix in (".parquet", ".pq"):
        pattern = glob.escape(str(given.resolve()))
        return _relation(db, db.read_parquet(pattern, hive_partitioning=False), "Parquet")
    if given.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"over the limit of {MAX_TEXT_BYTES:,} bytes: save it as Parquet")
    if suffix in (".xlsx", ".xlsm"):
        return open_delimited(db, write_rows(copy, _sheet_rows(given, wanted)), wanted, "workbook")
    text, encoding = _decode(given, encoding)
    copy.write_text(text.replace("\r\n", "\n").replace("\r", "\n"), "utf-8", newline="")
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json(db, copy, f"JSON, {encoding}")
    return open_delimited(db, copy, wanted, f"text, {encoding}")


def _relation(db: "DuckDBPyConnection", relation: "DuckDBPyRelation", form: str) -> Source:
    columns = ", ".join(f"#{i + 1} AS c{i}" for i in range(len(relation.columns)))
    db.register("source", relation.project(columns))
    return Source(relation.columns, form)


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    import charset_normalizer

    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    if encoding is not None:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    # Its own ranking reads some valid UTF-8 as Windows text, so ours decides among those that fit.
    fits = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=math.inf)
    match = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)
    if match is None:
        raise InputError("not UTF-8, UTF-16 or Windows-1252 text: name its encoding=")
    return str(match), match.encoding.replace("_", "-")


def _json(db: "DuckDBPyConnection", path: Path, form: str) -> Source:
    """Every value is taken as text, or DuckDB would turn labels that look like dates into them."""
    objects = "read_json_objects($path, format = 'auto', hive_partitioning = false)"
    db.execute(f"CREATE TABLE objects AS FROM {objects}", {"path": glob.escape(str(path))})
    found = db.execute("SELECT DISTINCT unnest(json_keys(json)) FROM objects ORDER BY 1").fetchall()
    if not found:
        raise InputError("the file holds no JSON objects")
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for (key,) in found]
    columns = ", ".join(f"json_extract_string(json, ?) AS c{i}" for i in range(len(found)))
    db.execute(f"CREATE TABLE source AS SELECT {columns} FROM objects", pointers)
    return Source([key for (key,) in found], form)


def _sheet_rows(path: Path, wanted: Collection[str]) -> list[tuple[Any, ...]]:
    """The rows of the one sheet whose header fits best."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs store wrong ones, which would cut rows
            rows = {sheet.title: list(sheet.iter_rows(values_only=True)) for sheet in sheets}
    except Exception as error:  # a damaged archive can raise anything
        raise InputError(f"not a readable workbook: {error}") from error
    fits = {
        name: max((matches(row, wanted) for row in table[:HEADER_SEARCH_ROWS]), default=0)
        for name, table in rows.items()
    }
    best = [name for name, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and fits[best[0]]:
        raise InputError(f"the sheets {best[0]!r} and {best[1]!r} both fit: keep only one")
    return rows[best[0]]


def _minari_rows(folder: Path) -> Iterator[tuple[Any, ...]]:
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise InputError("a folder must be a Minari dataset, with data/metadata.json")
    if not all(map(find_spec, ("minari", "h5py", "PIL"))):
        raise InputError("a Minari dataset needs its reader: pip install 'minari[hdf5]' pillow")
    import minari

    yield "episode", "state", "action", "reward", "next_state", "terminated", "truncated"
    for episode in minari.MinariDataset(data).iterate_episodes():
        states, actions = _discrete(episode.observations), _discrete(episode.actions)
        columns = (states[:-1], actions, episode.rewards.tolist(), states[1:])
        for row in zip(*columns, episode.terminations, episode.truncations, strict=True):
            yield episode.id, *row


def _discrete(values: Any) -> list[str]:
    """One label a step, joining the parts of a tuple, a dictionary or a vector."""
    if isinstance(values, tuple | dict):
        parts = map(_discrete, values.values() if isinstance(values, dict) else values)
        return list(map("|".join, zip(*parts, strict=True)))
    array = np.asarray(values)
    if array.dtype.kind == "f" and (array != array.round()).any():
        raise InputError("its observations or actions are raw measurements: group them into bins")
    return ["|".join(map(str, row)) for row in array.reshape(len(array), -1).tolist()]
