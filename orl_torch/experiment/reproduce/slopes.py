"""From raw points to curves, slopes and their bootstrap intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
RESAMPLES = 2000


@dataclass
class Curve:
    """A series' `values` [points, repeats] at `x` [points], averaged as a mean or as an RMS."""

    x: Array
    values: Array
    rms: bool

    def __post_init__(self) -> None:
        power, repeats = 2 if self.rms else 1, self.values.shape[1]
        picks = np.random.default_rng(0).integers(repeats, size=(RESAMPLES, repeats))
        powers = self.values**power
        self.centre: Array = powers.mean(1) ** (1 / power)
        self.resampled: Array = powers[:, picks].mean(-1) ** (1 / power)

    def band(self) -> Array:
        """The 95% bootstrap interval [2, points] of the average."""
        return np.quantile(self.resampled, [0.025, 0.975], axis=1)

    def figures(self) -> dict[str, Any]:
        return {"x": self.x.tolist(), "rms" if self.rms else "mean": self.centre.tolist()}

    def slope(self) -> dict[str, Any]:
        """The log-log slope and its 95% interval; the plain figures if a zero rules it out."""
        usable = (self.resampled > 0).all(0)
        if len(self.x) < 2 or not (self.centre > 0).all() or not usable.any():
            return self.figures()
        slopes = np.polyfit(np.log(self.x), np.log(self.resampled[:, usable]), 1)[0]
        low, high = np.quantile(slopes, [0.025, 0.975]).tolist()
        slope = float(np.polyfit(np.log(self.x), np.log(self.centre), 1)[0])
        return {"slope": slope, "low": min(low, slope), "high": max(high, slope)}
