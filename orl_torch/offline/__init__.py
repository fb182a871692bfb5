"""Policies and values from a log alone. Nothing here sees a true MDP."""

from orl_torch.offline import estimators, learners
from orl_torch.offline.api import estimate, learn
from orl_torch.offline.estimators import Estimator
from orl_torch.offline.findings import Estimate, Learned, Overlap, Support
from orl_torch.offline.learners import Learner

__all__ = [
    "Estimate",
    "Estimator",
    "Learned",
    "Learner",
    "Overlap",
    "Support",
    "estimate",
    "estimators",
    "learn",
    "learners",
]
