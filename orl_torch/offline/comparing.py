"""Several policies on one log, with intervals that hold together."""

import copy
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from orl_torch.checks import InputError, check_choice
from orl_torch.data import Log
from orl_torch.modes import ordinary_mode
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.core.task import has_tasks
from orl_torch.offline.estimators import ESTIMATORS, Auto, CrossFitted
from orl_torch.offline.given import Valued, valued
from orl_torch.offline.inference.intervals import with_interval, withheld
from orl_torch.offline.inference.simultaneous import simultaneous_risk
from orl_torch.offline.nuisance.choice import represented
from orl_torch.offline.nuisance.representation import Given, Representation, Request

MAX_POLICIES = 100


@dataclass(frozen=True)
class Compared:
    """Policies' values and their paired differences. All the intervals hold together at 95%.

    Attributes:
        values: an `Estimate` by name, from the highest to the lowest.
        differences: `["a", "b"]` is the `Estimate` of a's value less b's.
    """

    values: dict[str, Estimate]
    differences: dict[tuple[str, str], Estimate]

    def beaten_by(self, name: str) -> list[str]:
        """The policies that are shown to be better than `name`."""
        return [x for x in self.values if x != name and self.differences[x, name].lower > 0]

    @property
    def contenders(self) -> list[str]:
        """The policies that none is shown to beat. The best is among them, at 95%."""
        return [name for name in self.values if not self.beaten_by(name)]

    @property
    def grounds(self) -> str:
        """What was found, and what the intervals still rest on: each sentence once."""
        values = self.values.values()
        # The logging policy's own value assumes only what every other does too.
        assumed = [x.assumes for x in values if x.estimator != "mean_return"]
        said = " ".join([*(x.diagnosis for x in values), *assumed])
        return " ".join(dict.fromkeys(re.split(r"(?<=\.) ", said)))

    def __str__(self) -> str:
        first, lines = next(iter(self.values)), ["All of these intervals hold together."]
        for rank, (name, value) in enumerate(self.values.items(), 1):
            gap = self.differences.get((first, name))
            behind = gap and gap.bounded and f"; behind by {gap.lower:.4g} to {gap.upper:.4g}"
            lines.append(f"{rank}. {name}: {value}{behind or ''}.")
        asked = dict.fromkeys(gap.question for gap in self.differences.values())
        lines += [text for text in asked if text and all(text[:-1] not in x for x in lines)]
        return "\n".join([*lines, f"Could be the best: {', '.join(map(str, self.contenders))}."])


@ordinary_mode()
def compare(
    log: Log,
    policies: Mapping[str, Any],
    horizon: int,
    rewards: Any = None,
    discount: float = 1.0,
    reward_range: tuple[float, float] | None = None,
    per_step: bool = False,
    seed: int = 0,
    estimator: str | CrossFitted = "auto",
) -> Any:
    """A `Compared`: the `policies` ranked by value, with each difference V_a - V_b.

    A difference is scored episode by episode, so luck that two policies share cancels. Every
    interval is widened by the same number of standard errors: the 95% quantile of the largest.
    Options are as in `estimate`, and tasks give a list.

    Args:
        policies: by name, each in any form that `estimate` takes. None is the logging policy.
    """
    if not isinstance(policies, Mapping) or not 2 <= len(policies) <= MAX_POLICIES:
        raise InputError(f"compare needs a dictionary of 2 to {MAX_POLICIES} policies, by name")
    chosen = _scorer(estimator)
    request = Request(
        horizon,
        rewards,
        discount,
        reward_range,
        per_step=per_step,
        seed=seed,
        sceptical=chosen.sceptical,
        policies=list(policies.values()),
    )
    with represented(log, request) as fits:
        each = [_together(fit, policies, chosen) for fit in fits]
    return each if has_tasks(rewards) else each[0]


def _together(fit: Representation, policies: Mapping[str, Any], chosen: CrossFitted) -> Compared:
    given: list[Given | None] = []
    for name, policy in policies.items():
        with _naming(name):
            given.append(None if policy is None else fit.given(policy))
    each = dict(zip(policies, valued(fit, given, chosen), strict=True))
    used = {one.scored.estimator for one in each.values()}
    if isinstance(chosen, Auto) and "dr" in used and used & {"pooled_dr", "marginal_dr"}:
        chosen = copy.copy(chosen)
        chosen.granted = True  # noise cancels only between scores of one kind
        each = dict(zip(policies, valued(fit, given, chosen), strict=True))
    risk = simultaneous_risk([one.scored for one in each.values()])
    values = {name: one.at(risk) for name, one in each.items()}
    differences = {
        (a, b): _difference(fit, each[a], each[b], values[a], values[b], risk)
        for a, b in permutations(each, 2)
    }
    return Compared(dict(sorted(values.items(), key=lambda item: -item[1].value)), differences)


def _difference(
    fit: Representation, one: Valued, other: Valued, a: Estimate, b: Estimate, risk: float
) -> Estimate:
    """Paired, and within what the two values' own intervals leave."""
    least = a.lower - b.upper
    most = a.upper - b.lower
    difference = min(a, b, key=lambda estimate: estimate.effective_size)
    lower, upper = least, most
    if "none" not in (a.kind, b.kind):
        difference = with_interval(difference, one.scored.minus(other.scored).interval(1 - risk))
        lower, upper = (min(max(end, least), most) for end in (difference.lower, difference.upper))
    value = a.value - b.value
    difference = replace(
        difference, value=value, lower=min(lower, value), upper=max(upper, value), support=None
    )
    return withheld(fit, difference, a, b)


def _scorer(estimator: str | CrossFitted) -> CrossFitted:
    if isinstance(estimator, CrossFitted):
        return estimator
    if not isinstance(estimator, str):
        raise InputError("to compare policies, the estimator must score episodes: a CrossFitted")
    check_choice("estimator", estimator, list(ESTIMATORS))
    return ESTIMATORS[estimator]()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
