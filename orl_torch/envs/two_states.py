"""The time-varying MDP simulated by Yin, Bai and Wang (2021), Appendix I."""

import numpy as np

from orl_torch.checks import check_count, check_size
from orl_torch.envs.environment import Environment
from orl_torch.mdp import MDP

KERNELS = np.array(
    [
        [[[1, 0], [0.5, 0.5]], [[0, 1], [0.25, 0.75]]],
        [[[1, 0], [0.75, 0.25]], [[0, 1], [0.5, 0.5]]],
    ]
)
"""[2, S, A, S]. Action 0 stays. Action 1 is a fair coin in one state and sticky in the other."""


def two_state(horizon: int = 20, seed: int = 100) -> Environment:
    """Each step draws one of two kernels, and each pair's reward from 1/4, 2/4, 3/4 and 1.

    The paper gives neither its draws nor its start; ours is uniform.
    """
    check_size("the kernel", steps=check_count("horizon", horizon), entries=8)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    draws = rng.integers(4, size=(horizon, 5))  # a row a step: longer horizons extend shorter ones
    rewards = (1 + draws[:, 1:].reshape(horizon, 2, 2)) / 4
    return Environment(MDP(KERNELS[draws[:, 0] % 2], rewards, horizon, per_step=True))
