"""Pictures of a fitted model. They draw numbers and compute none."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import StrMethodFormatter
from torch import Tensor

from orl_torch.data import Labels

MAX_COLUMNS = 1000
MAX_POINTS = 20_000
WIDTH, MAP_HEIGHT = 8.0, 3.5


@contextmanager
def any_script() -> Iterator[None]:
    """Renders without a warning for each letter of a label that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s)Glyph .* missing")
        yield


def coverage(visits: Tensor, states: Labels, actions: Labels) -> Figure:
    """A map of `visits` [S, A]."""
    figure = Figure(figsize=(WIDTH, MAP_HEIGHT))
    norm = LogNorm(1, max(10, int(visits.max())))
    seen = visits.double().masked_fill(visits == 0, math.nan)
    axes = _pair_map(figure, seen, states, actions, norm, "visits")
    axes.set_title(
        f"Coverage: {int((visits > 0).sum()):,} of {visits.numel():,} pairs seen (grey: never)"
    )
    return figure


def model_error(errors: Tensor, visits: Tensor, states: Labels, actions: Labels) -> Figure:
    """A map of `errors` [S, A], which are NaN where unused, and their fall with `visits`."""
    figure = Figure(figsize=(WIDTH, 6.5))
    below = _axes(figure, 0.8, 0.55, WIDTH - 0.3, 2.9)
    above = _pair_map(figure, errors, states, actions, Normalize(0), "total variation")
    above.set_title("Distance of each fitted row from the true one")
    stride = math.ceil(errors.numel() / MAX_POINTS)
    x, y = (values.flatten()[::stride].cpu().numpy() for values in (visits, errors))
    below.scatter(x, y, s=10, alpha=0.5, linewidths=0)
    if x.min() == 0:
        below.set_xscale("symlog", linthresh=1)
    elif x.max() > 10 * x.min():
        below.set_xscale("log")
    plain_numbers(below.xaxis)
    below.set(xlabel="visits of the pair", ylabel="total variation", ylim=(0, None))
    return figure


def _pair_map(
    figure: Figure, values: Tensor, states: Labels, actions: Labels, norm: Normalize, unit: str
) -> Axes:
    """Fills the top of `figure`, with margins that fit the labels."""
    stride, top = math.ceil(len(states) / MAX_COLUMNS), figure.get_figheight() - 0.35
    (columns, across), (rows, down) = _ticks(states[::stride], most=10), _ticks(actions, most=12)
    slanted = max(map(len, across)) > 6
    bottom = figure.get_figheight() - MAP_HEIGHT + 0.55 + slanted * _inches(across) / 2
    axes = _axes(figure, 0.5 + _inches(down), bottom, WIDTH - 1.4, top)
    table = values[::stride].T.cpu().numpy()
    image = axes.imshow(table, norm=norm, aspect="auto", interpolation="nearest", origin="lower")
    axes.set_facecolor("0.85")
    axes.set(xlabel="state" if stride == 1 else f"state (one in {stride:,})", ylabel="action")
    axes.set_xticks(columns, across, parse_math=False, rotation=30 * slanted)
    axes.set_yticks(rows, down, parse_math=False)
    key = _axes(figure, WIDTH - 1.25, bottom, WIDTH - 1.1, top)
    plain_numbers(figure.colorbar(image, key, label=unit).ax.yaxis)
    return axes


def _axes(figure: Figure, left: float, bottom: float, right: float, top: float) -> Axes:
    """Placed in inches: a map stays still from one size to the next, and draws twice as fast."""
    width, height = figure.get_size_inches()
    return figure.add_axes(
        (left / width, bottom / height, (right - left) / width, (top - bottom) / height)
    )


def _inches(names: list[str]) -> float:
    """The width of the longest."""
    font = FontProperties(size=rcParams["ytick.labelsize"])
    with any_script():
        return (
            max(text_to_path.get_text_width_height_descent(x, font, False)[0] for x in names) / 72
        )


def plain_numbers(axis: Axis) -> None:
    """100 for 10^2, which is easier to read and much faster to typeset."""
    axis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    axis.minorticks_off()


def _ticks(labels: Labels, most: int) -> tuple[range, list[str]]:
    ticks = range(0, len(labels), math.ceil(len(labels) / most))
    return ticks, [str(labels[tick])[:16] for tick in ticks]
