"""The report on a user's log: one HTML file that needs nothing else."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import jinja2
import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.experiment.reporting import pictures
from orl_torch.files import atomic
from orl_torch.offline import Compared, Estimate, Learned, Support
from orl_torch.offline.core.results import CHANCE_BANDS

CHANGES_SHOWN = 20
LOGGER = "Logging policy"
OVERLAP_BANDS = ("Never", *(f"{x:.0%} to {y:.0%}" for x, y in pairwise(CHANCE_BANDS)))
ESTIMATOR_NAMES = {
    "auto": "Default",
    "direct": "Direct, in sample",
    "is": "Importance sampling",
    "wis": "Weighted importance sampling",
    "dr": "Doubly robust",
    "marginal_dr": "Marginal doubly robust",
}


class Radius(NamedTuple):
    """A uniform radius over some `policies`, or the `reason` why there is none."""

    name: str
    policies: str
    value: float
    reason: str | None

    @property
    def tag(self) -> str:
        return f"uniform/{self.name}"


def radius_lines(radii: Sequence[Radius]) -> list[str]:
    """One line for all of them, if there are any. What declines one declines them all."""
    if not radii or radii[0].reason:
        return [f"There is {radius.reason}." for radius in radii[:1]]
    listed = "; ".join(f"{radius.value:.3g} for {radius.policies}" for radius in radii)
    return [
        "From any first state and action, or from the log's starts, the counts' values may be off "
        f"by up to {listed}. "
        "That is a bootstrap estimate at 95%, not a proof."
    ]


@dataclass(frozen=True)
class Finding:
    """What was learned, and what the given policy or policies are worth, for one task."""

    task: str | None
    learned: Learned | None
    target: Estimate | None
    compared: Compared | None = None
    radii: Sequence[Radius] = ()
    remarks: Sequence[str] = ()

    def estimates(self) -> dict[str, Estimate]:
        own = self.learned
        named = {LOGGER: own and own.baseline, "Learned policy": own and own.estimate}
        named |= {"Short rule": own and own.rule_estimate, "Given policy": self.target}
        return {name: x for name, x in named.items() if x}

    def constants(self) -> dict[str, Estimate]:
        assert self.learned is not None
        always = {f"Always {action}": x for action, x in self.learned.constants.items()}
        return {name: x for name, x in self.estimates().items() if x is not self.target} | always

    def metrics(self) -> dict[str, float]:
        values: dict[str, float] = {}
        several = self.compared.values.items() if self.compared else ()
        for group, found in (
            ("learned", self.learned and self.learned.estimate),
            ("rule", self.learned and self.learned.rule_estimate),
            ("target", self.target),
            *((f"target/{name}", x) for name, x in sorted(several) if name != LOGGER),
        ):
            if found:
                value = math.nan if found.kind == "none" else found.value  # in sample, if anything
                ends = {"value": value, "lower": found.lower, "upper": found.upper}
                values |= {f"{group}/{end}": number for end, number in ends.items()}
        if self.learned:
            values["learned/improvement_lower"] = self.learned.improvement.lower
        values |= {radius.tag: radius.value for radius in self.radii}
        return {tag if self.task is None else f"{self.task}/{tag}": x for tag, x in values.items()}

    def __str__(self) -> str:
        lines = [] if self.task is None else [f"Task {self.task}"]
        if self.learned:
            lines += str(self.learned).splitlines()
        if self.learned and self.learned.rule:
            lines += [
                f"Short rule: {self.learned.rule_estimate}.",
                indent(str(self.learned.rule), "  "),
            ]
        if self.target:
            lines += f"Given policy: {self.target}.", str(self.target.support), self.target.grounds
            lines += filter(None, [self.target.margins])
        if self.compared:
            lines += "Given policies, ranked:", indent(str(self.compared), "  ")
        return "\n".join([*lines, *self.remarks, *radius_lines(self.radii)])


def write_report(
    path: Path, name: str, log: Log, horizon: int, discount: float, findings: list[Finding]
) -> None:
    rows, measured = log.pair_counts(), log.observations is not None
    source = files(__package__).joinpath("report.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        name=name,
        horizon=horizon,
        discount=discount,
        sections=[(one, *_changes(one.learned, log, rows)) for one in findings],
        bars=_bars,
        radius_lines=radius_lines,
        estimator_names=ESTIMATOR_NAMES | ({"direct": "Fitted Q evaluation"} if measured else {}),
        measured=measured,
        bands=OVERLAP_BANDS,
        coverage=None
        if measured
        else _png(pictures.coverage(rows, log.state_labels, log.action_labels)),
        facts=log.reading | _facts(log, rows),
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")


def _bars(estimates: dict[str, Estimate]) -> list[tuple[str, Estimate, list[float]]]:
    """Each estimate with its lower end, value and upper end as percentages of a shared axis."""
    points = {name: (one.lower, one.value, one.upper) for name, one in estimates.items()}
    bounded = [points[name] for name, one in estimates.items() if one.bounded] or points.values()
    finite = [x for three in bounded for x in three if math.isfinite(x)]
    low, span = min(finite), (max(finite) - min(finite)) or 1
    return [
        (name, estimates[name], [min(max(5 + 90 * (x - low) / span, 0), 100) for x in three])
        for name, three in points.items()
    ]


def _changes(learned: Learned | None, log: Log, rows: Tensor) -> tuple[list[dict[str, Any]], int]:
    """The most visited states whose usual action changes, and how many change in all."""
    if learned is None or not isinstance(learned.estimate.support, Support):
        return [], 0
    visits, states = learned.estimate.support.visits.cpu(), torch.arange(len(rows))
    new, old, share = visits.argmax(-1), rows.argmax(-1), visits.sum(-1) / visits.sum()
    changed = (rows[states, new] < rows[states, old]) & (share > 0)
    listed = states[changed][share[changed].argsort(descending=True)[:CHANGES_SHOWN]]
    changes = [
        {
            "state": log.state_labels[s],
            "share": float(share[s]),
            "old": log.action_labels[int(old[s])],
            "old_rows": int(rows[s, old[s]]),
            "new": log.action_labels[int(new[s])],
            "new_rows": int(rows[s, new[s]]),
        }
        for s in listed.tolist()
    ]
    return changes, int(changed.sum())


def _facts(log: Log, rows: Tensor) -> dict[str, str]:
    ended = int(log.terminated.sum())
    states = f"{len(rows):,}, of which {int(rows.any(-1).sum()):,} show an action"
    return {
        "Decisions": f"{len(log):,}",
        "Episodes": f"{log.episodes:,}, the longest of {log.horizon:,} rows",
        "How they ended": f"{ended:,} for good, {log.episodes - ended:,} cut short",
        **({} if log.observations else {"States": states}),
        **({} if log.group is None else {"Groups": f"{int(log.group_index.max()) + 1:,}"}),
        "Actions": f"{rows.shape[1]:,}",
    }


def _png(figure: Any) -> str:
    image = io.BytesIO()
    with pictures.any_script():
        figure.savefig(image, format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()
