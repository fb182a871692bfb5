"""The plan against its rivals on held-out episodes: the behavior policy, and constant actions."""

from collections.abc import Iterator
from typing import NamedTuple

from orl_torch.offline.core import constants
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.results import Widening
from orl_torch.offline.estimators import Auto, CrossFitted
from orl_torch.offline.estimators.base import reported_scores
from orl_torch.offline.estimators.logged import logged_value, reported_logged_value
from orl_torch.offline.inference.scores import NOISY_CHOICE, Scored
from orl_torch.offline.inference.winners_curse import learned_value
from orl_torch.offline.learners import Planner
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.representation import Representation

CLONE = "a clone of the logging policy"
CONSTANT = "action {} wherever it is available"
CONSTANT_RIVALS = 4


class Choice(NamedTuple):
    """A scored policy. A rival has a `name`. It was selected from among so many `rivals` more."""

    candidate: Candidate
    held_out: HeldOut
    scored: Scored
    name: str | None = None
    rivals: int = 0

    @property
    def risk_share(self) -> float:
        """Of the 5%. By a weighted union bound, an interval holds whichever policy is selected."""
        if not self.rivals:
            return 1.0
        return (
            constants.PLANS_RISK if self.name is None else (1 - constants.PLANS_RISK) / self.rivals
        )

    def reported(self, estimator: CrossFitted | None = None) -> Scored:
        """The scores, by the default or an `estimator`, as they stand for the whole log's policy.

        That allows for what the model thinks that the last fold's episodes changed.
        """
        known = None if estimator else self.scored
        scored = reported_scores(estimator or Auto(), self.held_out, known)
        fit = self.held_out.fit
        scored = learned_value(fit, scored, reported_logged_value(fit))
        return scored.reaching("refit", fit.refit_gain(self.candidate))


def scored_choice(fit: Representation, candidate: Candidate) -> Choice:
    """The `candidate` with the default estimator's scores."""
    (held_out,) = fit.held_out([candidate])
    return Choice(candidate, held_out, Auto().score(held_out))


def selected(fit: Representation, learner: Planner) -> Choice:
    """The plan, unless a rival's lower bound on its lead is above zero; then the highest such.

    If that policy is estimated below the behavior policy, the clone takes its place.
    """
    (_, plan), *others = fit.candidates(learner).items()
    named: dict[str | None, Candidate] = {None: plan, **dict(others)}
    if learner.faces_rivals and not fit.episodes.too_few:
        named |= {name: x for name, x in rivals(fit) if not fit.is_same(x.policy, plan.policy)}
    each = zip(named.items(), fit.held_out(named.values()), strict=True)
    choices = (Choice(x, held_out, Auto().score(held_out), name) for (name, x), held_out in each)
    first = best = next(choices)
    clone = None
    lead = 0.0
    for rival in choices:
        clone = rival if rival.name == CLONE else clone
        if (bound := least_lead(rival.scored, first.scored)) > lead:
            best = rival
            lead = bound
    # A clone may itself fall short: of a behavior policy that knew more, or did what is forbidden.
    is_worse = best.scored.value < logged_value(fit).value
    if clone and is_worse and least_lead(best.scored, clone.scored) <= 0:
        best = clone
    return best._replace(rivals=len(named) - 1)


def least_lead(rival: Scored, plan: Scored) -> float:
    """A lower bound on how much more the rival is worth."""
    # What the plan's unsupported decisions might pay is no evidence for it.
    bounds = {cause: Widening(x.below) for cause, x in plan.bias_bounds.items()}
    gap = rival.minus(plan._replace(bias_bounds=bounds))
    # To spare the work of measuring it, the gap is taken to be as unstable as it can be.
    return gap._replace(variance_factor=NOISY_CHOICE).interval(constants.CONVINCED).lower


def rivals(fit: Representation) -> Iterator[tuple[str, Candidate]]:
    """The clone, and a few constant actions."""
    yield CLONE, fit.clone()
    for action, candidate in fit.constant_rivals(CONSTANT_RIVALS):
        yield CONSTANT.format(fit.episodes.log.action_labels[action]), candidate
