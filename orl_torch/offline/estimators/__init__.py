"""Estimators of a policy's value, one in each file, behind `Estimator`."""

from orl_torch.offline.estimators.auto import Auto
from orl_torch.offline.estimators.base import CrossFitted, Estimator
from orl_torch.offline.estimators.direct import Direct
from orl_torch.offline.estimators.doubly_robust import DoublyRobust
from orl_torch.offline.estimators.importance import ImportanceSampling
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.estimators.weighted import WeightedImportanceSampling

ESTIMATORS: dict[str, type[CrossFitted]] = {
    "auto": Auto,
    "direct": Direct,
    "is": ImportanceSampling,
    "wis": WeightedImportanceSampling,
    "dr": DoublyRobust,
    "marginal_dr": MarginalDoublyRobust,
}

__all__ = [
    "ESTIMATORS",
    "Auto",
    "CrossFitted",
    "Direct",
    "DoublyRobust",
    "Estimator",
    "ImportanceSampling",
    "MarginalDoublyRobust",
    "WeightedImportanceSampling",
]
