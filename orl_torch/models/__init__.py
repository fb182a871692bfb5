"""Transition models: torch modules that yield a kernel and a likelihood."""

from orl_torch.models.base import TransitionModel
from orl_torch.models.checkpoint import load
from orl_torch.models.simplex import Multiplicative, Simplex
from orl_torch.models.tabular import TabularModel

__all__ = ["Multiplicative", "Simplex", "TabularModel", "TransitionModel", "load"]
