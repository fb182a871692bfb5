"""Reading a user's log: which columns play which roles, and the account of what was done."""

from collections.abc import Sequence
from typing import Any

from orl_torch.checks import InputError, check_choice
from orl_torch.data.log import Log
from orl_torch.data.reading import controls, measurements
from orl_torch.data.reading.episodes import Options, id_columns
from orl_torch.data.reading.formats import is_decoded
from orl_torch.data.reading.formats.source import Source, Vectors, matches
from orl_torch.data.reading.opening import open_table
from orl_torch.data.reading.order import order_columns
from orl_torch.data.reading.roles import SPARE, Names, Roles, find_roles, no_column, parts, unused
from orl_torch.data.reading.rows import Rows
from orl_torch.data.reading.table import Table
from orl_torch.data.spellings import header_key

ROLES = (
    "episode",
    "step",
    "state",
    "action",
    "reward",
    "next_state",
    "terminated",
    "truncated",
    "propensity",
)
OBSERVED = ("observation", "next_observation")
ON_REQUEST = ("group", "control", "target", *OBSERVED)
"""Read only if `columns` names them: a column called group is as often a trial's arm."""
ALIASES = {
    "state": ("observations", "states"),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_state": ("next_observations", "next_states"),
    "terminated": ("terminals", "terminations"),
    "truncated": ("timeouts", "truncations", "episode_terminals"),
}
"""As D4RL, d3rlpy and Gymnasium name them."""
NAMES_SHOWN = 12


def read_log(
    path: Any,
    columns: Names | None = None,
    ends: str | None = None,
    terminal_states: Sequence[Any] = (),
    encoding: str | None = None,
    spellings: str | None = None,
    order: str | None = None,
    reused_ids: str | None = None,
    sheet: str | Sequence[str] = (),
    pretreatment: str | Sequence[str] = (),
) -> Log:
    """Read a file, a folder or a DataFrame, or a list of them. Labels stay text.

    What could be read in two ways is refused, with the name of the option that settles it.
    `log.reading` says how it was read.

    Args:
        columns: the table's own name for any of episode, step, state, action, reward,
            next_state, terminated, truncated, propensity, group and target. A list of names makes
            one label of them. In place of a state, `observation` lists columns of measurements,
            and `next_observation` may list their next values. `control` lists columns that are
            adjusted for and never acted on.
        ends: "terminated" or "truncated": what an episode's last row means if nothing says.
        terminal_states: labels of the states that end an episode.
        encoding: overrules the detected text encoding.
        spellings: "merge" or "keep", for labels that differ only as Wait and wait, or 1 and 1.0.
        order: "rows" to take the rows as they come, or "steps" to sort by that column regardless.
        reused_ids: "split" if an episode's id may be used again by a later one, or "join" if not.
        sheet: the sheets of a workbook to read, in turn.
        pretreatment: columns that were recorded before each decision, though they may not look it.
    """
    named: dict[str, Sequence[str]] = {
        role: list(map(str, parts(name))) for role, name in (columns or {}).items()
    }
    for role in named:
        check_choice("a key of columns", role, ROLES + ON_REQUEST)
    check_choice("ends", ends or "truncated", ("terminated", "truncated"))
    check_choice("spellings", spellings or "keep", ("merge", "keep"))
    check_choice("order", order or "rows", ("rows", "steps"))
    check_choice("reused_ids", reused_ids or "join", ("split", "join"))
    if named.keys() & OBSERVED and named.keys() & {"state", "next_state"}:
        raise InputError("give columns.state or columns.observation, not both: list all in one")
    if named.keys() & OBSERVED and not named.get("observation"):
        raise InputError("columns.observation must name at least one column")
    sources = path if isinstance(path, list | tuple) else [path]
    if encoding is not None and not any(map(is_decoded, sources)):
        raise InputError("encoding has no effect: it is for text files")
    wanted = [
        x for role in {*ROLES, *named} for x in named.get(role, (role, *ALIASES.get(role, ())))
    ]
    options = Options(ends, spellings, order, reused_ids)
    with open_table(
        path, wanted, lambda x: _cast(x, named, options), encoding, parts(sheet), _vectors(named)
    ) as table:
        rows = Rows(table, options)
        log = rows.log(list(parts(terminal_states)))
        log.confirm(pretreatment)
        log.reading = _account(table) | rows.account
        return log


def _vectors(named: dict[str, Sequence[str]]) -> Vectors:
    given = [*named.get("observation", ()), *named.get("next_observation", ())]
    usual = [] if given or "state" in named else ["state", *ALIASES["state"]]
    return Vectors(*([*names, *(f"next_{x}" for x in names)] for names in (given, usual)))


def _observed(source: Source, named: dict[str, Sequence[str]]) -> list[str]:
    """The observation columns: as named, or a vector's entries where a state would be."""
    usual = ["state", *ALIASES["state"]]
    if "observation" in named or "state" in named or matches(usual, source.header):
        return measurements.expanded(source, named.get("observation", ()))
    return measurements.expanded(source, [x for x in usual if matches([f"{x}_0"], source.header)])


def _cast(source: Source, named: dict[str, Sequence[str]], options: Options) -> Roles:
    keys, observed = set(map(header_key, source.header)), _observed(source, named)
    following = measurements.expanded(source, named.get("next_observation", ()))
    named = {role: names for role, names in named.items() if role not in OBSERVED}
    controlled = named.pop("control", ())
    taken = [name for names in named.values() for name in names]
    names = {
        role: next((x for x in (role, *ALIASES.get(role, ())) if header_key(x) in keys), role)
        for role in ROLES
    }
    names = {
        role: x
        for role, x in names.items()
        if role in ("state", "action") or not matches([x], taken)
    }
    if len(named.get("state", "s")) > 1:
        names.pop("next_state", None)  # one column cannot be the next of several
    if observed:
        names = {role: x for role, x in names.items() if role not in ("state", "next_state")}
    elif "state" not in named and header_key(names["state"]) not in keys:
        advice = ": name it in columns.state, or list measurements in columns.observation"
        raise no_column(source, "state", advice)
    roles = find_roles(source, {**names, **named}, ("state", "action", *named))
    roles |= measurements.observation_roles(source, observed, following, roles)
    roles |= controls.control_roles(source, controlled, roles)
    if options.order == "steps" and "step" not in roles:
        raise no_column(source, "step", ": order=steps needs one, named in columns.step")
    if options.reused_ids and "episode" not in roles:
        raise no_column(source, "episode", ": reused_ids needs one, named in columns.episode")
    if options.order == "rows":
        roles.pop("step", None)
    elif "step" not in roles:
        roles |= order_columns(source, roles)
    return roles if "episode" in roles else roles | id_columns(source, roles)


def _account(table: Table) -> dict[str, str]:
    others = (SPARE, measurements.NOW, measurements.NEXT, controls.CONTROL)
    cast = {role: table.name(role) for role in table.roles if not role.startswith(others)}
    idle = list(
        dict.fromkeys(x.header[i].strip() for x, roles in table.files for i in unused(x, roles))
    )
    more = f" and {len(idle) - NAMES_SHOWN:,} more" * (len(idle) > NAMES_SHOWN)
    return {
        "Form": "; ".join(dict.fromkeys(source.form for source, _ in table.files)),
        "Rows read": f"{len(table):,}",
        "Columns": ", ".join(x if x == role else f"{x} as {role}" for role, x in cast.items()),
        "Columns not used": ", ".join(idle[:NAMES_SHOWN]) + more or "none",
    }
