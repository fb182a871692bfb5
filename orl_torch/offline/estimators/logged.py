"""The behavior policy's own value: its mean return, with the episodes that were cut made up for."""

import torch

from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.estimators.pooled import Prefix
from orl_torch.offline.estimators.residuals import Residuals
from orl_torch.offline.estimators.weights import doubly_robust, normalised, products
from orl_torch.offline.scores import RARE_OUTCOME, Scored


def logged_value(fit: CrossFit, clone: Candidate) -> Scored:
    """If the pooled table holds, it finishes the cut episodes. If not, those that went on do."""
    episodes, start = fit.episodes, Prefix.at_cut(fit.episodes, fit.task)
    if (start.step == fit.task.horizon).all():
        low, high = fit.task.reward_range or (float(x) for x in fit.whole.paid.aminmax())
        floor = RARE_OUTCOME * (high - low) / episodes.count
        return Scored(start.earned, episodes.group, "mean_return", episodes.count, floor)
    found = Residuals(fit, clone, start)
    if not fit.per_step:
        return MarginalDoublyRobust().score(found)._replace(effective_size=episodes.count)
    found.unsupported[: len(episodes.by_step)] = 0  # the logger took whatever it took
    raw = products(episodes, torch.ones_like(found.error), fit.task.horizon)
    return doubly_robust(
        found, normalised(found, raw), "mean_return", found.error + found.advantage
    )
