"""A user's own `Estimator`, held to the contract."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from orl_torch.checks import InputError, name_of
from orl_torch.data import Log
from orl_torch.offline.core.problem import Candidate, Problem
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.core.task import Task
from orl_torch.offline.estimators.base import Estimator


def of_given(estimator: Estimator, log: Log, policy: Any, task: Task) -> Estimate:
    """Its estimate of a policy that owes nothing to `log`."""
    with torch.enable_grad():
        estimate = estimator.estimate(log, policy, task.horizon, task.rewards, task.discount)
    if not isinstance(estimate, Estimate):
        name, kind = name_of(estimator), type(estimate).__name__
        raise InputError(f"the estimator {name} must return an orl.Estimate, not {kind}")
    return estimate


def of_learned(estimator: Estimator, fit: Problem, learned: Candidate) -> Estimate:
    """The mean of its estimates of each fold's policy from that fold's held-out rows.

    The ends are means too, which is cautious: the folds may depend on each other in any way.
    """
    episodes = fit.episodes
    each = [
        of_given(estimator, episodes.unadjusted.select(episodes.held_out(fold)), policy, fit.task)
        for fold, policy in enumerate(learned.by_fold)
    ]
    value, lower, upper = (
        fmean(getattr(x, end) for x in each) for end in ("value", "lower", "upper")
    )
    kind = "none" if episodes.too_few else each[0].kind
    return replace(each[0], value=value, lower=lower, upper=upper, kind=kind, support=None)
