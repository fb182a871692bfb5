"""An experiment's figure: log-log curves, bands over repeats, and the theorems' rates."""

from itertools import count

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from orl_torch.experiment.reproduce.slopes import Curve
from orl_torch.experiment.reproduce.spec import Panel, Spec


def draw(spec: Spec, curves: dict[str, dict[str, Curve]]) -> Figure:
    """`curves` holds the series of each varied setting."""
    figure = Figure(figsize=(2.5 + 4.5 * len(curves), 6), layout="constrained")
    figure.suptitle(spec.title)
    for axes, setting in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True
    ):
        _panel(axes, spec, spec.vary[setting], curves[setting])
    return figure


def _panel(axes: Axes, spec: Spec, panel: Panel, curves: dict[str, Curve]) -> None:
    colors = (f"C{number}" for number in count())
    color = "0.35"
    for name, curve in curves.items():
        ceiling = "ceiling" in name  # it follows its bracket's lower end, and shares the colour
        color = color if ceiling else next(colors)
        _measured(axes, curve, _label(name, curve, panel.fit), ":" if ceiling else "o-", color)
        if curve.rate:
            _guide(axes, curve, color)
        if name in spec.printed:
            axes.plot(
                curve.x[-1],
                spec.printed[name],
                "*",
                color=color,
                markersize=11,
                label="as printed",
            )
    if any(curve.rate for curve in curves.values()):
        axes.plot([], "--", color="0.35", linewidth=1, label="theory, scaled to touch from above")
    for name, place in panel.marks.items():
        axes.axvline(place, color="0.35", linewidth=1, label=name)
    axes.set_yscale("log", nonpositive="mask")
    axes.set(xscale="log", xlabel=panel.label, ylabel=spec.quantity)
    axes.set_xticks(curve.x, [f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in curve.x])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.2)
    axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)


def _measured(axes: Axes, curve: Curve, label: str, style: str, color: str) -> None:
    axes.plot(curve.x, curve.centre, style, color=color, markersize=4, label=label)
    low, high = curve.band()
    axes.fill_between(curve.x, low, high, color=color, alpha=0.2, linewidth=0)


def _guide(axes: Axes, curve: Curve, color: str) -> None:
    """A theorem's constant is unknown, so take the least with which it bounds the curve."""
    rate = np.array(curve.rate)
    axes.plot(curve.x, rate * (curve.centre / rate).max(), "--", color=color, linewidth=1)


def _label(name: str, curve: Curve, fit: bool) -> str:
    found = curve.slope() | curve.theory() if fit else {}
    slopes = {
        key: f"{found[key]:+.2f}" for key in ("slope", "theory", "first_term") if key in found
    }
    if slopes.get("first_term") == slopes.get("theory"):
        slopes.pop("first_term", None)
    return ", ".join([name, *map(" ".join, slopes.items())]).replace("_", " ")
