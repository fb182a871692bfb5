"""Model-based offline reinforcement learning on finite-horizon MDPs."""

from orl_torch import envs
from orl_torch.checks import InputError
from orl_torch.data import (
    Log,
    read_log,
    read_policy,
    read_rewards,
    sample,
    sample_pairs,
    write_policy,
)
from orl_torch.kernels import (
    DenseKernel,
    Kernel,
    LowRankKernel,
    SharedRowKernel,
    SparseKernel,
    SumKernel,
)
from orl_torch.mdp import MDP
from orl_torch.metrics import (
    Bracket,
    global_uniform_error,
    local_uniform_error,
    pointwise_error,
    reward_free_gap,
    suboptimality,
    task_agnostic_gap,
    total_variation,
)
from orl_torch.models import Multiplicative, TabularModel, TransitionModel, load
from orl_torch.planning import Solution, evaluate, occupancy, plan

__all__ = [
    "MDP",
    "Bracket",
    "DenseKernel",
    "InputError",
    "Kernel",
    "Log",
    "LowRankKernel",
    "Multiplicative",
    "SharedRowKernel",
    "Solution",
    "SparseKernel",
    "SumKernel",
    "TabularModel",
    "TransitionModel",
    "envs",
    "evaluate",
    "global_uniform_error",
    "load",
    "local_uniform_error",
    "occupancy",
    "plan",
    "pointwise_error",
    "read_log",
    "read_policy",
    "read_rewards",
    "reward_free_gap",
    "sample",
    "sample_pairs",
    "suboptimality",
    "task_agnostic_gap",
    "total_variation",
    "write_policy",
]
