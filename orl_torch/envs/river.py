"""RiverSwim: a small sure reward downstream and a large one against the current."""

import torch

from orl_torch.checks import check_count, check_size
from orl_torch.envs.environment import Environment
from orl_torch.kernels import SparseKernel
from orl_torch.mdp import MDP

LEFT, RIGHT = 0, 1


def riverswim(horizon: int | None = 20, states: int = 6) -> Environment:
    """A chain that starts at its left end, where swimming left pays 0.005.

    Swimming left always works. Swimming right moves right, stays and drifts left with
    probabilities 0.35, 0.6 and 0.05; at the left end it moves with 0.6, and at the right end it
    pays 1 and stays with 0.6. The logging policy swims right four times in five.
    """
    check_size("the kernel", states=check_count("states", states, 2), entries=4)
    state = torch.arange(states).unsqueeze(-1).expand(-1, 4)
    action = torch.tensor([LEFT, RIGHT, RIGHT, RIGHT]).expand(states, -1)
    target = (state + torch.tensor([-1, -1, 0, 1])).clamp(0, states - 1)
    chance = torch.tensor([1, 0.05, 0.6, 0.35], dtype=torch.float64).repeat(states, 1)
    chance[0, 1:], chance[-1, 1:] = chance.new_tensor([[0, 0.4, 0.6], [0.4, 0.6, 0]])
    index = [axis.flatten() for axis in (state, action, target)]
    kernel = SparseKernel.from_entries(index, chance.flatten(), (states, 2, states))
    rewards = chance.new_zeros(states, 2)
    rewards[0, LEFT], rewards[-1, RIGHT] = 0.005, 1
    mdp = MDP(kernel, rewards, horizon, initial=state[:, 0] == 0)
    return Environment(mdp, behavior=chance.new_tensor([0.2, 0.8]).repeat(states, 1))
