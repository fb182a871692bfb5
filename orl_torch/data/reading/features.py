"""Feature tables: a state, optionally an action, and any number of numeric columns."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_size, first_true
from orl_torch.data.labels import Labels
from orl_torch.data.reading import sql
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.opening import open_table
from orl_torch.data.reading.roles import Roles, find_roles, unused
from orl_torch.data.reading.table import Table


def read_features(
    path: str | Path,
    states: Labels,
    actions: Labels,
    needed: Tensor | bool = True,
    encoding: str | None = None,
) -> Tensor:
    """Features [S, d], or [S, A, d] if the table has an action column.

    Each `needed` state [S] must be listed; any other that is not gets the mean features. The
    table may also describe states that are not among `states`.
    """
    with open_table(path, ("state", "action"), _cast, encoding) as table:
        if not (others := [role for role in table.roles if role not in ("state", "action")]):
            raise InputError("there is no column of features")
        others = _without_remarks(table, others)
        state, width = table.indices("state", states, strict=False), 1
        action = torch.zeros_like(state)
        if "action" in table:
            action, width = table.indices("action", actions), len(actions)
        check_size("the features", states=len(states), actions=width, columns=len(others))
        values = torch.stack([table.numbers(role) for role in others], -1)
        known = state >= 0
        keys = torch.where(known, state * width + action, -1 - torch.arange(len(state)))
        table.refuse_repeats(keys, "state", "is listed twice")
        features = values.new_full((len(states), width, values.shape[1]), torch.nan)
        features[state[known], action[known]] = values[known]
        if (missing := first_true(features[..., 0].isnan().any(-1) & needed)) is not None:
            raise InputError(f"features are missing for state {str(states[missing[0]])!r}")
        features = torch.where(features.isnan(), values[known].mean(0), features)
        return features if "action" in table else features[:, 0]


def _cast(source: Source) -> Roles:
    roles = find_roles(source, {"state": "state", "action": "action"}, ("state",))
    return roles | {f"feature{i}": [i] for i in unused(source, roles)}


def _without_remarks(table: Table, roles: list[str]) -> list[str]:
    """A column in which no cell starts like a number is left out, if any other remains."""
    number = r"'^(true$|false$|[^\pL]*\d)'"  # a typed file's booleans count as numbers
    starts = (f"bool_or(regexp_matches({sql.text(role)}, {number}))" for role in roles)
    numeric = table.one(f"SELECT [{', '.join(starts)}] FROM cells")
    kept = [role for role, holds in zip(roles, numeric, strict=True) if holds]
    if kept and (
        remarks := [table.name(x) for x, holds in zip(roles, numeric, strict=True) if not holds]
    ):
        warnings.warn(
            f"not used as features, for want of numbers: {', '.join(remarks)}", stacklevel=3
        )
    return kept or roles
