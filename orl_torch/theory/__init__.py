"""The papers' constructions and rates. [S] is the stationary paper and [T] the time-varying one."""

from orl_torch.theory.absorbing import absorbing, singleton_absorbing
from orl_torch.theory.decomposition import error_terms, summed_deviations, two_step_reduction
from orl_torch.theory.estimators import opema_estimate, split_estimate
from orl_torch.theory.rates import (
    Rate,
    anchor_rate,
    global_lower_rate,
    global_upper_rate,
    local_radius,
    local_rate,
    minimal_occupancy,
    pointwise_rate,
    reward_free_rate,
    simulation_lemma,
    suboptimality_rate,
    task_agnostic_rate,
)

__all__ = [
    "Rate",
    "absorbing",
    "anchor_rate",
    "error_terms",
    "global_lower_rate",
    "global_upper_rate",
    "local_radius",
    "local_rate",
    "minimal_occupancy",
    "opema_estimate",
    "pointwise_rate",
    "reward_free_rate",
    "simulation_lemma",
    "singleton_absorbing",
    "split_estimate",
    "suboptimality_rate",
    "summed_deviations",
    "task_agnostic_rate",
    "two_step_reduction",
]
