"""Which columns of a header play which roles."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from orl_torch.checks import InputError
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.spellings import header_key

Names = Mapping[str, str | Sequence[str]]
"""The column, or the columns joined by |, that play each role."""
Roles = dict[str, list[int]]
"""Their positions in a header."""
SPARE = "spare"
"""The start of a role that is only looked at, so that its cells make no row count as filled."""


def parts(name: str | Sequence[str]) -> Sequence[str]:
    return name if isinstance(name, Iterable) and not isinstance(name, str) else [str(name)]


def find_roles(source: Source, names: Names, required: Collection[str]) -> Roles:
    """The roles whose columns the source has."""
    places: dict[str, list[int]] = {}
    for i, cell in enumerate(source.header):
        places.setdefault(header_key(cell), []).append(i)
    found: Roles = {}
    for role, name in [(key, x) for key in names for x in parts(names[key])]:
        hits = places.get(header_key(name), [])
        if len(hits) > 1:
            raise InputError(f"the header has more than one column {name!r}")
        if hits:
            found.setdefault(role, []).extend(hits)
        elif role in required:
            raise no_column(source, name)
    return found


def no_column(source: Source, name: str, advice: str = "") -> InputError:
    return InputError(
        f"no column {name!r} among {', '.join(map(repr, source.header[:30]))}{advice}"
    )


def unused(source: Source, roles: Roles) -> list[int]:
    """The named columns that play no role."""
    used = {i for role, columns in roles.items() if not role.startswith(SPARE) for i in columns}
    return [i for i, name in enumerate(source.header) if name.strip() and i not in used]
