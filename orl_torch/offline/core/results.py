"""What `learn` and `estimate` return, and how it reads in plain words."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.offline.core.episodes import MIN_EPISODES
from orl_torch.policies import Policy, Rule, save_policy

THIN_ROWS = 5
CHANCE_BANDS = (0.0, 0.05, 0.1, 0.25, 0.5, 1.0)
"""The upper ends of the bands of an `Overlap`."""


CAUSES = {
    "cross_fitting": "the noise of the fits, which the folds share",
    "rare_outcomes": "outcomes too rare to have shown",
    "unsupported": "decisions that the log does not support",
    "new_states": "states that the log lacks",
    "refit": "the refit to all the episodes",
    "smoothing": "the smoothing of values and weights",
    "history": "the effects of older actions",
    "selection_bias": "selection bias",
    "open_question": "the open question",
    "finite_sample": "the finite-sample bounds",
}
"""The names of an `Estimate`'s widenings, and what each allows for."""


class Widening(NamedTuple):
    """How much is added to an interval at its lower end and at its upper end."""

    below: float = 0.0
    above: float = 0.0

    def __str__(self) -> str:
        if self.below == self.above:
            return f"{self.below:.2g} each way"
        ends = {"below": self.below, "above": self.above}
        return " and ".join(f"{size:.2g} {end}" for end, size in ends.items() if size)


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

    @property
    def fault(self) -> str:
        """Empty: what a table lacks is listed by pair, and not in the verdict."""
        return ""

    def __str__(self) -> str:
        pairs = "; ".join(
            f"action {action} in state {state} (rows: {rows:,})"
            for state, action, rows in self.wanted[:3]
        )
        return (
            f"Of its path, {self.unseen:.1%} has no support in the log and {self.thin:.1%} has "
            f"under {THIN_ROWS} rows. More data would help most for: {pairs}."
        )


class Overlap(NamedTuple):
    """How often the logging policy did what a policy of observations does.

    Attributes:
        shares: of the policy's decisions, by the logging policy's fitted chance of the same action:
            practically none, and up to 5%, 10%, 25%, 50% and 100%.
        reach: the steps after which too few episodes are like the policy's, if that happens.
    """

    shares: tuple[float, ...]
    reach: int | None

    @classmethod
    def of(cls, chances: Tensor, visits: Tensor, reach: int | None) -> "Overlap":
        """From the logging policy's `chances` [n] of the choices that a policy `visits` [n]."""
        band = torch.bucketize(chances, chances.new_tensor(CHANCE_BANDS[:-1]))
        return cls(tuple((band.bincount(visits, len(CHANCE_BANDS)) / visits.sum()).tolist()), reach)

    @property
    def unseen(self) -> float:
        """The share of its decisions that the logging policy practically never made."""
        return self.shares[0]

    @property
    def thin(self) -> float:
        """The share that the logging policy made with a chance of at most 5%, those included."""
        return sum(self.shares[:2])

    @property
    def fault(self) -> str:
        """A sentence on what widens the interval, if the overlap does."""
        causes = {
            f"{self.unseen:.1%} of its decisions are ones that the logging policy practically "
            "never made there": self.unseen >= 0.001,
            f"too few episodes are like its own from decision {(self.reach or 0) + 1} "
            "on": self.reach is not None,
        }
        listed = ", and ".join(cause for cause, holds in causes.items() if holds)
        return listed and f"Overlap is poor: {listed}. The interval lets those pay anything logged."

    def __str__(self) -> str:
        return (
            f"Of its decisions, {self.unseen:.1%} are ones that the logging policy practically "
            f"never made there, and {self.thin:.1%} had a chance of at most 5%."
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
        question: what must be settled before the interval can say more, if anything.
        standard_error: from the spread of the independent episodes or groups, before any widening.
        widenings: by cause, what the interval adds `below` and `above` to a t quantile of standard
            errors. The ends are then cut to what the rewards allow.
    """

    value: float
    lower: float
    upper: float
    kind: str = "asymptotic"
    support: Support | Overlap | None = field(default=None, repr=False, compare=False)
    estimator: str = ""
    assumes: str = field(default="", repr=False)
    diagnosis: str = field(default="", repr=False)
    effective_size: float = field(default=math.nan, compare=False)
    one_sided: bool = field(default=False, repr=False)
    question: str = field(default="", repr=False)
    standard_error: float = field(default=math.nan, compare=False)
    widenings: dict[str, Widening] = field(default_factory=dict, compare=False)

    @property
    def bounded(self) -> bool:
        """Whether both ends are finite."""
        return math.isfinite(self.upper - self.lower)

    def spanning(self, lower: float, upper: float, cause: str = "open_question") -> "Estimate":
        """With an interval that also holds this one, for the named `cause`."""
        if not (lower < self.lower or upper > self.upper):
            return self
        below, above = self.widenings.get(cause, Widening())
        widening = Widening(
            below + max(0.0, self.lower - lower), above + max(0.0, upper - self.upper)
        )
        return replace(
            self,
            lower=min(self.lower, lower),
            upper=max(self.upper, upper),
            widenings=self.widenings | {cause: widening},
        )

    @property
    def margins(self) -> str:
        """The standard error and each widening in a sentence; empty if there is no interval."""
        if self.kind != "asymptotic" or self.question or math.isnan(self.standard_error):
            return ""
        added = "; ".join(f"{x} for {CAUSES.get(name, name)}" for name, x in self.widenings.items())
        error = f"Its standard error is {self.standard_error:.2g}"
        return f"{error}, and its interval adds {added}." if added else f"{error}."

    @property
    def grounds(self) -> str:
        """What was found, and what the interval still rests on."""
        return f"{self.diagnosis} {self.assumes}"

    def __str__(self) -> str:
        if self.question:
            return f"{self.value:.4g}, with no interval yet. {self.question.removesuffix('.')}"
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
    """A policy, its value, the logging policy's value, and the gain over it.

    Attributes:
        policy: probabilities [H, S, A]; for a log of observations, a `Policy`.
        predictor: the same as a `Policy`, in either case.
        improvement: each of its ends is a one-sided 95% bound.
        rival: what was handed over because the plan lost on held-out episodes, if anything.
        remarks: why that was, and what else keeps this log from giving a better policy.
        estimators, constants: with `details`, the policy's value by each estimator, and the value
            of each action if it is taken wherever it is available.
        rule, rule_estimate: with `details`, a short `Rule` that acts much like the policy, and its
            own held-out value. A table of few states has none; nor if it would break `allowed`.
        importance: with `details` and observations, the share of its decisions that change when
            each column is shuffled.
    """

    policy: Any = field(repr=False)
    estimate: Estimate
    baseline: Estimate
    improvement: Estimate
    rival: str | None = None
    estimators: dict[str, Estimate] = field(default_factory=dict, repr=False)
    constants: dict[str, Estimate] = field(default_factory=dict, repr=False)
    rule: Rule | None = field(default=None, repr=False)
    rule_estimate: Estimate | None = field(default=None, repr=False)
    importance: dict[str, float] = field(default_factory=dict, repr=False)
    remarks: str = field(default="", kw_only=True, repr=False)
    predictor: Policy = field(kw_only=True, repr=False, compare=False)

    def predict(self, rows: Any, step: Any, seed: int | None = None) -> Any:
        """Action labels [N] for new `rows`, drawn from `predict_proba`."""
        return self.predictor.predict(rows, step, seed)

    def predict_proba(self, rows: Any, step: Any) -> Any:
        """Chances [N, A] for a DataFrame or a dictionary of columns, at a `step` from 0."""
        return self.predictor.predict_proba(rows, step)

    def save(self, folder: str | Path) -> None:
        """Write the policy to `folder`, for `load_policy` and `orl-predict`."""
        save_policy(self.predictor, folder)

    @property
    def better(self) -> bool:
        """Whether the gain's one-sided 95% lower bound is above zero."""
        return self.improvement.lower > 0

    @property
    def headline(self) -> str:
        """That verdict, in one sentence."""
        gain = self.improvement
        if gain.kind == "none":
            return (
                f"Too few episodes to say anything: at least {MIN_EPISODES} are needed, "
                "in as many groups."
            )
        if gain.question:
            return f"Not shown to be better than the logging policy. {gain.question}"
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
        return " ".join(filter(None, [self.headline, self.remarks, self.estimate.grounds]))

    def __str__(self) -> str:
        named = {"Learned policy": self.estimate, "Logging policy": self.baseline}
        new, old = (
            f"{name}: {x.value:.4g}, with no interval yet." if x.question else f"{name}: {x}."
            for name, x in named.items()
        )
        lines = self.verdict, new, old, str(self.estimate.support or ""), self.estimate.margins
        return "\n".join(filter(None, lines))
