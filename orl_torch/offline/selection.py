"""The plan against its rivals on held-out episodes: today's policy, and constant actions."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.estimators import Auto
from orl_torch.offline.estimators.base import Inflation
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.learners import Cloning
from orl_torch.offline.learners.constant import Constant, ranked_actions
from orl_torch.offline.scores import Scored
from orl_torch.offline.table import Table

CLONE, CONSTANT = "a clone of the logging policy", "action {} wherever it is on offer"
CONSTANT_RIVALS, CONSTANTS_VALUED = 4, 30
CONVINCED = 0.9
"""The one-sided confidence with which a rival must beat the plan, which has the table behind it."""


class Choice(NamedTuple):
    """A scored policy. A rival has a `name`, and was the best of so many `tried`."""

    candidate: Candidate
    scored: Scored
    name: str | None = None
    tried: int = 1


def scored_choice(fit: CrossFit, candidate: Candidate, name: str | None = None) -> Choice:
    return Choice(candidate, Auto().score(Residuals(fit, candidate)), name)


def with_lift(fit: CrossFit, choice: Choice) -> Scored:
    """The scores, allowing for what the table thinks that the last fold's episodes changed."""
    policy, by_fold = choice.candidate
    if choice.candidate.fixed:
        return choice.scored
    lift = fit.whole.value(policy) - sum(map(fit.whole.value, by_fold)) / len(by_fold)
    return choice.scored.widened(max(0, -lift), max(0, lift))


def best(fit: CrossFit, plan: Choice) -> Choice:
    """The plan, unless a rival's lower bound on its lead is above zero; then the highest such."""
    choice, lead, tried = plan, 0.0, 1
    for name, candidate in rivals(fit):
        if candidate.policy.equal(plan.candidate.policy):
            continue
        rival, tried = scored_choice(fit, candidate, name), tried + 1
        if (bound := least_lead(rival.scored, plan.scored)) > lead:
            choice, lead = rival, bound
    return plan if choice is plan else choice._replace(tried=tried)


def least_lead(rival: Scored, plan: Scored) -> float:
    """A lower bound on how much more the rival is worth."""
    gap = rival.minus(plan._replace(above=0.0))  # what unseen pairs might pay is no evidence
    return gap.interval(CONVINCED, Inflation.of(gap).learned)[0]


def rivals(fit: CrossFit) -> Iterator[tuple[str, Candidate]]:
    """The clone, and the constant actions. Of many, each fold picks those that it likes best."""
    yield CLONE, fit.learned(Cloning().plan)
    logged = fit.episodes.visits.any(0).nonzero()[:, 0].tolist()

    @cache
    def actions(table: Table) -> list[int]:
        few = len(logged) <= CONSTANT_RIVALS
        return logged if few else ranked_actions(table, Cloning().plan(table))

    for rank, action in enumerate(actions(fit.whole)[:CONSTANT_RIVALS]):
        name = CONSTANT.format(fit.episodes.log.action_labels[action])
        yield name, fit.learned(lambda table: Constant(actions(table)[rank]).plan(table))  # noqa: B023
