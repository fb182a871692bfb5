"""Episodes' scores, and the interval that their spread gives."""

import math
from typing import NamedTuple

from torch import Tensor

RARE_OUTCOME = 1.5
"""After n rows an outcome of chance 3/n may not have shown yet: two standard errors of 1.5/n."""


class Scored(NamedTuple):
    """An estimate before it becomes an interval.

    Attributes:
        scores: each episode's [E]; their mean is the estimate.
        group: each episode's group [E]. Only groups are independent.
        estimator: the name of the one that gave the scores.
        effective_size: the number of the policy's own episodes that the weights are worth.
        floor: on the standard error, for outcomes too rare to have shown.
        below, above: how much lower and higher the truth may be, beyond sampling error.
        memory: the steps of the past that the weights make up for, if not all.
    """

    scores: Tensor
    group: Tensor
    estimator: str
    effective_size: float
    floor: float = 0.0
    below: float = 0.0
    above: float = 0.0
    memory: int | None = None

    @property
    def value(self) -> float:
        return float(self.scores.mean())

    def standard_error(self, inflation: float = 1.0) -> float:
        """With the variance multiplied by `inflation`."""
        sums = self.group.bincount(self.scores - self.value) / len(self.scores)
        variance = float(sums.square().sum()) * len(sums) / max(1, len(sums) - 1)
        return max(math.sqrt(inflation * variance), self.floor)

    def interval(self, level: float, inflation: float = 1.0) -> tuple[float, float]:
        """The ends that each hold with probability `level`."""
        from scipy.special import stdtrit  # planning alone should not wait for SciPy

        margin = float(stdtrit(int(self.group.max()), level)) * self.standard_error(inflation)
        margin += 1e-12 * float(self.scores.abs().max())  # rounding
        return self.value - margin - self.below, self.value + margin + self.above

    def widened(self, below: float, above: float) -> "Scored":
        return self._replace(below=self.below + below, above=self.above + above)

    def minus(self, other: "Scored") -> "Scored":
        """The difference on the same episodes, in which their shared luck cancels."""
        floor = math.hypot(self.floor, other.floor)
        difference = self._replace(scores=self.scores - other.scores, floor=floor)
        return difference.widened(other.above, other.below)
