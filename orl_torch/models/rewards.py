"""Rewards as modules that can be trained."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from orl_torch.checks import InputError, as_floats, check_count, check_entries, check_size, name_of
from orl_torch.models.modes import evaluating


class LinearReward(nn.Module):
    """r(s, a) = features[s, a] . weights, from zero weights.

    Args:
        features: [S, A, D], or [S, D] for a reward of the state alone. Their units do not matter:
            the parameter `scaled` weighs features that are scaled to a largest size of one.
    """

    features: Tensor
    scale: Tensor

    def __init__(self, features: Any) -> None:
        super().__init__()
        table = as_floats("features", features).detach().double()
        if table.ndim not in (2, 3) or table.numel() == 0:
            raise InputError(f"features must be [S, A, D] or [S, D], not {list(table.shape)}")
        check_entries("features", table, signed=True)
        table = table if table.ndim == 3 else table.unsqueeze(1)
        largest = table.abs().amax((0, 1))
        self.register_buffer("scale", largest.masked_fill(largest == 0, 1))
        self.register_buffer("features", table / self.scale)
        self.scaled = nn.Parameter(torch.zeros_like(largest))

    @property
    def weights(self) -> Tensor:
        """[D], in the features' own units."""
        return self.scaled / self.scale

    def forward(self) -> Tensor:
        """The rewards [S, A], or [S, 1] from features of states."""
        return self.features @ self.scaled


class TabularReward(nn.Module):
    """One free reward for each of `states` x `actions` pairs, from zero."""

    def __init__(self, states: int, actions: int) -> None:
        super().__init__()
        shape = check_count("states", states), check_count("actions", actions)
        self.table = nn.Parameter(torch.zeros(shape, dtype=torch.float64))

    def forward(self) -> Tensor:
        """The rewards [S, A]."""
        return self.table


def reward_table(module: nn.Module, states: int, actions: int) -> Tensor:
    """The rewards [S, A] of a `module`, without dropout.

    It takes nothing and gives [S, A] or [S, 1]. Or, like a feature map, it takes N one-hot states
    and N one-hot actions, and gives [N] or [N, 1].
    """
    arguments = inspect.signature(module.forward).parameters.values()
    with evaluating(module):
        if any(x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD for x in arguments):
            table = _of_one_hot_pairs(module, states, actions)
        else:
            table = module()
    if not isinstance(table, Tensor) or table.shape not in ((states, actions), (states, 1)):
        found = list(table.shape) if isinstance(table, Tensor) else type(table).__name__
        raise InputError(
            f"the reward {name_of(module)} must give [{states}, {actions}], one for each state "
            f"and action, not {found}"
        )
    return table.expand(states, actions)


def _of_one_hot_pairs(module: nn.Module, states: int, actions: int) -> Tensor:
    check_size("one-hot state features", pairs=states * actions, columns=states)
    like = next(module.parameters(), torch.zeros(0))
    pairs = torch.arange(states * actions, device=like.device)
    state = one_hot(pairs // actions, states).to(like)
    action = one_hot(pairs % actions, actions).to(like)
    rewards: Tensor = module(state, action)
    return rewards.reshape(states, actions) if rewards.numel() == len(pairs) else rewards
