"""Typed columns from a user's table, with errors that name the file, the row and the cause."""

import csv
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data.labels import Labels, positions, unshield
from orl_torch.data.sources import Source, header_key, open_source

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

EMPTY = -1
"""The code of an empty cell in a column of labels."""

_TRUE, _FALSE = {"true", "t", "yes", "y", "1", "1.0"}, {"false", "f", "no", "n", "0", "0.0"}
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def open_table(
    path: str | Path,
    names: Mapping[str, str],
    required: Sequence[str],
    encoding: str | None = None,
    others: bool = False,
) -> Iterator["Table"]:
    """The table at `path`, whose column `names[role]` plays each role.

    With `others`, each further named column gets a role too, listed in `Table.others`.
    Any input error raised inside the block gets the file's name.
    """
    import duckdb

    with tempfile.TemporaryDirectory() as work:
        try:
            with duckdb.connect(Path(work) / "scratch.db", config=_SETTINGS) as db:
                db.execute("SET enable_progress_bar = false")
                source = open_source(
                    db, Path(path).expanduser(), names.values(), encoding, Path(work)
                )
                yield Table(db, source, names, required, others)
        except (InputError, duckdb.Error, csv.Error, OSError, EOFError, UnicodeError) as error:
            cause = " ".join(str(error).split("Possible ")[0].split())
            raise InputError(f"{path}: {cause}") from error


class Table:
    """The non-empty rows of a source. SQL sees only our own column names, never the user's."""

    def __init__(
        self,
        db: "DuckDBPyConnection",
        source: Source,
        names: Mapping[str, str],
        required: Sequence[str],
        others: bool,
    ) -> None:
        self.db, self.source, self.names = db, source, names
        found = {role: self._position(role, role in required) for role in names}
        rest = [
            i for i, name in enumerate(source.header) if name.strip() and i not in found.values()
        ]
        self.others = {f"other{i}": i for i in rest if others}
        self.names = {**names, **{role: source.header[i] for role, i in self.others.items()}}
        found |= self.others
        self.roles = {role: f"c{i}" for role, i in found.items() if i is not None}
        cells = ", ".join(f'{column} AS "{role}"' for role, column in self.roles.items())
        blank = " AND ".join(f"{_text(f'c{i}')} IS NULL" for i in range(len(source.header)))
        db.execute(f"CREATE TABLE cells AS SELECT {cells}, {blank} AS blank FROM source")
        if self._one("SELECT count(*) FROM cells WHERE NOT blank") == 0:
            raise InputError("there are no rows below the header")

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def labels(self, *roles: str) -> tuple[tuple[str, ...], list[Tensor]]:
        """The labels that `roles` share, numbers first and by value, and each role's codes [N]."""
        texts = [_text(role) for role in roles]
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
        plain = positions(map(unshield, labels), known)
        indices = torch.where(plain >= 0, plain, positions(labels, known))[codes]
        self.refuse((indices < 0) & strict, role, f"is not one of the {len(known)} known {role}s")
        return indices

    def numbers(self, role: str, needed: Tensor | bool = True) -> Tensor:
        """Finite numbers [N]. An empty cell is NaN, and is refused in the `needed` rows."""
        values = self._fetch(f"""coalesce(TRY_CAST("{role}" AS DOUBLE), 'nan')""")
        bad = ~values.isfinite()
        if bad.any():
            empty = self._fetch(_text(role) + " IS NULL")
            self.refuse(bad & ~empty, role, "is not a finite number")
            self.refuse(empty & needed, role, "is empty")
        return values

    def whole_numbers(self, role: str) -> Tensor:
        values = self.numbers(role)
        self.refuse(
            (values != values.round()) | (values.abs() > 2**53), role, "is not a whole number"
        )
        return values.long()

    def flags(self, role: str) -> Tensor:
        """True/false, yes/no or 1/0 in any case [N]. An empty cell is false."""
        labels, (codes,) = self.labels(role)
        words = [*(label.casefold() for label in labels), "false"]  # `EMPTY` indexes the last
        known = torch.tensor([word in _TRUE | _FALSE for word in words])
        self.refuse(~known[codes], role, "is not true/false, yes/no or 1/0")
        return torch.tensor([word in _TRUE for word in words])[codes]

    def refuse(self, bad: Tensor, role: str, problem: str) -> None:
        """Raise for the first of the `bad` rows [N], quoting its cell in the column of `role`."""
        if (first := first_true(bad)) is None:
            return
        row = int(self._fetch("rowid")[first[0]])
        cell = self._one(f"SELECT {_text(role)} FROM cells WHERE rowid = {row}")
        quoted = "" if cell is None else f" {cell!r}"
        raise InputError(f"{self.source.locate(row)}: {self.names[role]}{quoted} {problem}")

    def refuse_repeats(self, keys: Tensor, role: str, problem: str) -> None:
        """Refuse the first row whose key [N] an earlier row has."""
        ordered, order = keys.sort(stable=True)
        repeated = torch.zeros_like(keys, dtype=torch.bool)
        repeated[order[1:]] = ordered[1:] == ordered[:-1]
        self.refuse(repeated, role, problem)

    def _position(self, role: str, required: bool) -> int | None:
        name, header = self.names[role], self.source.header
        matches = [i for i, cell in enumerate(header) if header_key(cell) == header_key(name)]
        if len(matches) > 1:
            raise InputError(f"the header has more than one column {name!r}")
        if required and not matches:
            raise InputError(f"no column {name!r} among {', '.join(map(repr, header[:30]))}")
        return matches[0] if matches else None

    def _fetch(self, expression: str) -> Tensor:
        query = f"SELECT {expression} AS x FROM cells WHERE NOT blank"
        return torch.from_numpy(self.db.execute(query).fetchnumpy()["x"])

    def _one(self, query: str) -> Any:
        return self.db.execute(query).fetchall()[0][0]


def _text(column: str) -> str:
    """SQL for a cell as trimmed text; NULL if it is empty."""
    return f"""nullif(trim("{column}"::VARCHAR), '')"""
