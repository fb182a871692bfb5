"""The plan against its rivals on held-out episodes: the behavior policy, and constant actions."""

from collections.abc import Iterator
from typing import NamedTuple

from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.estimators import Auto, CrossFitted
from orl_torch.offline.inference.intervals import Inflation
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.learners import Planner
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.representation import Representation

CLONE = "a clone of the logging policy"
CONSTANT = "action {} wherever it is on offer"
CONSTANT_RIVALS = 4
CONVINCED = 0.9
"""The one-sided confidence with which a rival must beat the plan, which has the model behind it."""


class Choice(NamedTuple):
    """A scored policy. A rival has a `name`, and was the best of so many `tried`."""

    candidate: Candidate
    held_out: HeldOut
    scored: Scored
    name: str | None = None
    tried: int = 1

    def with_refit(self) -> Scored:
        """The scores, allowing for what the model thinks that the last fold's episodes changed."""
        gain = self.held_out.fit.refit_gain(self.candidate)
        return self.scored.widened(max(0, -gain), max(0, gain))


def scored_choice(
    fit: Representation, candidate: Candidate, estimator: CrossFitted | None = None
) -> Choice:
    """The `candidate` with its scores, by default the default estimator's."""
    (held_out,) = fit.held_out([candidate])
    return Choice(candidate, held_out, (estimator or Auto()).score(held_out))


def selected(fit: Representation, learner: Planner) -> Choice:
    """The plan, unless a rival's lower bound on its lead is above zero; then the highest such."""
    (_, plan), *others = fit.candidates(learner).items()
    named: dict[str | None, Candidate] = {None: plan, **dict(others)}
    if learner.faces_rivals and not fit.episodes.too_few:
        named |= {name: x for name, x in rivals(fit) if not fit.is_same(x.policy, plan.policy)}
    each = zip(named.items(), fit.held_out(named.values()), strict=True)
    choices = (Choice(x, held_out, Auto().score(held_out), name) for (name, x), held_out in each)
    first = best = next(choices)
    lead = 0.0
    for rival in choices:
        if (bound := least_lead(rival.scored, first.scored)) > lead:
            best = rival._replace(tried=len(named))
            lead = bound
    return best


def least_lead(rival: Scored, plan: Scored) -> float:
    """A lower bound on how much more the rival is worth."""
    gap = rival.minus(plan._replace(above=0.0))  # what unseen pairs might pay is no evidence
    return gap.interval(CONVINCED, Inflation.of(gap).learned)[0]


def rivals(fit: Representation) -> Iterator[tuple[str, Candidate]]:
    """The clone, and a few constant actions."""
    yield CLONE, fit.clone()
    for action, candidate in fit.constant_rivals(CONSTANT_RIVALS):
        yield CONSTANT.format(fit.episodes.log.action_labels[action]), candidate
