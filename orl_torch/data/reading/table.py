"""Typed columns from a user's table, with errors that name the row and the cause."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data import numbers, spellings
from orl_torch.data.labels import Labels, matched, positions
from orl_torch.data.reading import decimals, sql
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.roles import SPARE, Roles

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

EMPTY = -1
"""The code of an empty cell in a column of labels."""

_LABELS = ("episode", "state", "next_state", "action", "group", "target", "task", "from", "to")
_TRUE, _FALSE = {"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0"}


class Table:
    """The rows of one or more files, without those that are empty in every role.

    Attributes:
        files: each source, with the positions of its roles.
        expected_mark: the decimal mark of an earlier log, which these rows may share.
        decimal: the mark that some column had to be read by, if any had.
        percentages: the roles whose numbers had a percent sign, and were at most 100%.
    """

    def __init__(self, db: "DuckDBPyConnection", names: Sequence[str], keep_empty: bool) -> None:
        self.expected_mark: str | None = None
        self.decimal: str | None = None
        self.percentages: list[str] = []
        self._keep_empty = keep_empty
        self._marks: dict[int, set[str]] = {}
        self._types: dict[str, set[str]] = {}
        self.db, self.names, self._starts, self._rows = db, names, [0], [0]
        self.files: list[tuple[Source, Roles]] = []

    def __contains__(self, role: str) -> bool:
        return role in self.roles

    def __len__(self) -> int:
        return self._rows[-1]

    @property
    def source(self) -> Source:
        return self.files[0][0]

    @property
    def roles(self) -> Roles:
        return self.files[0][1]

    @property
    def file(self) -> Tensor:
        """The file [N] that each row comes from."""
        return torch.repeat_interleave(torch.tensor(self._rows).diff())

    def append(self, source: Source, roles: Roles) -> None:
        """Add a file's rows. Several files may differ in their types, so they are held as text."""
        self.files.append((source, roles))
        own = [role for role in roles if not role.startswith(SPARE)]
        if odd := set(own) ^ {role for role in self.roles if not role.startswith(SPARE)}:
            raise InputError(f"it and {self.names[0]} do not both have a column for {min(odd)}")
        several = len(self.names) > 1
        cells = (
            f'{sql.joined(roles[x], several) if x in roles else "NULL"} AS "{x}"'
            for x in self.roles
        )
        blank = sql.all_empty([f"c{i}" for role in own[:20] for i in roles[role]])
        blank = "false" if self._keep_empty else blank
        self._register(source, roles)
        verb = "INSERT INTO cells" if len(self.files) > 1 else "CREATE TABLE cells AS"
        self.db.execute(f"{verb} SELECT {', '.join(cells)}, {blank} AS blank FROM source")
        self._starts.append(self.one("SELECT count(*) FROM cells"))
        self._rows.append(self.one("SELECT count(*) FROM cells WHERE NOT blank"))
        if self._rows[-1] == self._rows[-2]:
            raise InputError("there are no rows below the header")
        for role in own if source.missing else ():
            absent = self.fetch(f"coalesce(contains({sql.text(role)}, '{source.missing}'), false)")
            advice = (
                "is a formula with no stored value: open the workbook in a spreadsheet and save it"
            )
            self.refuse(absent, role, advice, quote=False)

    def labels(self, *roles: str) -> tuple[tuple[str, ...], list[Tensor]]:
        """The labels that `roles` share, numbers first and by value, and each role's codes [N]."""
        if all(self.kind(role) in sql.INTEGERS for role in roles):
            return self._integer_labels(roles)
        texts = [f"nfc_normalize({sql.text(role)})" for role in roles]
        union = " UNION ".join(f"SELECT DISTINCT {text} AS label FROM cells" for text in texts)
        self.db.execute(
            f"CREATE OR REPLACE TYPE coded AS ENUM (SELECT label FROM ({union}) "
            "WHERE label IS NOT NULL ORDER BY TRY_CAST(label AS DOUBLE) NULLS LAST, label)"
        )
        codes = [self.fetch(f"coalesce(enum_code({t}::coded)::BIGINT, {EMPTY})") for t in texts]
        labels = tuple(self.one("SELECT enum_range(NULL::coded)"))
        plain = spellings.without_exponents(labels)
        return (labels, codes) if plain is labels else renamed(plain, codes)

    def indices(self, role: str, known: Labels, strict: Tensor | bool = True) -> Tensor:
        """Where each row's label stands among the `known` ones [N]; -1 if not, unless `strict`."""
        labels, (codes,) = self.labels(role)
        self.refuse(codes == EMPTY, role, "is empty")
        found = matched(labels, known)
        problem = f"is not one of the {len(known)} known {role}s, such as {str(known[0])!r}"
        self.refuse((found[codes] < 0) & (strict | (found < 0).all()), role, problem)
        return found[codes]

    def numbers(
        self,
        role: str,
        needed: Tensor | bool = True,
        words: tuple[str, ...] = spellings.NOT_AVAILABLE,
    ) -> Tensor:
        """Finite numbers [N]. Outside the `needed` rows, an empty cell or one of `words` is NaN."""
        numeric = self.kind(role) in sql.NUMERIC
        cell = f'"{role}"' if numeric else sql.text(role)
        values = self.fetch(f"coalesce(TRY_CAST({cell} AS DOUBLE), 'nan')")
        thousands = self.kind(role) == "VARCHAR" and self._may_hold_thousands(role)
        if values.isfinite().all() and not thousands:
            return values
        empty = self.fetch(sql.is_empty(role))
        absent = empty | self.fetch(f"coalesce(lower({sql.text(role)}) IN {words}, false)")
        if thousands or (values.isnan() & ~absent).any():
            values = self._written_numbers(role)
        self.refuse(
            ~values.isfinite() & ~empty & (~absent | needed), role, "is not a finite number"
        )
        self.refuse(empty & needed, role, "is empty")
        return values

    def whole_numbers(self, role: str, values: Tensor | None = None) -> Tensor:
        """[N]. `values` are the column's `numbers`, if they have been read already."""
        values = self.numbers(role) if values is None else values
        self.refuse(
            (values != values.round()) | (values.abs() > 2**53), role, "is not a whole number"
        )
        return values.long()

    def flags(self, role: str) -> Tensor:
        """True/false, yes/no or 1/0 in any case [N]. An empty cell or NA is false."""
        if self.kind(role) == "BOOLEAN":
            return self.fetch(f'coalesce("{role}", false)')
        labels, (codes,) = self.labels(role)
        words = [*map(spellings.loose, labels), "false"]  # `EMPTY` indexes the last
        known = torch.tensor(
            [word in {*_TRUE, *_FALSE, *spellings.NOT_AVAILABLE} for word in words]
        )
        self.refuse(~known[codes], role, "is not true/false, yes/no or 1/0")
        return torch.tensor([word in _TRUE for word in words])[codes]

    def name(self, role: str) -> str:
        """The user's name for the columns of `role`."""
        return "|".join(self.source.header[i].strip() for i in self.roles[role])

    def refuse(self, bad: Tensor, role: str, problem: str, quote: bool = True) -> None:
        """Raise for the first of the `bad` rows [N], quoting its cell in the column of `role`."""
        if (first := first_true(bad)) is None:
            return
        row = int(self.fetch("rowid")[first[0]])
        cell = quote and self.one(f"SELECT {sql.text(role)} FROM cells WHERE rowid = {row}")
        file = bisect_right(self._starts, row) - 1
        place = self.files[file][0].locate(row - self._starts[file])
        place += f" of {self.names[file]}" * (len(self.names) > 1)
        raise InputError(f"{place}: {self.name(role)}{f' {cell!r}' if cell else ''} {problem}")

    def refuse_repeats(self, keys: Tensor, role: str, problem: str) -> None:
        """Refuse the first row whose key [N] an earlier row has."""
        ordered, order = keys.sort(stable=True)
        repeated = torch.zeros_like(keys, dtype=torch.bool)
        repeated[order[1:]] = ordered[1:] == ordered[:-1]
        self.refuse(repeated, role, problem)

    def kind(self, role: str) -> str:
        """The column's SQL type."""
        return str(self.one(f'SELECT typeof("{role}") FROM cells LIMIT 1'))

    def label_type(self, role: str) -> str:
        """The type that the column has in every file, by `sql.label_type`, or else "str"."""
        types = self._types[role]
        return next(iter(types)) if len(types) == 1 else "str"

    def fetch(self, expression: str) -> Tensor:
        """An SQL expression for each row [N]. It must not be NULL."""
        query = f"SELECT {expression} AS x FROM cells WHERE NOT blank"
        return torch.from_numpy(self.db.execute(query).fetchnumpy()["x"])

    def one(self, query: str) -> Any:
        return self.db.execute(query).fetchall()[0][0]

    def _register(self, source: Source, roles: Roles) -> None:
        """Make the columns of `roles` the view `source`, and note their types."""
        places = sorted({i for columns in roles.values() for i in columns})
        relation = source.select(places)
        kinds = dict(zip(places, map(str, relation.types), strict=True))
        for role, (first, *more) in roles.items():
            self._types.setdefault(role, set()).add("str" if more else sql.label_type(kinds[first]))
        plain = ", ".join(f"{sql.plain(f'c{i}', kind)} AS c{i}" for i, kind in kinds.items())
        self.db.register("source", relation.project(plain))

    def _integer_labels(self, roles: Sequence[str]) -> tuple[tuple[str, ...], list[Tensor]]:
        """As `labels`, without turning every cell into text."""
        union = " UNION ".join(f'SELECT DISTINCT "{role}" AS x FROM cells' for role in roles)
        found = self.db.execute(f"SELECT x::BIGINT AS x FROM ({union}) WHERE x NOT NULL ORDER BY x")
        values, codes = torch.from_numpy(found.fetchnumpy()["x"]), []
        for role in roles:
            code = torch.searchsorted(values, self.fetch(f'coalesce("{role}", 0)::BIGINT'))
            codes.append(code.masked_fill_(self.fetch(sql.is_empty(role)), EMPTY))
        return tuple(map(str, values.tolist())), codes

    def _may_hold_thousands(self, role: str) -> bool:
        """Whether some file's points may be other than the decimal ones that DuckDB takes."""
        for file, (start, end) in enumerate(pairwise(self._starts)):
            rows = f"""rowid >= {start} AND rowid < {end} AND contains("{role}", '.')"""
            query = f"SELECT {sql.text(role)} FROM cells WHERE {rows} LIMIT {decimals.PEEKED_ROWS}"
            cells = (cell for (cell,) in self.db.execute(query).fetchall() if cell != ".")
            if decimals.may_be_thousands(cells) and self._decimal_mark(file, ".") != ".":
                return True
        return False

    def _written_numbers(self, role: str) -> Tensor:
        """Each file's by its own decimal mark."""
        labels, (codes,) = self.labels(role)
        both = numbers.readings([*labels, ""])
        parts = [
            numbers.settled(both[:, own], partial(self._decimal_mark, file))
            for file, own in enumerate(codes.tensor_split(self._rows[1:-1]))
        ]
        self.refuse(torch.cat([part.unsure for part in parts]), role, numbers.UNSURE)
        marks = {self.decimal, *(part.mark for part in parts)}
        self.decimal = next((mark for mark in ",." if mark in marks), None)
        values = torch.cat([part.values for part in parts])
        if any(label.endswith("%") for label in labels) and not (values.abs() > 1).any():
            self.percentages.append(role)
        return values

    def _decimal_mark(self, file: int, written: str) -> str | None:
        source, roles = self.files[file]
        if file not in self._marks:
            labels = [i for role in _LABELS for i in roles.get(role, ())]
            self._marks[file] = decimals.shown_marks(source, labels)
        return decimals.decimal_mark(source, self._marks[file], written, self.expected_mark)


def renamed(names: Sequence[str], codes: list[Tensor]) -> tuple[tuple[str, ...], list[Tensor]]:
    """The distinct `names`, and `codes` into them."""
    distinct = tuple(dict.fromkeys(names))
    moved = torch.cat([positions(names, distinct), torch.tensor([EMPTY])])
    return distinct, [moved[column] for column in codes]
