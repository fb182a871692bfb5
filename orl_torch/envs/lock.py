"""A combination lock, whose far states a logger that acts at random next to never reaches."""

import numpy as np
import torch

from orl_torch.checks import check_count, check_range, check_size
from orl_torch.envs.environment import Environment
from orl_torch.mdp import MDP


def combination_lock(
    horizon: int | None = 30, states: int = 12, actions: int = 3, slip: float = 0.05, seed: int = 0
) -> Environment:
    """A chain that starts in state 0, where one secret action a state leads on.

    With chance `slip` that action stays put instead. Any other leads back to the start. In the
    last state the secret action stays there, and it alone pays 1.
    """
    states, actions = check_count("states", states, 2), check_count("actions", actions, 2)
    check_size("the kernel", states=states, actions=actions, successors=states)
    state, slip = torch.arange(states), check_range("slip", slip, 0, 1)
    secret = np.random.default_rng(check_count("seed", seed, 0)).integers(actions, size=states)
    right, places = torch.eye(actions).double()[secret], torch.eye(states).double()
    onward = places[(state + 1).clamp(max=states - 1)].lerp(places, slip)
    kernel = torch.where(right.bool().unsqueeze(-1), onward.unsqueeze(1), places[0])
    return Environment(MDP(kernel, right * places[-1].unsqueeze(-1), horizon, places[0]))
