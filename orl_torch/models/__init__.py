"""Transition models: torch modules that yield a kernel and a likelihood."""

from orl_torch.models.anchor import AnchorModel
from orl_torch.models.base import TransitionModel
from orl_torch.models.checkpoint import load, save
from orl_torch.models.full_rank import FullRankModel
from orl_torch.models.hull import anchor_weights, convex_weights, find_anchors
from orl_torch.models.inverse import FittedReward, fit_reward
from orl_torch.models.losses import Decision, Loss, MaxCausalEntropy, ValueAware
from orl_torch.models.mlp import MLP
from orl_torch.models.rewards import LinearReward, TabularReward
from orl_torch.models.simplex import Multiplicative, Simplex
from orl_torch.models.tabular import TabularModel

__all__ = [
    "MLP",
    "AnchorModel",
    "Decision",
    "FittedReward",
    "FullRankModel",
    "LinearReward",
    "Loss",
    "MaxCausalEntropy",
    "Multiplicative",
    "Simplex",
    "TabularModel",
    "TabularReward",
    "TransitionModel",
    "ValueAware",
    "anchor_weights",
    "convex_weights",
    "find_anchors",
    "fit_reward",
    "load",
    "save",
]
