"""JSON Lines, or one array of objects."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.decoding import decode
from orl_torch.data.reading.formats.source import Request, Source

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation


def open_json(path: Path, request: Request) -> Source:
    """Every value is taken as text, or DuckDB would turn labels that look like dates into them."""
    db, form = request.db, f"JSON in {decode(path, request)}"
    objects = "read_json_objects(?, format = 'auto', hive_partitioning = false)"
    name = f"objects{request.scratch.stem}"  # a source can be read again after later ones
    db.execute(f"CREATE TABLE {name} AS FROM {objects}", [glob.escape(str(request.scratch))])
    found = db.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {name} ORDER BY 1").fetchall()
    if not found:
        raise InputError("the file holds no JSON objects")
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for (key,) in found]

    def select(places: Sequence[int]) -> "DuckDBPyRelation":
        query = (
            f"CREATE OR REPLACE TABLE picked AS FROM {name} SELECT json_extract_string(json, ?) x"
        )
        db.execute(query, [[pointers[i] for i in places]])
        return db.table("picked").project(
            ", ".join(f"x[{k}] AS c{i}" for k, i in enumerate(places, 1))
        )

    return Source([key for (key,) in found], form, select)
