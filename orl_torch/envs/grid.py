"""A slippery gridworld."""

import torch

from orl_torch.checks import check_count, check_range, check_size
from orl_torch.envs.environment import Environment
from orl_torch.kernels import SparseKernel
from orl_torch.mdp import MDP

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Up, right, down and left, as changes of row and column."""


def gridworld(
    horizon: int | None = 20,
    height: int = 4,
    width: int = 4,
    slip: float = 0.2,
    pictures: bool = False,
) -> Environment:
    """From the top left cell to the bottom right one, which pays 1 and ends the episode.

    State `row * width + column`. With probability `slip` a move goes in a uniformly random
    direction. A move into a wall stays put. With `pictures`, a state's features are an image
    [2, height, width] with the agent's cell in one channel and the goal's in the other.
    """
    states = check_count("height", height) * check_count("width", width, 2)
    slip = check_range("slip", slip, 0, 1)
    check_size("the kernel", states=states, actions=4, successors=4)
    cells, four = torch.arange(states), torch.arange(4)
    state, action, move = torch.cartesian_prod(cells, four, four).T
    down, right = torch.tensor(MOVES)[move].T
    row, column = (state // width + down).clamp(0, height - 1), state % width + right
    target = row * width + column.clamp(0, width - 1)
    chance = slip / 4 + (1 - slip) * (move == action).double()
    kernel = SparseKernel.from_entries((state, action, target), chance, (states, 4, states))
    goal = cells == states - 1
    pay = SparseKernel(kernel.keys, goal[kernel.index[-1]].double(), kernel.shape)
    mdp = MDP(kernel, None, horizon, initial=cells == 0, terminal=goal, transition_rewards=pay)
    if not pictures:
        return Environment(mdp)
    check_size("the pictures", states=states, channels=2, cells=states)
    channels = torch.stack([torch.eye(states), goal.expand(states, -1)], 1)
    return Environment(mdp, features=channels.view(states, 2, height, width).double())
