"""Several policies on one log, with intervals that hold together."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

import torch

from orl_torch.checks import InputError, as_floats, check_choice, check_horizon
from orl_torch.data import Log, origins
from orl_torch.modes import ordinary_mode
from orl_torch.offline import given, tabulating
from orl_torch.offline.crossfit import CrossFit, prepare
from orl_torch.offline.estimators import ESTIMATORS, CrossFitted
from orl_torch.offline.estimators.auto import Auto, Markov
from orl_torch.offline.estimators.base import Valued, withheld
from orl_torch.offline.estimators.held_out import Fitted
from orl_torch.offline.findings import Estimate
from orl_torch.offline.observed import api as observed
from orl_torch.offline.observed import crossfit as observed_fit
from orl_torch.offline.observed.boosting import threads_for
from orl_torch.offline.scores import Scored
from orl_torch.offline.task import (
    check_plan_size,
    checked_policy,
    checked_tasks,
    has_tasks,
    keeps_steps_apart,
    widened,
)

MAX_POLICIES, DRAWS = 100, 20_000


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
    if log.observations is not None:
        observed_fit.refuse_tables(rewards=rewards)
        observed_fit.refuse_per_step(per_step)
        with threads_for(len(log)):
            fit = observed_fit.CrossFit(
                log, horizon, discount, reward_range, seed, chosen.sceptical
            )
            return _together(fit, partial(_of_observed, fit, _chances(fit, policies)), chosen)
    check_plan_size(log, check_horizon(horizon), len(policies))
    tables = {name: x for name, x in policies.items() if x is not None}
    own = set()
    for name, policy in tables.items():
        with _naming(name):
            tables[name] = as_floats("policy", tabulating.as_table(policy, log, horizon))
        if origins.is_origin(log, origins.recorded(tables[name])):
            own.add(name)
    episodes, known = prepare(widened(log, rewards, *tables.values()), chosen.sceptical)
    for name, policy in tables.items():
        with _naming(name):
            tables[name] = checked_policy(episodes.log, policy, horizon, episodes.behavior)
    tasks = checked_tasks(episodes.log, horizon, rewards, discount, reward_range, None, per_step)
    each = {name: tables.get(name) for name in policies}
    apart = keeps_steps_apart(per_step, rewards)
    fits = (CrossFit(episodes, task, known, seed, apart) for task in tasks)
    found = [_together(one, partial(_of_table, one, each, own), chosen) for one in fits]
    return found if has_tasks(rewards) else found[0]


def simultaneous_risk(scores: list[Scored]) -> float:
    """The risk for each end at which all values and all differences hold together at 95%.

    It comes from the largest of their standardised errors, under the scores' own covariance. That
    is less than a union bound asks if the policies are alike.
    """
    sums = torch.stack([x.group.bincount(x.scores - x.value) for x in scores], -1).nan_to_num()
    root = torch.linalg.qr(torch.nn.functional.pad(sums, (1, 0)), mode="r")[1]
    noise = torch.randn(DRAWS, len(root), generator=torch.Generator().manual_seed(0)).double()
    largest, alike = noise.new_zeros(DRAWS), 1e-9 * float(root.abs().max()) + 1e-300
    for i in range(1, root.shape[1]):  # the first column is zero: a value is a difference from it
        contrasts = torch.nn.functional.normalize(root[:, :i] - root[:, i, None], dim=0, eps=alike)
        largest = largest.maximum((noise @ contrasts).abs().amax(1))
    return min(0.025, float(torch.special.ndtr(-largest.quantile(0.95))))


def _together(
    fit: Fitted, score: Callable[[CrossFitted], dict[str, Valued]], chosen: CrossFitted
) -> Compared:
    each = score(chosen)
    rungs = {one.scored.estimator for one in each.values()}
    if isinstance(chosen, Auto) and "dr" in rungs and rungs & {"pooled_dr", "marginal_dr"}:
        each = score(Markov())  # luck cancels only between scores of one kind
    risk = simultaneous_risk([one.scored for one in each.values()])
    values = {name: one.at(risk) for name, one in each.items()}
    differences = {
        (a, b): _difference(fit, each[a], each[b], values[a], values[b], risk)
        for a, b in permutations(each, 2)
    }
    return Compared(dict(sorted(values.items(), key=lambda item: -item[1].value)), differences)


def _difference(
    fit: Fitted, one: Valued, other: Valued, a: Estimate, b: Estimate, risk: float
) -> Estimate:
    """Paired, and within what the two values' own intervals leave."""
    lower, upper = least, most = a.lower - b.upper, a.upper - b.lower
    if "none" not in (a.kind, b.kind):
        inflation = max(one.inflation, other.inflation)
        ends = one.scored.minus(other.scored).interval(1 - risk, inflation)
        lower, upper = (min(max(end, least), most) for end in ends)
    value, size = a.value - b.value, min(a.effective_size, b.effective_size)
    weaker = a if a.effective_size == size else b
    ends = min(lower, value), max(upper, value)
    difference = replace(weaker, value=value, lower=ends[0], upper=ends[1], support=None)
    return withheld(fit, difference, a, b)


def _of_table(
    fit: CrossFit, tables: dict[str, Any], own: set[str], chosen: CrossFitted
) -> dict[str, Valued]:
    return {
        name: given.as_logged(fit)
        if x is None
        else given.valued(fit, fit.given(x), chosen, name in own)
        for name, x in tables.items()
    }


def _of_observed(
    fit: observed_fit.CrossFit, chances: dict[str, Any], chosen: CrossFitted
) -> dict[str, Valued]:
    return dict(zip(chances, observed.valued(fit, list(chances.values()), chosen), strict=True))


def _chances(fit: observed_fit.CrossFit, policies: Mapping[str, Any]) -> dict[str, Any]:
    chances = {}
    for name, policy in policies.items():
        with _naming(name):
            chances[name] = None if policy is None else observed.given_chances(fit, policy)[1]
    return chances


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
