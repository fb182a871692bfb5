"""A user's own `Estimator`, held to the contract."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.data import Log
from orl_torch.offline.estimators.base import Estimator
from orl_torch.offline.estimators.held_out import Fitted
from orl_torch.offline.findings import Estimate
from orl_torch.offline.task import Task


def of_given(estimator: Estimator, log: Log, policy: Any, task: Task) -> Estimate:
    """Its estimate of a policy that owes nothing to `log`."""
    with torch.enable_grad():
        found = estimator.estimate(log, policy, task.horizon, task.rewards, task.discount)
    if not isinstance(found, Estimate):
        name, kind = name_of(estimator), type(found).__name__
        raise InputError(f"the estimator {name} must return an orl.Estimate, not {kind}")
    return found


def of_learned(estimator: Estimator, fit: Fitted, folds: Iterable[tuple[Tensor, Any]]) -> Estimate:
    """The mean of its estimates of each fold's policy from that fold's held-out rows.

    The ends are means too, which is cautious: the folds may depend on each other in any way.
    """
    log = fit.episodes.log
    found = [of_given(estimator, log.select(rows), policy, fit.task) for rows, policy in folds]
    value, lower, upper = (
        fmean(getattr(x, end) for x in found) for end in ("value", "lower", "upper")
    )
    kind = "none" if fit.episodes.too_few else found[0].kind
    return replace(found[0], value=value, lower=lower, upper=upper, kind=kind, support=None)
