"""A user's own `Estimator`, held to the contract."""

from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.data import Log
from orl_torch.offline.crossfit import Candidate, CrossFit
from orl_torch.offline.estimators.base import Estimator
from orl_torch.offline.findings import Estimate
from orl_torch.offline.task import Task


def of_given(estimator: Estimator, log: Log, policy: Tensor, task: Task) -> Estimate:
    """Its estimate of a policy that owes nothing to `log`."""
    with torch.enable_grad():
        found = estimator.estimate(log, policy, task.horizon, task.rewards, task.discount)
    if not isinstance(found, Estimate):
        name, kind = name_of(estimator), type(found).__name__
        raise InputError(f"the estimator {name} must return an orl.Estimate, not {kind}")
    return found


def of_learned(estimator: Estimator, fit: CrossFit, learned: Candidate) -> Estimate:
    """The mean of its estimates of each fold's policy from that fold's held-out episodes.

    The ends are means too, which is cautious: the folds may depend on each other in any way.
    """
    log, pairs = fit.episodes.log, zip(fit.folds, learned.by_fold, strict=True)
    found = [of_given(estimator, log.select(fold.rows), policy, fit.task) for fold, policy in pairs]
    value, lower, upper = (
        fmean(getattr(x, end) for x in found) for end in ("value", "lower", "upper")
    )
    kind = "none" if fit.episodes.too_few else found[0].kind
    return replace(found[0], value=value, lower=lower, upper=upper, kind=kind, support=None)
