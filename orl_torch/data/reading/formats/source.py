"""What every format gives: a header, and the columns that are asked for."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from orl_torch.checks import InputError
from orl_torch.data.spellings import header_key

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

MAX_BYTES = 2**31
"""Of a text file or a workbook, once it is unpacked."""
HEADER_SEARCH_ROWS = 50


class Vectors(NamedTuple):
    """The arrays whose entries become columns: `always`, or if they hold `fractions`."""

    always: Collection[str]
    fractions: Collection[str]


class Request(NamedTuple):
    """`wanted` column names help to find a header, and `scratch` is a file to write to."""

    db: "DuckDBPyConnection"
    scratch: Path
    wanted: Collection[str]
    encoding: str | None = None
    sheets: Sequence[str] = ()
    vectors: "Vectors | None" = None


@dataclass(frozen=True)
class Source:
    """A table. `select` gives the columns at some positions, named c0, c1, ... after them.

    Attributes:
        locate: names the place of the n-th row, from 0, the way the user would look it up.
        opaque: the columns that are not to be read unless they play a role.
        categorical: the columns that are declared to hold categories, even if those are numbers.
        missing: a cell's text where the file should hold a value but does not.
    """

    header: list[str]
    form: str
    select: "Callable[[Sequence[int]], DuckDBPyRelation]"
    locate: Callable[[int], str] = lambda row: f"row {row + 1}"
    separator: str | None = None
    opaque: Collection[int] = ()
    missing: str | None = None
    categorical: Collection[int] = ()


def numbered(
    relation: "DuckDBPyRelation", places: Iterable[int], names: Iterable[int]
) -> "DuckDBPyRelation":
    """The columns of `relation` at `places`, under the numbers in `names`."""
    return relation.project(
        ", ".join(f"#{i + 1} AS c{j}" for i, j in zip(places, names, strict=True))
    )


def matches(cells: Iterable[Any], wanted: Collection[str]) -> int:
    """How many of the `wanted` column names are among `cells`."""
    return len({header_key(str(cell)) for cell in cells} & set(map(header_key, wanted)))


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"over the limit of {MAX_BYTES:,} bytes, unpacked: save it as Parquet")
