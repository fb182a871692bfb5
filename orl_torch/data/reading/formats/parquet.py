"""A Parquet file, or a folder of its parts."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.source import Request, Source, numbered

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

SUFFIXES = (".parquet", ".pq")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


def parts(folder: Path) -> list[Path]:
    """In the order of their numbers, without the hidden ones that writers leave."""
    found = (
        path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file()
    )
    shown = (x for x in found if not any(part[0] in "._" for part in x.relative_to(folder).parts))
    return sorted(shown, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def open_parquet(path: Path, request: Request) -> Source:
    """Folders named `column=value` below `path` give columns. Those above it do not."""
    files = parts(path) if path.is_dir() else [path]
    keyed = [_keys(file.relative_to(path).parts[:-1]) for file in files]
    if any(keys.keys() != keyed[0].keys() for keys in keyed):
        raise InputError("its parts are in folders that name different columns")
    patterns = [glob.escape(str(file.resolve())) for file in files]
    relation = request.db.read_parquet(patterns, hive_partitioning=False, union_by_name=True)
    header, named = relation.columns, [key for key in keyed[0] if key not in relation.columns]
    if named:
        for k, key in enumerate(named):
            request.db.execute(f"SET VARIABLE key{k} = ?", [[keys[key] for keys in keyed]])
        request.db.execute("SET VARIABLE parts = ?", [patterns])
        values = ", ".join(f"getvariable('key{k}')[file_index::INT + 1]" for k in range(len(named)))
        options = "hive_partitioning = false, union_by_name = true"
        relation = request.db.sql(
            f"SELECT *, {values} FROM read_parquet(getvariable('parts'), {options})"
        )

    def select(places: Sequence[int]) -> "DuckDBPyRelation":
        return numbered(relation, places, places)

    form = f"Parquet in {len(files):,} parts" if path.is_dir() else "Parquet"
    return Source([*header, *named], form, select)


def _keys(folders: Sequence[str]) -> dict[str, str]:
    pairs = (map(unquote, name.split("=", 1)) for name in folders if "=" in name)
    return {key: value.replace(_NULL_FOLDER, "") for key, value in pairs}
