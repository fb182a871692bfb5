"""Policies and values from a log alone. Nothing here sees a true MDP."""

from orl_torch.offline import estimators, learners
from orl_torch.offline.api import estimate, learn
from orl_torch.offline.comparing import Compared, compare
from orl_torch.offline.core.results import Estimate, Learned, Overlap, Support
from orl_torch.offline.estimators import Estimator
from orl_torch.offline.learners import Learner
from orl_torch.offline.uniform.designing import design
from orl_torch.offline.uniform.radius import supported_pairs, uniform_radius

__all__ = [
    "Compared",
    "Estimate",
    "Estimator",
    "Learned",
    "Learner",
    "Overlap",
    "Support",
    "compare",
    "design",
    "estimate",
    "estimators",
    "learn",
    "learners",
    "supported_pairs",
    "uniform_radius",
]
