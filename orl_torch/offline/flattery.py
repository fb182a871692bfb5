"""Telling a given policy that was planned from this very log, whose noise then flatters it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from orl_torch.models import TabularModel
from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.learners import Cautious, Planner, Plugin
from orl_torch.offline.learners.model import InModel

ALIKE = 0.75
"""The share of its decisions in which a policy must follow a plan to be suspected at all."""
NEARLY_THE_SAME = 0.9
"""The same for a per-step plan, and for a policy that is known to come from the log."""
SIDES, MIN_SIDED = 0.85, 2
"""The share and the number of the states that noise decides in which it must side with the plan."""


def unflattered(fit: CrossFit, policy: Tensor, alike: float = ALIKE) -> Candidate | None:
    """`policy` with each fold's own plan wherever it follows the whole log's; None if it is clear.

    Where the folds' plans differ from the whole log's, noise made the choice. A policy from
    elsewhere sides with either; one from this log sides with the whole log.
    """
    path = fit.whole.occupancy(policy).sum(-1) * fit.episodes.visits.any(-1)
    for learner, least in _suspects(fit, policy, alike):
        follows = (policy * learner.plan(fit.whole)).sum(-1)
        if (path * follows).sum() < least * path.sum():
            continue
        plans = fit.learned(learner.plan)
        dissent = [path * ((plans.policy * other).sum(-1) < 0.5) for other in plans.by_fold]
        sided = sum((x * follows).sum(0) for x in dissent)
        against = sum(
            (x * (policy * y).sum(-1)).sum(0) for x, y in zip(dissent, plans.by_fold, strict=True)
        )
        won, lost = (int(torch.as_tensor(x).sum()) for x in (sided > against, sided < against))
        if won >= max(MIN_SIDED, SIDES * (won + lost)):
            share = (policy / plans.policy).nan_to_num(torch.inf, torch.inf).amin(-1, True)
            return Candidate(policy, [policy + share * (x - plans.policy) for x in plans.by_fold])
    return None


def _suspects(fit: CrossFit, policy: Tensor, alike: float) -> Iterator[tuple[Planner, float]]:
    """The learners that may have planned `policy`, and how closely it must follow each."""
    yield Cautious(), alike
    yield Plugin(), alike
    if (policy != policy[:1]).any():
        log = fit.episodes.log
        per_step = TabularModel(log.state_labels, log.action_labels, "zero", per_step=True)
        yield InModel(per_step.fit), max(alike, NEARLY_THE_SAME)
