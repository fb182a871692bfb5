"""What `learn` and `estimate` return, and how it reads in plain words."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from orl_torch.offline.episodes import MIN_EPISODES

THIN_ROWS = 5


class Support(NamedTuple):
    """How well the log covers a policy's path.

    Attributes:
        unseen: the share of its decisions on pairs that the log lacks, or in one episode's states.
        thin: the share on pairs with fewer than five rows, those included.
        wanted: (state, action, rows) where one more row would sharpen the value most.
        visits: how often an episode takes each pair [S, A], discounted.
    """

    unseen: float
    thin: float
    wanted: list[tuple[str, str, int]]
    visits: Tensor

    def __str__(self) -> str:
        pairs = "; ".join(
            f"action {action} in state {state} (rows: {rows:,})"
            for state, action, rows in self.wanted[:3]
        )
        return (
            f"Of its path, {self.unseen:.1%} has no support in the log and {self.thin:.1%} has "
            f"under {THIN_ROWS} rows. More data would help most for: {pairs}."
        )


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval.

    Attributes:
        kind: "asymptotic", "finite_sample" or "none".
        estimator: the name of the one that gave it.
        assumes: what the interval rests on, as a sentence.
        diagnosis: what the log's tests found, as a sentence.
        effective_size: how many of the policy's own episodes the weighted log is worth.
        one_sided: each end is a 95% bound by itself, so the two together hold at 90%.
    """

    value: float
    lower: float
    upper: float
    kind: str = "asymptotic"
    support: Support | None = field(default=None, repr=False, compare=False)
    estimator: str = ""
    assumes: str = field(default="", repr=False)
    diagnosis: str = field(default="", repr=False)
    effective_size: float = field(default=math.nan, compare=False)
    one_sided: bool = field(default=False, repr=False)

    @property
    def bounded(self) -> bool:
        """Whether both ends are finite."""
        return math.isfinite(self.upper - self.lower)

    def spanning(self, lower: float, upper: float) -> "Estimate":
        """With an interval that also holds this one."""
        return replace(self, lower=min(self.lower, lower), upper=max(self.upper, upper))

    @property
    def grounds(self) -> str:
        """What was found, and what the interval still rests on."""
        return f"{self.diagnosis} {self.assumes}"

    def __str__(self) -> str:
        if self.kind == "none":
            return f"{self.value:.4g} in sample, with too few episodes for an interval"
        if not self.bounded:
            return (
                f"{self.value:.4g}, with no bounds: the log has next to no episodes that act like "
                "the policy, and an action could pay anything unless reward_range says otherwise"
            )
        name, lower, upper = self.kind.replace("_", "-"), f"{self.lower:.4g}", f"{self.upper:.4g}"
        if self.one_sided:
            return (
                f"{self.value:.4g} ({name} one-sided 95% bounds: at least {lower}; at most {upper})"
            )
        return f"{self.value:.4g} ({name} 95% interval {lower} to {upper})"


@dataclass(frozen=True)
class Learned:
    """A policy [H, S, A], its value, the logging policy's value, and the gain over it.

    Attributes:
        improvement: each of its ends is a one-sided 95% bound.
        rival: what was handed over because it beat the plan on held-out episodes, if anything.
        estimators, constants: with `details`, the policy's value by each estimator, and the value
            of each action if it is taken wherever it is on offer.
    """

    policy: Tensor = field(repr=False)
    estimate: Estimate
    baseline: Estimate
    improvement: Estimate
    rival: str | None = None
    estimators: dict[str, Estimate] = field(default_factory=dict, repr=False)
    constants: dict[str, Estimate] = field(default_factory=dict, repr=False)

    @property
    def better(self) -> bool:
        """Whether the gain's one-sided 95% lower bound is above zero."""
        return self.improvement.lower > 0

    @property
    def headline(self) -> str:
        """That verdict, in one sentence."""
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

    @property
    def verdict(self) -> str:
        """The headline, what was found, and what the intervals still rest on."""
        swap = f"The plan lost on held-out episodes, so the policy is {self.rival}. "
        return f"{self.headline} {swap * bool(self.rival)}{self.estimate.grounds}"

    def __str__(self) -> str:
        values = f"Learned policy: {self.estimate}.", f"Logging policy: {self.baseline}."
        return "\n".join([self.verdict, *values, str(self.estimate.support or "")]).rstrip()
