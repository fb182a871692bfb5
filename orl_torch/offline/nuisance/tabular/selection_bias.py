"""Telling a given policy that was planned from this very log, so that its value is biased up."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.nuisance.tabular.tables import Tables

ALIKE = 0.75
"""The share of its decisions in which a policy must follow a plan to be suspected at all."""
NEARLY_THE_SAME = 0.9
"""The same for a per-step plan, and for a policy that is known to come from the log."""
SIDES, MIN_SIDED = 0.85, 2
"""The share and the number of the states that noise decides in which it must side with the plan."""


def stand_in(
    fit: Tables, policy: Tensor, learners: Sequence[Any], is_in_sample: bool
) -> Candidate | None:
    """`policy` with each fold's own plan wherever it follows the whole log's; None if it is clear.

    Where the folds' plans differ from the whole log's, noise made the choice. A policy from
    elsewhere sides with either; one from this log sides with the whole log.

    Args:
        learners: those that may have planned it. The last fits each step by itself.
    """
    path = fit.whole.occupancy(policy).sum(-1) * fit.episodes.visits.any(-1)
    *pooled, per_step = learners
    suspects = [(learner, NEARLY_THE_SAME if is_in_sample else ALIKE) for learner in pooled]
    if (policy != policy[:1]).any():
        suspects.append((per_step, NEARLY_THE_SAME))
    for learner, least in suspects:
        follows = (policy * learner.plan(fit.whole)).sum(-1)
        if (path * follows).sum() < least * path.sum():
            continue
        plans = fit.cross_fit(lambda fold: learner.plan(fit.table(fold)))  # noqa: B023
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
