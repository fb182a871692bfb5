"""A policy of observations in a form to read: a short rule, and the columns that it goes by."""

import torch
from torch import Tensor

from orl_torch.data import Observations
from orl_torch.offline.distilling import MAX_ROWS, Choices, distilled
from orl_torch.offline.observed.crossfit import Candidate, CrossFit
from orl_torch.policies import Policy
from orl_torch.policies.observed import Greedy

ROWS_SHUFFLED = 2**11


def rule_of(fit: CrossFit, learned: Candidate) -> Candidate:
    """Each fold's policy is distilled on its own training rows, so the rule can be valued too."""
    episodes = fit.episodes

    def rule(fold: int | None) -> Policy:
        policy, rows = learned.policy if fold is None else learned.by_fold[fold], _rows(fit, fold)
        seen, x, step = episodes.observations.select(rows), episodes.x[rows], episodes.step[rows]
        if isinstance(policy, Greedy):
            q = policy.q(x, step, policy.behavior(x))
        else:
            q = policy.chances(seen, step)
        weight = fit.task.discount ** step.double()
        return distilled(
            episodes.log, fit.horizon, episodes.encoder, Choices(seen, step, q, weight)
        )

    return Candidate(*fit.each(rule))


def importance(fit: CrossFit, policy: Policy) -> dict[str, float]:
    """The share of its decisions that change when one column is shuffled, the largest first."""
    rows = _rows(fit, None)
    generator = torch.Generator().manual_seed(fit.episodes.seed)
    rows = rows[torch.randperm(len(rows), generator=generator)[:ROWS_SHUFFLED]]
    seen, step = fit.episodes.observations.select(rows), fit.episodes.step[rows]
    before, found = policy.chances(seen, step), {}
    for i, column in enumerate(seen.columns):
        values = seen.values.clone()
        values[:, i] = values[:, i].roll(1)
        after = policy.chances(Observations(seen.columns, values), step)
        found[column.name] = float((after - before).abs().sum(-1).mean()) / 2
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _rows(fit: CrossFit, fold: int | None) -> Tensor:
    rows = fit.episodes.training(fold, len(fit.episodes.log))
    return rows[fit.episodes.step[rows] < fit.task.horizon][:MAX_ROWS]
