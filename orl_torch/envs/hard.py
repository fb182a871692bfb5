"""The lower-bound instances of Yin, Bai and Wang (2021), Appendix G: bandits hidden in an MDP.

States are WAIT, GOOD, BAD and then the bandit states. Each step a waiting episode enters a
random bandit state with probability 1/H. There the best arm leads to GOOD with probability
1/2 + tau and any other with 1/2. GOOD and BAD absorb, and only GOOD pays.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import InputError, check_count, check_range, check_size
from orl_torch.envs.environment import Environment
from orl_torch.mdp import MDP
from orl_torch.planning import occupancy

WAIT, GOOD, BAD, FIRST_BANDIT = range(4)


def hard_stationary(
    horizon: int = 20, bandits: int = 4, actions: int = 3, tau: float = 0.05, seed: int = 0
) -> Environment:
    """One kernel and the same best arms throughout; GOOD pays 1 at every step."""
    kernel, initial = _bandit_steps(1, check_count("horizon", horizon), bandits, actions, tau, seed)
    rewards = torch.zeros_like(kernel[0, :, :, 0])
    rewards[GOOD] = 1
    return Environment(MDP(kernel[0], rewards, horizon, initial))


def hard_per_step(
    horizon: int = 20, bandits: int = 4, actions: int = 3, tau: float = 0.05, seed: int = 0
) -> Environment:
    """G.1, with H = horizon / 2: new best arms at each step before H, then no state changes and
    GOOD pays 1 a step."""
    if check_count("horizon", horizon, 4) % 2:
        raise InputError(f"horizon must be even, not {horizon}")
    half = horizon // 2
    kernel, initial = _bandit_steps(horizon, half, bandits, actions, tau, seed)
    kernel[half - 1 :] = torch.eye(len(initial)).unsqueeze(1)
    rewards = torch.zeros_like(kernel[..., 0])
    rewards[half - 1 :, GOOD] = 1
    return Environment(MDP(kernel, rewards, horizon, initial, per_step=True))


def hard_coverage(
    horizon: int = 22,
    d_m: float = 0.01,
    bandits: int = 4,
    actions: int = 3,
    tau: float = 0.05,
    seed: int = 0,
) -> Environment:
    """G.2: G.1 behind a gate, which action 0 opens. Three more states are START, YES and NO.

    The logging policy opens it just so often that the least-visited rewarded pair has
    occupancy `d_m`; after that it is uniform.
    """
    inner = hard_per_step(check_count("horizon", horizon, 6) - 2, bandits, actions, tau, seed).mdp
    start, yes, no = range(inner.states, inner.states + 3)
    kernel = pad(inner.kernel.to_dense(), (0, 3, 0, 0, 0, 3))
    kernel = torch.cat([kernel[:1], kernel[:1], kernel])
    kernel[:, start, 0, yes] = kernel[:, start, 1:, no] = kernel[:, no, :, no] = 1
    kernel[:, yes, :, :start] = inner.initial
    rewards = pad(inner.rewards, (0, 0, 0, 3, 2, 0))
    mdp = MDP(kernel, rewards, horizon, torch.arange(no + 1) == start, per_step=True)
    behavior = torch.full_like(rewards[0], 1 / actions)
    most = float(occupancy(inner, behavior[:start])[inner.rewards > 0].min())
    opened = check_range("d_m", d_m, 1e-12, most) / most
    behavior[start] = behavior.new_tensor([opened] + [(1 - opened) / (actions - 1)] * (actions - 1))
    return Environment(mdp, behavior)


def _bandit_steps(
    steps: int, wait: int, bandits: int, actions: int, tau: float, seed: int
) -> tuple[Tensor, Tensor]:
    """Kernels [steps, S, A, S] with a mean `wait` before the bandits, and the start [S]."""
    states = FIRST_BANDIT + check_count("bandits", bandits)
    actions = check_count("actions", actions, 2)
    check_size("the kernel", steps=steps, states=states, actions=actions, successors=states)
    best = np.random.default_rng(check_count("seed", seed, 0)).integers(
        actions, size=(steps, bandits)
    )
    edge = torch.from_numpy(check_range("tau", tau, 0, 0.5) * np.eye(actions)[best])
    initial = edge.new_tensor([1 - 1 / wait, 0, 0] + [1 / (wait * bandits)] * bandits)
    kernel = edge.new_zeros(steps, states, actions, states)
    kernel[:, WAIT] = initial
    kernel[:, GOOD, :, GOOD] = kernel[:, BAD, :, BAD] = 1
    kernel[:, FIRST_BANDIT:, :, GOOD], kernel[:, FIRST_BANDIT:, :, BAD] = 0.5 + edge, 0.5 - edge
    return kernel, initial
