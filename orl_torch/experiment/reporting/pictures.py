"""Pictures of a fitted model. They draw numbers and compute none."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from torch import Tensor

from orl_torch.data import Labels

MAX_COLUMNS = 1000
MAX_POINTS = 20_000


@contextmanager
def any_script() -> Iterator[None]:
    """Renders without a warning for each letter of a label that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def coverage(visits: Tensor, states: Labels, actions: Labels) -> Figure:
    """A map of `visits` [S, A]."""
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    norm = LogNorm(1, max(10, int(visits.max())))
    seen = visits.double().masked_fill(visits == 0, math.nan)
    axes = figure.subplots()
    _pair_map(axes, seen, states, actions, norm, "visits")
    axes.set_title(
        f"Coverage: {int((visits > 0).sum()):,} of {visits.numel():,} pairs seen (grey: never)"
    )
    return figure


def model_error(errors: Tensor, visits: Tensor, states: Labels, actions: Labels) -> Figure:
    """A map of `errors` [S, A], which are NaN where unused, and their fall with `visits`."""
    figure = Figure(figsize=(8, 6), layout="constrained")
    above, below = figure.subplots(2)
    _pair_map(above, errors, states, actions, Normalize(0), "total variation")
    above.set_title("Distance of each fitted row from the true one")
    stride = math.ceil(errors.numel() / MAX_POINTS)
    x, y = (values.flatten()[::stride].cpu().numpy() for values in (visits, errors))
    below.scatter(x, y, s=10, alpha=0.5, linewidths=0)
    if x.min() == 0:
        below.set_xscale("symlog", linthresh=1)
    elif x.max() > 10 * x.min():
        below.set_xscale("log")
    _plain_numbers(below.xaxis)
    below.set(xlabel="visits of the pair", ylabel="total variation", ylim=(0, None))
    return figure


def _pair_map(
    axes: Axes, values: Tensor, states: Labels, actions: Labels, norm: Normalize, unit: str
) -> None:
    stride = math.ceil(len(states) / MAX_COLUMNS)
    table = values[::stride].T.cpu().numpy()
    image = axes.imshow(table, norm=norm, aspect="auto", interpolation="nearest", origin="lower")
    axes.set_facecolor("0.85")
    axes.set(xlabel="state" if stride == 1 else f"state (one in {stride:,})", ylabel="action")
    _name_ticks(axes.xaxis, states[::stride], most=10)
    _name_ticks(axes.yaxis, actions, most=12)
    _plain_numbers(axes.figure.colorbar(image, label=unit).ax.yaxis)


def _plain_numbers(axis: Axis) -> None:
    """100 for 10^2, which is easier to read and much faster to typeset."""
    axis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    axis.set_minor_formatter(NullFormatter())


def _name_ticks(axis: Axis, labels: Labels, most: int) -> None:
    ticks = np.arange(0, len(labels), math.ceil(len(labels) / most))
    names = [str(labels[tick])[:16] for tick in ticks]
    slanted = axis is axis.axes.xaxis and max(map(len, names)) > 6
    axis.set_ticks(ticks, names, parse_math=False, rotation=30 * slanted)
