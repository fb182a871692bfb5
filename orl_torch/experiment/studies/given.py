"""What the user gave for a study of a log: the log itself, and a policy to value."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from orl_torch.checks import InputError, check_horizon, check_range
from orl_torch.data import Log, read_log
from orl_torch.data.reading.formats import is_decoded
from orl_torch.data.reading.roles import parts
from orl_torch.experiment.studies.parts import Methods, TargetColumn
from orl_torch.experiment.studies.settings import Settings


def given_log(settings: Settings, methods: Methods) -> Log:
    columns = {role: _names(x) for role, x in asdict(settings.columns).items() if x is not None}
    if methods.estimator is not None and not methods.targets:
        raise InputError("estimator has no effect without target=: the report shows them all")
    by_column = [x.given for x in methods.targets.values() if isinstance(x.policy, TargetColumn)]
    if len(by_column) > 1:
        raise InputError(f"target=: {by_column} name no file or function; only one can be a column")
    if by_column:
        columns["target"] = by_column[0]
    paths = _paths(settings)
    try:
        return read_log(
            paths,
            columns,
            ends=settings.ends,
            terminal_states=settings.terminal_states,
            encoding=settings.encoding if any(map(is_decoded, paths)) else None,
            spellings=settings.spellings,
            order=settings.order,
            reused_ids=settings.reused_ids,
            sheet=() if settings.sheet is None else _names(settings.sheet),
            pretreatment=() if settings.pretreatment is None else _names(settings.pretreatment),
        )
    except InputError as error:
        if by_column and f"no column {by_column[0]!r}" in str(error):
            raise InputError(f"target= names no file and no function, and {error}") from error
        raise


def log_name(settings: Settings) -> str:
    return ", ".join(Path(path).name for path in _paths(settings))


def horizon_and_discount(log: Log, settings: Settings) -> tuple[int, float]:
    horizon = check_horizon(log.horizon if settings.horizon in (None, "auto") else settings.horizon)
    return horizon, check_range(
        "discount", 1 if settings.discount is None else settings.discount, 0, 1
    )


def reading_notes(log: Log) -> tuple[str, ...]:
    return tuple(f"{fact}: {text}." for fact, text in log.reading.items())


def _paths(settings: Settings) -> list[str]:
    return list(parts(_names(settings.log)))


def _names(given: Any) -> str | list[str]:
    return list(map(str, given)) if isinstance(given, list) else str(given)
