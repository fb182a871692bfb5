"""From raw points to curves, slopes and their bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orl_torch.experiment.reproduce.series import Series

Array = NDArray[np.float64]
RESAMPLES = 2000


@dataclass
class Curve:
    """A series' `values` [points, repeats] at `x` [points], averaged as a mean or as an RMS.

    The other fields are those of `Series`, with one entry a point.
    """

    x: Array
    values: Array
    rms: bool
    visits: Sequence[float] = ()
    rate: Sequence[float] = ()
    first_term: Sequence[float] = ()

    @classmethod
    def through(cls, x: Array, points: Sequence[Series], rms: bool) -> Self:
        values, visits, *terms = zip(*points, strict=True)
        return cls(x, np.array(values), rms, visits, *(() if None in t else t for t in terms))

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
        low, high = np.quantile(self._fit(self.resampled[:, usable]), [0.025, 0.975]).tolist()
        slope = float(self._fit(self.centre))
        return {"slope": slope, "low": min(low, slope), "high": max(high, slope)}

    def theory(self) -> dict[str, float]:
        """The slopes of the theorem and of its first term, fitted as the measured one is."""
        if len(self.x) < 2 or not self.rate:
            return {}
        terms = {"theory": self.rate, "first_term": self.first_term}
        # Adding zero turns a rounded -0.0 into 0.0.
        return {name: round(float(self._fit(term)), 9) + 0.0 for name, term in terms.items()}

    def _fit(self, y: ArrayLike) -> Any:
        return np.polyfit(np.log(self.x), np.log(y), 1)[0]
