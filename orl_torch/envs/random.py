"""Random MDPs."""

import numpy as np
import torch

from orl_torch.checks import check_count, check_range, check_size
from orl_torch.envs.environment import Environment
from orl_torch.kernels import SparseKernel
from orl_torch.mdp import MDP


def random_mdp(
    horizon: int | None = 20,
    states: int = 20,
    actions: int = 4,
    successors: int | None = None,
    concentration: float = 1.0,
    per_step: bool = False,
    seed: int = 0,
) -> Environment:
    """Dirichlet rows, uniform rewards in [0, 1] and a uniform start.

    With `successors`, each row has that many random next states and the kernel is sparse.
    """
    rng = np.random.default_rng(check_count("seed", seed, 0))
    states, actions = check_count("states", states), check_count("actions", actions)
    width = states if successors is None else min(states, check_count("successors", successors))
    steps = check_count("horizon", horizon) if per_step else 1
    check_size("the kernel", steps=steps, states=states, actions=actions, successors=width)
    pairs = (steps, states, actions) if per_step else (states, actions)
    alpha = np.full(width, check_range("concentration", concentration, 1e-6))
    rows, rewards = torch.from_numpy(rng.dirichlet(alpha, pairs)), rng.random(pairs)
    if successors is None:
        return Environment(MDP(rows, rewards, horizon, per_step=per_step))
    # Sorted draws plus their ranks are distinct, without a permutation of all states a row.
    columns = np.sort(rng.integers(states - width + 1, size=(rewards.size, width))) + range(width)
    keys = torch.from_numpy(columns) + states * torch.arange(rewards.size).unsqueeze(-1)
    kernel = SparseKernel(keys.flatten(), rows.flatten(), (*pairs, states))
    return Environment(MDP(kernel, rewards, horizon, per_step=per_step))
