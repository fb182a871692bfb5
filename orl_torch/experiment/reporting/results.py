"""What a run records of itself and of its values, and the table for the terminal."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from orl_torch.data import origins
from orl_torch.files import atomic
from orl_torch.policies import runs, storage

FORMAT = 1
FILE_NAME = "results.json"
REPORT_FILE, CURVES_FILE, JOB_FILE = "report.html", "curves.json", "job.json"
POLICY_FILE, CONFIG_FILE, DESIGN_FILE = origins.POLICY_FILE, runs.CONFIG_FILE, origins.DESIGN_FILE
REWARDS_FILE = "learned_rewards.csv"
OTHER_FILES = POLICY_FILE, REPORT_FILE, CURVES_FILE, origins.HEADERS_FILE, storage.FILE_NAME

Curves = dict[int, dict[str, float]]
"""The values by tag, for each number of episodes."""


class Job(NamedTuple):
    """A run's `settings`, its choice in each config group, and why it failed, if it did."""

    settings: dict[str, Any]
    choices: dict[str, str]
    error: str | None = None

    def write(self, folder: Path) -> None:
        _write(folder / JOB_FILE, self._asdict())


def record_failure(folder: Path, job: Job, error: str) -> None:
    """Mark a job as failed, unless its folder holds a finished run or another one."""
    if (folder / FILE_NAME).exists():
        return
    path = folder / JOB_FILE
    if not path.exists() or (is_job(path) and read(path)["settings"] == job.settings):
        folder.mkdir(parents=True, exist_ok=True)
        job._replace(error=error).write(folder)


def is_job(path: Path) -> bool:
    """Whether the file is one that `Job.write` made."""
    try:
        return read(path).keys() >= set(Job._fields)
    except (OSError, ValueError):
        return False


def write_results(folder: Path, values: Mapping[str, float]) -> None:
    _write(folder / FILE_NAME, {"metrics": _finite(values)})


def write_curves(folder: Path, curves: Curves) -> None:
    _write(folder / CURVES_FILE, {"metrics": {size: _finite(x) for size, x in curves.items()}})


def read_curves(folder: Path) -> Curves:
    """Those that a run has recorded so far, with NaN for what was not finite."""
    stored = read(folder / CURVES_FILE)["metrics"] if (folder / CURVES_FILE).exists() else {}
    return {int(size): numbers(values) for size, values in stored.items()}


def numbers(stored: Mapping[str, float | None]) -> dict[str, float]:
    """Stored values, with NaN for null."""
    return {tag: math.nan if value is None else float(value) for tag, value in stored.items()}


def read(path: Path) -> dict[str, Any]:
    """The contents of one of a run's JSON files."""
    stored = json.loads(path.read_bytes())
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise ValueError(f"{path.name} is not of format {FORMAT}")
    return stored


def _finite(values: Mapping[str, float]) -> dict[str, float | None]:
    return {tag: value if math.isfinite(value) else None for tag, value in values.items()}


def _write(path: Path, contents: dict[str, Any]) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, **contents}, indent=2) + "\n")


def format_table(values: Mapping[str, float]) -> str:
    """One line a value, with each lower and upper pair on one line."""
    rows = {}
    for tag, value in values.items():
        stem = tag.removesuffix("lower").removesuffix("upper")
        if stem != tag and {f"{stem}lower", f"{stem}upper"} <= values.keys():
            low, high = values[f"{stem}lower"], values[f"{stem}upper"]
            rows[f"{stem}{{lower,upper}}"] = f"[{low:.4g}, {high:.4g}]"
        else:
            rows[tag] = f"{value:.4g}"
    width = max(map(len, rows))
    return "\n".join(f"  {name:<{width}}  {text}" for name, text in rows.items())
