"""What `learn` and `estimate` return, and how it reads in plain words."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from orl_torch.offline.problem import MIN_EPISODES

ASSUMPTION = "Assumed: the state is Markov and holds everything that drove the logged decisions."
THIN_ROWS = 5


class Support(NamedTuple):
    """How well the log covers a policy's path.

    Attributes:
        unseen: the share of its decisions on pairs that the log does not show.
        thin: the share on pairs with fewer than five rows, those included.
        wanted: (state, action, rows) where one more row would sharpen the value most.
        visits: how often an episode takes each pair [S, A], discounted.
        misfit: by how much the model misses the log's own mean return, if beyond luck.
    """

    unseen: float
    thin: float
    wanted: list[tuple[str, str, int]]
    visits: Tensor
    misfit: float

    def __str__(self) -> str:
        pairs = "; ".join(
            f"action {action} in state {state} (rows: {rows:,})"
            for state, action, rows in self.wanted[:3]
        )
        doubt = (
            f" The model misses the log's own mean return by {self.misfit:.3g}, so outcomes depend "
            "on more than the state: add the time, or whatever else matters, to it."
        )
        return (
            f"Of its path, {self.unseen:.1%} has no support in the log and {self.thin:.1%} has "
            f"under {THIN_ROWS} rows. More data would help most for: {pairs}."
        ) + doubt * bool(self.misfit)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, whose `kind` is "asymptotic", "finite_sample" or "none"."""

    value: float
    lower: float
    upper: float
    kind: str
    support: Support | None = field(default=None, repr=False, compare=False)

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.upper - self.lower)

    def __str__(self) -> str:
        if self.kind == "none":
            return f"{self.value:.4g} in sample, with too few episodes for an interval"
        if not self.bounded:
            return (
                f"{self.value:.4g}, with no bounds: the policy takes an action that the log never "
                "shows, which could pay anything unless reward_range says otherwise"
            )
        name = self.kind.replace("_", "-")
        return f"{self.value:.4g} ({name} 95% interval {self.lower:.4g} to {self.upper:.4g})"


@dataclass(frozen=True)
class Learned:
    """A policy [H, S, A], its value, the logging policy's value, and the gain over it.

    Each end of `improvement` is a one-sided 95% bound.
    """

    policy: Tensor = field(repr=False)
    estimate: Estimate
    baseline: Estimate
    improvement: Estimate

    @property
    def better(self) -> bool:
        return self.improvement.lower > 0

    @property
    def verdict(self) -> str:
        gain = self.improvement
        if gain.kind == "none":
            return f"Too few episodes to say anything: at least {MIN_EPISODES} are needed."
        if self.better:
            return (
                f"Better than the logging policy, by at least {gain.lower:.3g} with 95% confidence."
            )
        if max(-gain.lower, gain.value) <= 1e-9 * abs(self.estimate.value):
            return "Not shown to be better than the logging policy: the two are worth the same."
        return (
            "Not shown to be better than the logging policy: the gain is estimated at "
            f"{gain.value:.3g}, but could be as low as {gain.lower:.3g}."
        )

    def __str__(self) -> str:
        values = f"Learned policy: {self.estimate}.", f"Logging policy: {self.baseline}."
        return "\n".join([self.verdict, *values, str(self.estimate.support), ASSUMPTION])
