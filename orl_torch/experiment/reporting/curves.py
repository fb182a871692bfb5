"""A tag against the episodes, with a line for each setting and a band over the seeds."""

import textwrap
from itertools import cycle, islice, product

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orl_torch.experiment.reporting.pictures import plain_numbers
from orl_torch.experiment.reporting.series import Line, band

MOST_LINES = 30
_STYLES = list(product(["-", "--", ":"], [f"C{i}" for i in range(10)]))


def draw(tag: str, lines: dict[str, Line]) -> Figure:
    """The first `MOST_LINES` of `lines`, which are named by their settings."""
    shown = dict(islice(lines.items(), MOST_LINES))
    names = [textwrap.fill(name, 70) for name in shown]
    legend = 0.19 * sum(name.count("\n") + 1 for name in names) + 0.2 if any(names) else 0
    figure = Figure(figsize=(6.4, height := 4.2 + legend))
    axes = figure.add_axes((0.14, (0.6 + legend) / height, 0.82, 3.2 / height))
    handles: list[Line2D] = []
    for line, (style, colour) in zip(shown.values(), cycle(_STYLES)):
        sizes = sorted(line)
        mean, low, high = np.array([band(line[size]) for size in sizes]).T
        handles += axes.plot(sizes, mean, style, color=colour, marker="o", markersize=3)
        if len(sizes) > 1:
            axes.fill_between(sizes, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            axes.vlines(sizes, low, high, color=colour, alpha=0.3, linewidth=6)
    seeds = [len(by_seed) for line in shown.values() for by_seed in line.values()]
    count = f"{min(seeds)} to {max(seeds)}" if min(seeds) < max(seeds) else max(seeds)
    title = f"Mean of {count} seeds, with its 95% bootstrap band" if max(seeds) > 1 else "One log"
    left_out = f"; {len(shown)} of {len(lines)} settings" if len(shown) < len(lines) else ""
    axes.set_title(title + left_out, fontsize="medium")
    axes.set_ylabel(tag, parse_math=False)
    sizes = sorted({size for line in shown.values() for size in line})
    axes.set(xlabel="episodes", xscale="log", xlim=(sizes[0] / 1.2, sizes[-1] * 1.2))
    if len(sizes) <= 9:
        axes.set_xticks(sizes)
    plain_numbers(axes.xaxis)
    if legend:
        key = figure.legend(handles, names, loc="lower left", frameon=False, fontsize="small")
        for text in key.get_texts():
            text.set_parse_math(False)
    return figure
