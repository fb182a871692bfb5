"""An experiment's figure: log-log curves, bands over repeats, and the theorem's slopes."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from orl_torch.experiment.reproduce.slopes import Curve
from orl_torch.experiment.reproduce.spec import Panel, Spec


def draw(spec: Spec, curves: dict[str, dict[str, Curve]]) -> Figure:
    """`curves` holds the series of each varied setting."""
    figure = Figure(figsize=(2.5 + 4.5 * len(curves), 5), layout="constrained")
    figure.suptitle(spec.title)
    for axes, setting in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True
    ):
        _panel(axes, spec, spec.vary[setting], curves[setting])
    return figure


def _panel(axes: Axes, spec: Spec, panel: Panel, curves: dict[str, Curve]) -> None:
    guides = set()
    for name, curve in curves.items():
        slope = curve.slope().get("slope") if panel.fit else None
        label = name.replace("_", " ") + ("" if slope is None else f", slope {slope:+.2f}")
        style = ":" if name.endswith("ceiling") else "-"
        (line,) = axes.plot(curve.x, curve.centre, style, marker="o", markersize=4, label=label)
        low, high = curve.band()
        axes.fill_between(curve.x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        if (rate := panel.theory.get(name)) is not None:
            first = (curve.centre > 0).argmax()
            guide = curve.centre[first] * (curve.x / curve.x[first]) ** rate
            named = f"_{rate}" if rate in guides else f"theory, slope {rate:+g}"
            axes.plot(curve.x, guide, "--", color="0.35", linewidth=1, label=named)
            guides.add(rate)
        if name in spec.printed:
            axes.plot(
                curve.x[-1],
                spec.printed[name],
                "*",
                color=line.get_color(),
                markersize=11,
                label="as printed",
            )
    for name, place in panel.marks.items():
        axes.axvline(place, color="0.35", linewidth=1, label=name)
    axes.set_yscale("log", nonpositive="mask")
    axes.set(xscale="log", xlabel=panel.label, ylabel=spec.quantity)
    axes.set_xticks(curve.x, [f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in curve.x])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.2)
    axes.legend(
        fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False
    )
