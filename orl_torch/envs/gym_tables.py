"""Gymnasium's toy-text environments, read from their transition tables."""

from typing import Any

import torch

from orl_torch.checks import InputError
from orl_torch.envs.environment import Environment, require
from orl_torch.kernels import SparseKernel
from orl_torch.mdp import MDP


def gymnasium_table(name: str, horizon: int | None = 100, **options: Any) -> Environment:
    """The environment `gymnasium.make(name, **options)`, with one more state as the sink.

    Gymnasium ends episodes on transitions, so those lead to the sink. Where a next state is
    listed with several rewards, it pays their mean.
    """
    env = _make(name, options)
    sink, actions = len(env.P), len(env.P[0])
    outcomes = [
        (state, action, sink if done else target, chance, reward)
        for state, row in env.P.items()
        for action, listed in row.items()
        for chance, target, reward, done in listed
        if chance > 0
    ]
    *index, chance, reward = torch.tensor(outcomes, dtype=torch.float64).T
    shape = (sink + 1, actions, sink + 1)
    kernel = SparseKernel.from_entries(index, chance, shape)
    paid = SparseKernel.from_entries(index, chance * reward, shape)
    pay = SparseKernel(kernel.keys, paid.values / kernel.values, shape)
    initial, terminal = [*env.initial_state_distrib, 0], torch.arange(sink + 1) == sink
    return Environment(
        MDP(kernel, None, horizon, initial, terminal=terminal, transition_rewards=pay)
    )


def _make(name: str, options: dict[str, Any]) -> Any:
    require("gymnasium", "gymnasium")
    import gymnasium

    try:
        env = gymnasium.make(name, **options).unwrapped
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(f"Gymnasium cannot make {name!r}: {error}") from error
    if not hasattr(env, "P") or not hasattr(env, "initial_state_distrib"):
        raise InputError(f"{name} has no transition table: use a toy-text environment")
    if getattr(env, "fickle_passenger", False):
        raise InputError(f"the transition table of {name} leaves out its fickle passenger")
    return env
