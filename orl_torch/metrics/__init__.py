"""How far a fitted MDP is from the true one, for every policy or reward at once."""

from orl_torch.metrics.brackets import (
    Bracket,
    global_uniform_error,
    local_uniform_error,
    reward_free_gap,
)
from orl_torch.metrics.budget import DEFAULT_BUDGET
from orl_torch.metrics.distance import total_variation
from orl_torch.metrics.exact import (
    ConstrainedGap,
    constrained_gap,
    plugin_value,
    pointwise_error,
    suboptimality,
    task_agnostic_gap,
)

__all__ = [
    "DEFAULT_BUDGET",
    "Bracket",
    "ConstrainedGap",
    "constrained_gap",
    "global_uniform_error",
    "local_uniform_error",
    "plugin_value",
    "pointwise_error",
    "reward_free_gap",
    "suboptimality",
    "task_agnostic_gap",
    "total_variation",
]
