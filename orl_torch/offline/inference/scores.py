"""Episodes' scores, and the interval that their spread gives."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from torch import Tensor

from orl_torch.offline.core.episodes import FOLDS
from orl_torch.offline.core.results import Widening
from orl_torch.offline.inference.likelihood import upper_margin
from orl_torch.offline.inference.variance import cluster_variance, t_quantile

JACKKNIFE = (FOLDS - 1) ** 2 / (2 * FOLDS)
"""From the mean squared difference of two fits that each lack a fold, to the variance of a fit."""
NOISY_CHOICE = 1 + 2 / math.pi
"""The factor on the variance for a policy that takes the sign of a normal noise: 1 + (E |Z|)^2."""


class Interval(NamedTuple):
    """The ends are the value, less and plus a t quantile of standard errors and the `widenings`."""

    lower: float
    upper: float
    standard_error: float
    widenings: dict[str, Widening]


class Scored(NamedTuple):
    """An estimate before it becomes an interval.

    Attributes:
        scores: each episode's [E]; their mean is the estimate.
        group: each episode's group [E]. Only groups are independent.
        estimator: the name of the one that gave the scores.
        effective_size: the number of the policy's own episodes that the weights are worth.
        floor: on the standard error, for outcomes too rare to have shown.
        bias_bounds: by cause, how much lower and higher the truth may be, beyond sampling error.
        memory: the steps of the past that the weights make up for, if not all.
        unseen: how far below and above the estimate the score of one more episode could well be.
        rescore: gives scores with the same choice of weights from other nuisances.
        instability: how the scores [E] change under another fold's fits, once that is measured.
        variance_factor: takes the place of that measurement, if given.
    """

    scores: Tensor
    group: Tensor
    estimator: str
    effective_size: float
    floor: float = 0.0
    bias_bounds: Mapping[str, Widening] = MappingProxyType({})
    memory: int | None = None
    unseen: Widening | None = None
    rescore: Callable[[Any], "Scored"] | None = None
    instability: Tensor | None = None
    variance_factor: float | None = None

    @property
    def value(self) -> float:
        return float(self.scores.mean())

    @property
    def variance(self) -> float:
        """Of the value, from the spread of the groups' scores."""
        return cluster_variance(self.scores, self.group)

    def standard_error(self) -> float:
        """The root of that, but at least the `floor`."""
        return max(math.sqrt(self.variance), self.floor)

    def interval(self, level: float) -> Interval:
        """The ends that each hold with probability `level`."""
        quantile = t_quantile(self.scores, self.group, level)
        variance = self.variance
        factor = self.cross_fitting_factor()
        plain = quantile * math.sqrt(variance)
        normal = plain * math.sqrt(factor)
        rare = (max(0.0, x - normal) for x in self._rare_margins(quantile, factor))
        widenings = {
            "cross_fitting": Widening(normal - plain, normal - plain),
            "rare_outcomes": Widening(*rare),
            **self.bias_bounds,
        }
        plain += 1e-12 * float(self.scores.abs().max())  # rounding
        return Interval(
            self.value - plain - sum(x.below for x in widenings.values()),
            self.value + plain + sum(x.above for x in widenings.values()),
            math.sqrt(variance),
            {cause: x for cause, x in widenings.items() if any(x)},
        )

    def widened(self, cause: str, below: float, above: float) -> "Scored":
        """With a further bound on the bias."""
        before = self.bias_bounds.get(cause, Widening())
        after = Widening(before.below + below, before.above + above)
        return self._replace(bias_bounds={**self.bias_bounds, cause: after})

    def reaching(self, cause: str, shift: float) -> "Scored":
        """With a bound on one side, for a truth that may be higher by up to `shift`, or lower."""
        return self.widened(cause, max(0.0, -shift), max(0.0, shift))

    def minus(self, other: "Scored") -> "Scored":
        """The difference on the same episodes, in which their shared noise cancels."""
        difference = self._replace(
            scores=self.scores - other.scores,
            floor=math.hypot(self.floor, other.floor),
            rescore=None,
            variance_factor=self.variance_factor or other.variance_factor,
        )
        if other.unseen is not None:
            own = self.unseen or Widening()
            unseen = Widening(
                max(own.below, other.unseen.above), max(own.above, other.unseen.below)
            )
            difference = difference._replace(unseen=unseen)
        if other.instability is not None:
            instability = 0 if self.instability is None else self.instability
            difference = difference._replace(instability=instability - other.instability)
        for cause, (below, above) in other.bias_bounds.items():
            difference = difference.widened(cause, above, below)
        return difference

    def cross_fitting_factor(self) -> float:
        """On the variance, since each fold's fits come from the other folds' episodes.

        The part of a score that is due to the noise of a fit is a degenerate U-statistic of pairs
        of episodes. Each pair occurs twice, so that part's variance counts twice (Bayle and others,
        2020). It is measured by the jackknife over folds, and vanishes as the fits settle. The
        jackknife overstates the noise of a choice, so it is held to that of a choice by noise.
        """
        if self.variance_factor is not None:
            return self.variance_factor
        if self.instability is None or not (variance := self.variance) > 0:
            return 1.0
        share = JACKKNIFE * cluster_variance(self.instability, self.group) / variance
        return min(1 + share, NOISY_CHOICE)

    def _rare_margins(self, quantile: float, factor: float) -> tuple[float, float]:
        """Below and above, where a few episodes could change the estimate by much."""
        least = quantile * self.floor
        if self.unseen is None:
            return least, least
        sums = self.group.bincount(self.scores - self.value)
        scale = len(sums) / len(self.scores)
        radius = factor * quantile**2 / 2
        return (
            max(least, scale * upper_margin(-sums, self.unseen.below, radius)),
            max(least, scale * upper_margin(sums, self.unseen.above, radius)),
        )
