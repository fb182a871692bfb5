"""A folder of runs as two tables and a figure for each tag."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orl_torch.checks import not_ours
from orl_torch.data.labels import shield, unshield
from orl_torch.experiment.reporting import curves, series
from orl_torch.experiment.reporting.pictures import any_script
from orl_torch.experiment.reporting.runs import Record, read_runs, varied
from orl_torch.files import atomic, csv_writer

SUMMARY_FILE, DIFFERENCES_FILE, FIGURES = "summary.csv", "differences.csv", "figures"
_STATUS = ["run", "status", "error"]
_DIFFERENCES = ["tag", *series.Difference._fields]
_KINDS = ("pdf", "png")


def summarise(folder: Path) -> str:
    """Write the tables and the figures into `folder`. Gives a line that says so."""
    runs = read_runs(folder)
    settings = varied(runs)
    keys = [key for key in varied([x for x in runs if x.curves]) if key not in series.REPEATS]
    tags = series.lines(runs, keys)

    def label(setting: series.Setting) -> str:
        return ", ".join(
            f"{key}={x}" for key, x in zip(keys, setting, strict=True) if x
        ) or "default" * bool(keys)

    check_own_tables(folder)
    _check_own_figures(folder, _file_names(tags).values())
    _write_summary(folder / SUMMARY_FILE, runs, settings)
    rows = (
        (tag, label(found.setting), label(found.baseline), *found[2:])
        for tag, by_setting in tags.items()
        for found in series.differences(by_setting)
    )
    _write_table(folder / DIFFERENCES_FILE, [_DIFFERENCES, *rows])
    for tag, name in _file_names(tags).items():
        (folder / FIGURES).mkdir(exist_ok=True)
        figure = curves.draw(tag, {label(setting): line for setting, line in tags[tag].items()})
        for kind in _KINDS:
            with any_script(), atomic(folder / FIGURES / f"{name}.{kind}") as scratch:
                figure.savefig(scratch, format=kind, dpi=130)
    counts = ", ".join(f"{n:,} {status}" for status, n in Counter(x.status for x in runs).items())
    return f"Runs: {counts}. Written to {folder}: {SUMMARY_FILE}, {DIFFERENCES_FILE} and {FIGURES}"


def check_own_tables(folder: Path) -> None:
    """Refuse a `folder` in which a table of the user's has the name of one of ours."""
    for name, columns in ((SUMMARY_FILE, _STATUS), (DIFFERENCES_FILE, _DIFFERENCES)):
        if (folder / name).exists() and _header(folder / name)[-len(columns) :] != columns:
            raise not_ours(folder / name)


def _check_own_figures(folder: Path, names: Iterable[str]) -> None:
    """A figure is ours if the earlier summary has its tag."""
    earlier = _header(folder / SUMMARY_FILE) if (folder / SUMMARY_FILE).exists() else []
    for name in set(names) - set(_file_names(map(unshield, earlier)).values()):
        for path in (folder / FIGURES / f"{name}.{kind}" for kind in _KINDS):
            if path.exists():
                raise not_ours(path)


def _header(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return next(csv.reader([file.readline(2**24).replace("\0", "")]), [])


def _write_summary(path: Path, runs: list[Record], settings: list[str]) -> None:
    tags = list(dict.fromkeys(tag for run in runs for tag in run.values))
    rows = (
        [
            *map(run.settings.get, settings),
            *map(run.values.get, tags),
            run.name,
            run.status,
            run.error,
        ]
        for run in runs
    )
    _write_table(path, [[*settings, *tags, *_STATUS], *rows])


def _write_table(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run is shielded, and a number that is not finite is blank."""

    def cell(x: Any) -> Any:
        return shield(x) if isinstance(x, str) else None if x is None or not math.isfinite(x) else x

    cells = [list(map(cell, row)) for row in rows]
    with csv_writer(path, (str(x) for row in cells for x in row)) as writer:
        writer.writerows(cells)


def _file_names(tags: Iterable[str]) -> dict[str, str]:
    """A task's name can be any text, so two tags may need telling apart."""
    names, used = {}, Counter[str]()
    for tag in tags:
        stem = re.sub(r"\W+", "_", tag, flags=re.ASCII)[:100]
        used[stem.lower()] += 1
        names[tag] = stem if used[stem.lower()] == 1 else f"{stem}-{used[stem.lower()]}"
    return names
