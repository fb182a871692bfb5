"""Typed columns from a user's table, with errors that name the file, the row and the cause."""

import csv
import math
import os
import tempfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data.labels import Labels, positions, unshield
from orl_torch.data.reading import spellings
from orl_torch.data.reading.delimited import Source, header_key
from orl_torch.data.reading.sources import open_source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Names = Mapping[str, str | Sequence[str]]
"""The column, or the columns joined by |, that play each role."""

EMPTY = -1
"""The code of an empty cell in a column of labels."""

_TRUE, _FALSE = {"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0"}
_NO_TIME = 1 - 2**63
_INTEGERS = ("BIGINT", "INTEGER", "SMALLINT", "TINYINT")
_NUMERIC = (*_INTEGERS, "BOOLEAN", "DOUBLE", "FLOAT")
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def open_table(
    given: Any, names: Names, required: Collection[str], encoding: str | None, others: bool = False
) -> Iterator["Table"]:
    """The table at a path or in a DataFrame. An input error raised in the block gets its name.

    With `others`, each further named column gets a role too, listed in `Table.others`.
    """
    import duckdb

    is_path, wanted = (
        isinstance(given, str | os.PathLike),
        [c for n in names.values() for c in _parts(n)],
    )
    faults = (InputError, duckdb.Error, csv.Error, zlib.error, OSError, EOFError, UnicodeError)
    with tempfile.TemporaryDirectory() as work:
        try:
            # On disk, DuckDB compresses the copy that it works on.
            with duckdb.connect(Path(work) / "scratch.db", config=_SETTINGS) as db:
                db.execute("SET enable_progress_bar = false")
                opened = Path(given).expanduser() if is_path else given
                source = open_source(db, opened, wanted, _known(encoding), Path(work))
                yield Table(db, source, names, required, others)
        except faults as error:
            cause = " ".join(str(error).split("Possible ")[0].split())
            raise InputError(f"{given if is_path else type(given).__name__}: {cause}") from error


class Table:
    """The non-empty rows of a source. SQL sees only our own column names, never the user's."""

    def __init__(
        self,
        db: "DuckDBPyConnection",
        source: Source,
        names: Names,
        required: Collection[str],
        others: bool,
    ) -> None:
        self.db, self.source = db, source
        found = {role: self._positions(_parts(names[role]), role in required) for role in names}
        used = {i for columns in found.values() for i in columns}
        rest = (i for i, name in enumerate(source.header) if name.strip() and i not in used)
        self.others = {f"other{i}": [i] for i in rest if others}
        self.roles = {role: columns for role, columns in (found | self.others).items() if columns}
        cells = ", ".join(f'{_joined(columns)} AS "{role}"' for role, columns in self.roles.items())
        blank = " AND ".join(_is_empty(f"c{i}") for i in range(len(source.header)))
        db.execute(f"CREATE TABLE cells AS SELECT {cells}, {blank} AS blank FROM source")
        if self._one("SELECT count(*) FROM cells WHERE NOT blank") == 0:
            raise InputError("there are no rows below the header")

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def labels(self, *roles: str) -> tuple[tuple[str, ...], list[Tensor]]:
        """The labels that `roles` share, numbers first and by value, and each role's codes [N]."""
        if all(self._type(role) in _INTEGERS for role in roles):
            return self._integer_labels(roles)
        texts = [f"nfc_normalize({_text(role)})" for role in roles]
        union = " UNION ".join(f"SELECT DISTINCT {text} AS label FROM cells" for text in texts)
        self.db.execute(
            f"CREATE OR REPLACE TYPE coded AS ENUM (SELECT label FROM ({union}) "
            "WHERE label IS NOT NULL ORDER BY TRY_CAST(label AS DOUBLE) NULLS LAST, label)"
        )
        codes = [self._fetch(f"coalesce(enum_code({t}::coded)::BIGINT, {EMPTY})") for t in texts]
        return tuple(self._one("SELECT enum_range(NULL::coded)")), codes

    def indices(self, role: str, known: Labels, strict: bool = True) -> Tensor:
        """Where each row's label stands among the `known` ones [N]; -1 if not, unless `strict`."""
        labels, (codes,) = self.labels(role)
        self.refuse(codes == EMPTY, role, "is empty")
        found = positions(map(unshield, labels), known)
        if (found < 0).any():
            keys = [spellings.loose(str(label)) for label in known]
            repeats = Counter(keys)
            unique = tuple(key if repeats[key] == 1 else "" for key in keys)
            for guess in (
                positions(labels, known),
                positions(map(spellings.loose, labels), unique),
            ):
                found = torch.where(found < 0, guess, found)
        self.refuse(
            (found[codes] < 0) & strict,
            role,
            f"is not one of the {len(known)} known {role}s, such as {str(known[0])!r}",
        )
        return found[codes]

    def numbers(self, role: str, needed: Tensor | bool = True) -> Tensor:
        """Finite numbers [N]. An empty cell is NaN, and is refused in the `needed` rows."""
        numeric = self._type(role) in _NUMERIC
        cell = f'"{role}"' if numeric else _text(role)
        values = self._fetch(f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan')")
        if values.isfinite().all():
            return values
        empty = self._fetch(_is_empty(role))
        if (values.isnan() & ~empty).any():
            values = self._written_numbers(role)
        self.refuse(~values.isfinite() & ~empty, role, "is not a finite number")
        self.refuse(empty & needed, role, "is empty")
        return values

    def whole_numbers(self, role: str) -> Tensor:
        values = self.numbers(role)
        self.refuse(
            (values != values.round()) | (values.abs() > 2**53), role, "is not a whole number"
        )
        return values.long()

    def moments(self, role: str) -> list[Tensor]:
        """Each way to read the column as dates or times [N]; none if it holds plain numbers."""
        text = _text(role)
        first = self._one(f"SELECT {text} FROM cells WHERE NOT blank LIMIT 1") or "0"
        if spellings.COMPACT_DATE.fullmatch(first):
            tiers = [[f"try_strptime({text}, '{'%Y%m%d' if len(first) == 8 else '%Y%m'}')"]]
        elif spellings.number(first, ".") is None:
            written = [f"try_strptime({text}, {formats})" for formats in spellings.TIME_FORMATS]
            tiers = [
                [f"TRY_CAST({text} AS TIMESTAMPTZ)"],
                written,
                [f"TRY_CAST({text} AS INTERVAL)"],
            ]
        else:
            return []
        tried: list[Tensor] = []
        for tier in tiers:
            readings = [self._fetch(f"coalesce(epoch_us({cast}), {_NO_TIME})") for cast in tier]
            if whole := [times for times in readings if (times != _NO_TIME).all()]:
                return whole
            tried += readings
        unread = min((times == _NO_TIME for times in tried), key=lambda bad: int(bad.sum()))
        if not unread.all() and not first.isdigit():
            self.refuse(unread, role, "is not a date or time like the others")
        return []

    def flags(self, role: str) -> Tensor:
        """True/false, yes/no or 1/0 in any case [N]. An empty cell is false."""
        if self._type(role) == "BOOLEAN":
            return self._fetch(f'coalesce("{role}", false)')
        labels, (codes,) = self.labels(role)
        words = [*map(spellings.loose, labels), "false"]  # `EMPTY` indexes the last
        known = torch.tensor([word in _TRUE | _FALSE for word in words])
        self.refuse(~known[codes], role, "is not true/false, yes/no or 1/0")
        return torch.tensor([word in _TRUE for word in words])[codes]

    def refuse(self, bad: Tensor, role: str, problem: str) -> None:
        """Raise for the first of the `bad` rows [N], quoting its cell in the column of `role`."""
        if (first := first_true(bad)) is None:
            return
        row = int(self._fetch("rowid")[first[0]])
        cell = self._one(f"SELECT {_text(role)} FROM cells WHERE rowid = {row}")
        name = "|".join(self.source.header[i].strip() for i in self.roles[role])
        raise InputError(
            f"{self.source.locate(row)}: {name}{f' {cell!r}' if cell else ''} {problem}"
        )

    def refuse_repeats(self, keys: Tensor, role: str, problem: str) -> None:
        """Refuse the first row whose key [N] an earlier row has."""
        ordered, order = keys.sort(stable=True)
        repeated = torch.zeros_like(keys, dtype=torch.bool)
        repeated[order[1:]] = ordered[1:] == ordered[:-1]
        self.refuse(repeated, role, problem)

    def _integer_labels(self, roles: Sequence[str]) -> tuple[tuple[str, ...], list[Tensor]]:
        """As `labels`, without turning every cell into text."""
        union = " UNION ".join(f'SELECT DISTINCT "{role}" AS x FROM cells' for role in roles)
        found = self.db.execute(f"SELECT x::BIGINT AS x FROM ({union}) WHERE x NOT NULL ORDER BY x")
        values, codes = torch.from_numpy(found.fetchnumpy()["x"]), []
        for role in roles:
            code = torch.searchsorted(values, self._fetch(f'coalesce("{role}", 0)::BIGINT'))
            codes.append(code.masked_fill_(self._fetch(_is_empty(role)), EMPTY))
        return tuple(map(str, values.tolist())), codes

    def _type(self, role: str) -> str:
        return str(self._one(f'SELECT typeof("{role}") FROM cells LIMIT 1'))

    def _written_numbers(self, role: str) -> Tensor:
        """By the decimal mark that suits the whole column. Semicolon files favour the comma."""
        labels, (codes,) = self.labels(role)
        readings = []
        for mark in ",." if self.source.separator == ";" else ".,":
            parsed = (spellings.number(label, mark) for label in (*labels, ""))
            values = [math.nan if number is None else number for number in parsed]
            readings.append(torch.tensor(values, dtype=torch.float64)[codes])
        best, other = sorted(readings, key=lambda values: int(values.isnan().sum()))
        if self.source.separator != ";" and best.isnan().equal(other.isnan()):
            unsure = (best != other) & ~best.isnan()
            self.refuse(unsure, role, "could hold decimals or thousands: write it with a point")
        return best

    def _positions(self, names: Sequence[str], required: bool) -> list[int]:
        header, found = self.source.header, []
        for name in names:
            hits = [i for i, cell in enumerate(header) if header_key(cell) == header_key(name)]
            if len(hits) > 1:
                raise InputError(f"the header has more than one column {name!r}")
            if required and not hits:
                raise InputError(f"no column {name!r} among {', '.join(map(repr, header[:30]))}")
            found += hits
        return found

    def _fetch(self, expression: str) -> Tensor:
        query = f"SELECT {expression} AS x FROM cells WHERE NOT blank"
        return torch.from_numpy(self.db.execute(query).fetchnumpy()["x"])

    def _one(self, query: str) -> Any:
        return self.db.execute(query).fetchall()[0][0]


def _known(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "ascii")
    except LookupError as error:
        raise InputError(str(error)) from error
    return encoding


def _parts(name: str | Sequence[str]) -> Sequence[str]:
    return [name] if isinstance(name, str) else name


def _text(column: str) -> str:
    """SQL for a cell as trimmed text; NULL if it is empty, or a float column's NaN."""
    text = f"""nullif(trim("{column}"::VARCHAR), '')"""
    return f"""if(typeof("{column}") IN ('FLOAT', 'DOUBLE'), nullif({text}, 'nan'), {text})"""


def _is_empty(column: str) -> str:
    is_number = f"""typeof("{column}") IN {_NUMERIC}"""
    no_number = f"""coalesce(isnan(TRY_CAST("{column}" AS DOUBLE)), true)"""
    return f"if({is_number}, {no_number}, {_text(column)} IS NULL)"


def _joined(columns: list[int]) -> str:
    """SQL for one column as it is, or for several as one label that tells them apart."""
    if len(columns) == 1:
        return f"c{columns[0]}"
    escaped = (rf"replace(replace({_text(f'c{i}')}, '\', '\\'), '|', '\|')" for i in columns)
    return " || '|' || ".join(escaped)
