"""Transition models: torch modules that yield a kernel and a likelihood."""

from orl_torch.models.anchor import AnchorModel
from orl_torch.models.base import TransitionModel
from orl_torch.models.checkpoint import load, save
from orl_torch.models.hull import anchor_weights, convex_weights, find_anchors
from orl_torch.models.losses import Loss, ValueAware
from orl_torch.models.mlp import MLP
from orl_torch.models.simplex import Multiplicative, Simplex
from orl_torch.models.tabular import TabularModel

__all__ = [
    "MLP",
    "AnchorModel",
    "Loss",
    "Multiplicative",
    "Simplex",
    "TabularModel",
    "TransitionModel",
    "ValueAware",
    "anchor_weights",
    "convex_weights",
    "find_anchors",
    "load",
    "save",
]
