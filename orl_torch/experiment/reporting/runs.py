"""Reading a folder of runs, and finding the settings in which they differ."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from orl_torch.checks import InputError
from orl_torch.experiment.choices import GROUPS, likeliest
from orl_torch.experiment.reporting import results
from orl_torch.models import checkpoint

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where it is built


@dataclass
class Record:
    """One run. `settings` are flat and hold text, and a group's own name holds its choice."""

    name: str
    status: str = "unfinished"
    error: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    curves: results.Curves = field(default_factory=dict)


def read_runs(folder: Path) -> list[Record]:
    """The runs at any depth of `folder`, in the order of their names, numbers by value."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    marks = (results.JOB_FILE, results.FILE_NAME, checkpoint.FILE_NAME)
    found = {path.parent for path in folder.rglob("*.*") if path.name in marks}
    if not found:
        raise InputError(f"{folder} holds no runs")
    ordered = sorted(
        found, key=lambda path: [part.zfill(12 * part.isdigit()) for part in path.parts]
    )
    return [_read(path, path.relative_to(folder).as_posix()) for path in ordered]


def varied(runs: list[Record]) -> list[str]:
    """The settings that differ among the runs that have them; a group's keys, within a choice."""
    seen: dict[tuple[str, str | None], set[str]] = {}
    known = [run.settings for run in runs if run.settings]
    keys = list(dict.fromkeys(key for settings in known for key in settings))
    held = [{key.partition(".")[0] for key in settings} for settings in known]
    for key in keys:
        group = key.partition(".")[0]
        for settings in (x for x, own in zip(known, held, strict=True) if group in own):
            choice = settings.get(group) if group != key and group in GROUPS else None
            seen.setdefault((key, choice), set()).add(settings.get(key, ""))
    differing = {key for (key, _), values in seen.items() if len(values) > 1}
    return [key for key in keys if key in differing]


def _read(folder: Path, name: str) -> Record:
    """A run that cannot be read is marked, and the rest are still summed up."""
    run = Record(name)
    try:
        run.settings, run.error = _settings(folder)
        if (folder / results.FILE_NAME).exists():
            run.values = results.numbers(results.read(folder / results.FILE_NAME)["metrics"])
            run.status, run.error, run.curves = "finished", "", results.read_curves(folder)
            if not run.curves and run.settings.get("log") == "":  # it kept only its last point
                run.curves = {int(run.settings["episodes"]): run.values}
        elif run.error:
            run.status = "failed"
    except (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
        return Record(name, "unreadable", " ".join(str(error).split()), run.settings)
    return run


def _settings(folder: Path) -> tuple[dict[str, str], str]:
    """And the error of a failed job. Without a record of its choices, they are inferred."""
    job = results.Job({}, {})
    if (folder / results.JOB_FILE).exists():
        stored = results.read(folder / results.JOB_FILE)
        job = results.Job(*(stored[name] for name in results.Job._fields))
    elif (folder / results.CONFIG_FILE).exists():
        config = yaml.load((folder / results.CONFIG_FILE).read_bytes(), _LOADER)
        nodes = {group: config[group] for group in GROUPS if isinstance(config.get(group), dict)}
        job = results.Job(config, {group: likeliest(group, x) for group, x in nodes.items()})
    flat: dict[str, str] = {}
    for key, value in _flatten(job.settings).items():
        group = key.removesuffix("._target_")
        flat |= {group: job.choices.get(group, value)} if group in GROUPS else {key: value}
    return flat, job.error or ""


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            value = int(value) if isinstance(value, float) and value.is_integer() else value
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[f"{prefix}{key}"] = "" if value in (None, {}) else text
    return flat
