"""Policies that act on new rows: tables, and functions of observations. They can be stored."""

from orl_torch.policies.base import Policy
from orl_torch.policies.rule import Rule
from orl_torch.policies.storage import load_policy, save_policy
from orl_torch.policies.table import TablePolicy

__all__ = ["Policy", "Rule", "TablePolicy", "load_policy", "save_policy"]
