"""Observation columns: which they are, whether each holds numbers or categories, and its values."""

from collections.abc import Sequence
from itertools import count, takewhile

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_size
from orl_torch.data import numbers, spellings
from orl_torch.data.observations import DATES, MANY_DATES, MAX_COLUMNS, Column, Observations
from orl_torch.data.reading import sql
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.names import read_labels
from orl_torch.data.reading.roles import Roles, find_roles
from orl_torch.data.reading.table import EMPTY, Table
from orl_torch.data.spellings import header_key

NOW, NEXT = "observation:", "next_observation:"
"""The starts of the roles, which end in the column's number."""
ADVICE = "name such columns in columns.observation, in place of a state"
FEW_NUMBERS = 20
"""Up to so many different numbers among other text are categories, as 1, 2 and 3+ are."""
MIN_LABELS, ROWS_A_LABEL = 50, 10
_OUTCOMES = ("action", "reward", "terminated", "truncated", "propensity")


def expanded(source: Source, names: Sequence[str]) -> list[str]:
    """`names`, in which x stands for x_0, x_1, ... if the source has those and no x."""
    keys = set(map(header_key, source.header))

    def entries(name: str) -> list[str]:
        return list(takewhile(lambda x: header_key(x) in keys, (f"{name}_{i}" for i in count())))

    return [x for name in names for x in (header_key(name) not in keys and entries(name)) or [name]]


def observation_roles(
    source: Source, names: Sequence[str], following: Sequence[str], others: Roles
) -> Roles:
    """A role for each column, and for each next one if those are named or are all called next_*."""
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{len(names):,} observation columns are past the limit of {MAX_COLUMNS}")
    if len(set(map(header_key, names))) < len(names):
        raise InputError("columns.observation names a column twice")
    if following and len(following) != len(names):
        raise InputError("columns.next_observation must name one column for each observation")
    now = {f"{NOW}{i}": name for i, name in enumerate(names)}
    later = {f"{NEXT}{i}": x for i, x in enumerate(following or [f"next_{x}" for x in names])}
    roles = find_roles(source, now, now)
    for role, name in now.items():
        for outcome in (x for x in _OUTCOMES if roles[role][0] in others.get(x, ())):
            raise InputError(
                f"{name!r} is the {outcome}, which is not known before the decision: "
                "remove it from columns.observation"
            )
    found = find_roles(source, later, later if following else ())
    return roles | (found if len(found) == len(later) else {})


def read_observations(table: Table, choice: str | None) -> tuple[Observations, Tensor | None]:
    """Each row's, in the file's order, and its next one's values [N, d] if the file has them."""
    width = sum(role.startswith(NOW) for role in table.roles)
    starts = [NOW, NEXT][: 1 + (f"{NEXT}0" in table)]
    check_size("the observations", rows=len(starts) * len(table), columns=width)
    values, columns = torch.empty(len(starts), len(table), width, dtype=torch.float64), []
    for i in range(width):
        column, parts = read_column(table, [f"{start}{i}" for start in starts], choice)
        values[..., i] = torch.stack(parts)
        columns.append(column)
    return Observations(tuple(columns), values[0]), values[1] if len(starts) > 1 else None


def read_column(table: Table, roles: list[str], choice: str | None) -> tuple[Column, list[Tensor]]:
    """The one column that the `roles` share, and the values [N] of each."""
    name, declared = table.name(roles[0]), table.roles[roles[0]][0] in table.source.categorical
    if not declared and holds_numbers(table, roles[0]):
        return Column(name), [read_numbers(table, role) for role in roles]
    labels, codes = read_labels(table, choice, *roles)
    dated = len(labels) > MANY_DATES and spellings.are_dates(labels[:999], plainly=True)
    if dated or table.kind(roles[0]).startswith(("DATE", "TIME", "INTERVAL")):
        raise InputError(f"{name} {DATES}")
    column = Column.of_labels(name, labels, bool((codes[0] == EMPTY).any()))
    return column, [x.double().masked_fill(x == EMPTY, torch.nan) for x in codes]


def holds_numbers(table: Table, role: str) -> bool:
    """Whether all its cells are numbers or missing, or so many that the others must be slips."""
    if table.kind(role) in sql.NUMERIC:
        return True
    cell = f"lower({sql.text(role)})"
    present = f"FROM cells WHERE {cell} NOT IN {spellings.NO_MEASUREMENT}"
    if not table.one(f"SELECT count(*) {present} AND TRY_CAST({cell} AS DOUBLE) IS NULL"):
        return True
    common = table.db.execute(
        f"SELECT {cell} AS x, count(*) AS n {present} GROUP BY x ORDER BY n DESC, hash(x) LIMIT 999"
    ).fetchall()
    if all(label in spellings.TRUTHS for label, _ in common):
        return True
    numeric = [n for label, n in common if numbers.is_number(label)]
    mostly = len(numeric) > FEW_NUMBERS and 2 * sum(numeric) > sum(n for _, n in common)
    return len(numeric) == len(common) or mostly


def read_numbers(table: Table, role: str) -> Tensor:
    """[N], with NaN where a cell is missing, and true and false as 1 and 0."""
    cell, words = f"lower({sql.text(role)})", (*spellings.NO_MEASUREMENT, *spellings.TRUTHS)
    values = table.numbers(role, False, words)
    if table.kind(role) not in sql.NUMERIC and values.isnan().any():
        for word, value in spellings.TRUTHS.items():
            values[table.fetch(f"coalesce({cell} = '{word}', false)")] = value
    return values


def check_labels(table: Table, labels: Sequence[str]) -> None:
    """Refuse states that are measurements: numbers with fractions that seldom come twice."""
    if len(labels) < max(MIN_LABELS, len(table) / ROWS_A_LABEL):
        return
    sample = labels[:: len(labels) // MIN_LABELS]
    parts = ([x.replace(",", ".") for x in label.split("|")] for label in sample)
    fractions = sum(any((spellings.number(x, ".") or 0) % 1 for x in own) for own in parts)
    if 2 * fractions > len(sample):
        raise InputError(
            f"the state, {table.name('state')}, takes {len(labels):,} values in {len(table):,} "
            f"rows, as raw measurements do: {ADVICE}"
        )
