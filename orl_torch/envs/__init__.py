"""Benchmark MDPs. Each function returns an `Environment`, or `inventory` a `Simulator`."""

from orl_torch.envs.anchored import anchor_mdp
from orl_torch.envs.collecting import collect
from orl_torch.envs.environment import Environment, logging_policy
from orl_torch.envs.grid import gridworld
from orl_torch.envs.gym_tables import gymnasium_table
from orl_torch.envs.hard import hard_coverage, hard_per_step, hard_stationary
from orl_torch.envs.lock import combination_lock
from orl_torch.envs.npz import from_npz
from orl_torch.envs.perishable import perishable_inventory
from orl_torch.envs.random import random_mdp
from orl_torch.envs.river import riverswim
from orl_torch.envs.sepsis import icu_sepsis
from orl_torch.envs.simulator import Simulator
from orl_torch.envs.stock import inventory
from orl_torch.envs.table import from_table
from orl_torch.envs.two_states import two_state

__all__ = [
    "Environment",
    "Simulator",
    "anchor_mdp",
    "collect",
    "combination_lock",
    "from_npz",
    "from_table",
    "gridworld",
    "gymnasium_table",
    "hard_coverage",
    "hard_per_step",
    "hard_stationary",
    "icu_sepsis",
    "inventory",
    "logging_policy",
    "perishable_inventory",
    "random_mdp",
    "riverswim",
    "two_state",
]
