"""Control columns: numbers, categories or dates that are adjusted for and never acted on."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data.observations import Column, Observations
from orl_torch.data.reading import sql
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.measurements import NOW, read_column
from orl_torch.data.reading.roles import Roles, find_roles
from orl_torch.data.reading.table import Table
from orl_torch.data.spellings import header_key

CONTROL = "control:"
"""The start of the roles, which end in the column's number."""
MAX_CONTROLS = 16
_NOT_BEFORE = ("action", "reward", "next_state", "terminated", "truncated", "propensity")


def control_roles(source: Source, names: Sequence[str], others: Roles) -> Roles:
    """A role for each column, which no policy may see and no decision may have caused."""
    if len(names) > MAX_CONTROLS:
        raise InputError(f"{len(names):,} controls are past the limit of {MAX_CONTROLS}")
    if len(set(map(header_key, names))) < len(names):
        raise InputError("columns.control names a column twice")
    named = {f"{CONTROL}{i}": name for i, name in enumerate(names)}
    roles = find_roles(source, named, named)
    for role, name in named.items():
        for other in (x for x, places in others.items() if roles[role][0] in places):
            if other == "state" or other.startswith(NOW):
                raise InputError(
                    f"{name!r} is a control, on which no policy may act: remove it from "
                    f"columns.{other.partition(':')[0]} or from columns.control"
                )
            if other in _NOT_BEFORE:
                raise InputError(f"{name!r} is the {other}: remove it from columns.control")
    return roles


def read_controls(table: Table, spellings: str | None) -> Observations | None:
    """Each row's, in the file's order. Dates and times become seconds."""
    columns, values = [], []
    for role in (role for role in table.roles if role.startswith(CONTROL)):
        if (seconds := _seconds(table, role)) is not None:
            column, own = Column(table.name(role)), seconds
        else:
            column, (own,) = read_column(table, [role], spellings)
        columns.append(column)
        values.append(own)
    return Observations(tuple(columns), torch.stack(values, 1)) if columns else None


def _seconds(table: Table, role: str) -> Tensor | None:
    """[N], if every filled cell is a date or a time with the year first."""
    cell = sql.text(role)
    moment = f"TRY_CAST({cell} AS TIMESTAMP)"
    filled = f"FROM cells WHERE {cell} IS NOT NULL"
    if not table.one(f"SELECT bool_and({moment} IS NOT NULL AND {cell} ~ '\\d{{4}}.*') {filled}"):
        return None
    return table.fetch(f"coalesce(epoch({moment}), 'nan'::DOUBLE)")
