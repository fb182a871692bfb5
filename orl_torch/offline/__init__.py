"""Policies and values from a log alone. Nothing here sees a true MDP."""

from orl_torch.offline.api import estimate, learn
from orl_torch.offline.findings import ASSUMPTION, Estimate, Learned, Support

__all__ = ["ASSUMPTION", "Estimate", "Learned", "Support", "estimate", "learn"]
