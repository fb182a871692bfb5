"""The feature map that ships with the product."""

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, check_count


class MLP(nn.Module):
    """State features [..., state_dim] and action features [..., action_dim] to convex weights.

    State features of more axes, such as images, are flattened to `state_dim` numbers. A model has
    it standardise them, so their units do not matter.
    """

    centre: Tensor
    spread: Tensor

    def __init__(
        self, state_dim: int, action_dim: int, anchors: int = 8, hidden: int = 64, layers: int = 2
    ) -> None:
        super().__init__()
        sizes = {"state_dim": state_dim, "action_dim": action_dim, "anchors": anchors}
        sizes |= {"hidden": hidden, "layers": layers}
        self.sizes = {name: check_count(name, size) for name, size in sizes.items()}
        self.net = nn.Sequential()
        for width in [state_dim + action_dim] + [hidden] * (layers - 1):
            self.net.extend([nn.Linear(width, hidden), nn.SiLU()])
        self.net.extend([nn.Linear(hidden, anchors), nn.Softmax(-1)])
        self.register_buffer("centre", torch.zeros(state_dim))
        self.register_buffer("spread", torch.ones(state_dim))
        self.double()

    def standardise(self, states: Tensor) -> None:
        """Centre and scale inputs by the statistics of `states` [S, ...]."""
        states = states.reshape(len(states), -1).to(self.centre)
        if states.shape[1] != len(self.centre):
            raise InputError(
                f"state_dim is {len(self.centre)}, but a state has {states.shape[1]} features"
            )
        spread, centre = torch.std_mean(states, 0, correction=0)
        self.centre, self.spread = centre, spread.masked_fill(spread <= 1e-12 * centre.abs(), 1)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        state = state.reshape(*action.shape[:-1], len(self.centre))
        weights: Tensor = self.net(torch.cat([(state - self.centre) / self.spread, action], -1))
        return weights
