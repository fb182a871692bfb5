"""Running one experiment into a folder, without measuring any point twice."""

import csv
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from orl_torch.checks import InputError, check_count, not_ours
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.reproduce.figure import draw
from orl_torch.experiment.reproduce.series import Point, Series
from orl_torch.experiment.reproduce.slopes import Curve
from orl_torch.experiment.reproduce.spec import Spec
from orl_torch.files import atomic

VERSION = 2
"""Part of a remembered point's key. Raise it when the same settings come to give other results."""

Measure = Callable[[dict[str, Any]], Point]
Curves = dict[str, dict[str, Curve]]


def reproduce(name: str, spec: Spec, measure: Measure, out: Path) -> dict[str, Any]:
    """Write NAME.csv, .png and .pdf and the events in NAME/, and give its entry in summary.json."""
    check_count("repeats", spec.repeats)
    _check_own_files(out, name)
    (out / name / "points").mkdir(parents=True, exist_ok=True)
    with tqdm(desc=name, total=sum(len(p.points) for p in spec.vary.values()), disable=None) as bar:

        def point(setting: str, value: float) -> Point:
            # Each point has draws of its own, so that its errors are independent of the others'.
            seed = int(
                np.random.SeedSequence([spec.seed, *str(value).encode()]).generate_state(1)[0]
            )
            settings = spec.measure | {setting: value, "repeats": spec.repeats, "seed": seed}
            series = _remembered(out / name / "points", settings, measure)
            bar.update()
            return series

        curves = {setting: _curves(spec, setting, point) for setting in spec.vary}
    _write_points(out / f"{name}.csv", spec, curves)
    _write_figure(out, name, spec, curves)
    entry = _summarise(spec, curves)
    path = out / "summary.json"
    summary = json.loads(path.read_text()) if path.exists() else {}
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(summary | {name: entry}, indent=2) + "\n")
    return entry


def _check_own_files(out: Path, name: str) -> None:
    """Refuse to replace files that no earlier run wrote. Such a run has left its points."""
    if not any((out / name / "points").glob("*.json")):
        events = (out / name).glob("events.out.tfevents.*")
        for path in (*(out / f"{name}.{kind}" for kind in ("csv", "png", "pdf")), *events):
            if path.exists():
                raise not_ours(path)
    if (out / "summary.json").exists() and not any(out.glob("*/points/*.json")):
        raise not_ours(out / "summary.json")


def _remembered(folder: Path, settings: dict[str, Any], measure: Measure) -> Point:
    key = json.dumps([VERSION, settings], sort_keys=True)
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    if not path.exists():
        with torch.no_grad(), atomic(path) as scratch:
            scratch.write_text(json.dumps({"settings": settings, "series": measure(settings)}))
    stored = json.loads(path.read_text())["series"]
    return {name: Series(*fields) for name, fields in stored.items()}


def _curves(spec: Spec, setting: str, point: Callable[[str, float], Point]) -> dict[str, Curve]:
    panel = spec.vary[setting]
    if not panel.points or not all(
        isinstance(x, int | float) and x > panel.log_of for x in panel.points
    ):
        raise InputError(f"vary.{setting}.points must be numbers above {panel.log_of:d}")
    points = [point(setting, value) for value in panel.points]
    x = np.log(panel.points) if panel.log_of else np.array(panel.points, dtype=float)
    return {
        name: Curve.through(x, [p[name] for p in points], name in spec.rms) for name in points[0]
    }


def _summarise(spec: Spec, curves: Curves) -> dict[str, Any]:
    entry = {}
    for setting, panel in spec.vary.items():
        for name, curve in curves[setting].items():
            if name in spec.printed:
                found = {"ours": curve.centre[-1], "printed": spec.printed[name]}
            else:
                found = curve.slope() | curve.theory() if panel.fit else curve.figures()
            entry[name + panel.suffix] = found | {"visits": list(curve.visits)}
    return entry


def _write_points(path: Path, spec: Spec, curves: Curves) -> None:
    with atomic(path) as scratch, scratch.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["series", "setting", "x", "repeat", "value", "visits", "rate"])
        for setting, panel in spec.vary.items():
            for name, curve in curves[setting].items():
                for (i, repeat), value in np.ndenumerate(curve.values):
                    row = [name + panel.suffix, setting, panel.points[i], repeat, value]
                    writer.writerow([*row, curve.visits[i], curve.rate[i] if curve.rate else ""])


def _write_figure(out: Path, name: str, spec: Spec, curves: Curves) -> None:
    figure = draw(spec, curves)
    for kind in ("png", "pdf"):
        with atomic(out / f"{name}.{kind}") as scratch:
            figure.savefig(scratch, format=kind, dpi=110)
    for stale in (out / name).glob("events.out.tfevents.*"):
        stale.unlink()
    with Board(out / name) as board:
        board.picture(name, figure, 0)
        for setting, panel in spec.vary.items():
            whole = all(isinstance(x, int) for x in panel.points)  # steps cannot be fractions
            for i, x in enumerate(panel.points):
                values = {
                    f"{name}/{k}{panel.suffix}": c.centre[i] for k, c in curves[setting].items()
                }
                board.trace(values, x if whole else i)
