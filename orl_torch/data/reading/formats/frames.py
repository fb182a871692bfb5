"""DataFrames: pandas', and any other that DuckDB can read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orl_torch.data.reading.formats.source import Request, Source, numbered

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_UNKNOWN_TO_DUCKDB = ("category", "interval", "period", "Sparse", "float16", "complex")
_KEPT = ("integer", "floating", "boolean", "bytes")
"""Categories of these kinds keep their type."""


def open_frame(frame: Any, request: Request) -> Source:
    db = request.db
    if not hasattr(frame, "iloc"):
        db.register(name := f"frame{request.scratch.stem}", frame)
        whole = db.table(name)
        return Source(whole.columns, "DataFrame", lambda places: numbered(whole, places, places))
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame

    def select(places: Sequence[int]) -> "DuckDBPyRelation":
        columns = {f"c{i}": _plain(frame.iloc[:, i]).reset_index(drop=True) for i in places}
        return db.from_df(type(frame)(columns, copy=False))

    declared = {i for i, kind in enumerate(frame.dtypes) if kind.name == "category"}
    return Source(list(map(str, frame.columns)), "DataFrame", select, categorical=declared)


def _plain(column: Any) -> Any:
    """As text if it holds intervals, periods or other categories, which DuckDB cannot read."""
    if not column.dtype.name.startswith(_UNKNOWN_TO_DUCKDB):
        return column
    if column.dtype.name == "category" and column.cat.categories.inferred_type in _KEPT:
        return column.astype(object).where(column.notna(), None)
    return column.astype(str).astype(object).where(column.notna(), None)
