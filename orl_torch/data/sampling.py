"""Seeded logs drawn from a known MDP, on its device."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_indices,
    check_count,
    check_size,
    refuse,
    sum_tolerance,
)
from orl_torch.data.log import Log
from orl_torch.data.relabelling import NO_STATE
from orl_torch.kernels.axes import at_step
from orl_torch.kernels.categorical import DenseCategorical
from orl_torch.mdp import MDP
from orl_torch.planning import occupancy


@torch.no_grad()
def sample(mdp: MDP, policy: Any, episodes: int, seed: int = 0) -> Log:
    """Run `policy`, [S, A] or [T, S, A], for `episodes` episodes, with realised rewards.

    An episode stops when it terminates; one that reaches the horizon is marked truncated. Without
    a horizon, each step is the last with probability 1 - discount, and is then marked so too.
    """
    policy, episodes = mdp.as_policy(policy), check_count("episodes", episodes)
    if policy.ndim > 3:
        raise InputError(f"sampling needs one policy, not a batch {list(policy.shape[:-3])}")
    simulator = _Simulator(mdp, seed)
    steps = mdp.horizon or math.ceil(occupancy(mdp, policy).sum())  # refuses one that never ends
    check_size("the log", episodes=episodes, steps=steps)
    episode, state = simulator.start(episodes)
    rows = []
    for step in itertools.count():
        if step == 0 or policy.shape[:-2].numel() > 1:
            choose = DenseCategorical(at_step(policy, step))
        action = choose(state, simulator.generator)
        last = simulator.is_last(step, episode)
        rows.append({"episode": episode, "last": last, **simulator.move(step, state, action)})
        going = ~(rows[-1]["terminated"] | last)
        episode, state = episode[going], rows[-1]["next_state"][going]
        if len(episode) == 0:
            break
    order = torch.cat([row["episode"] for row in rows]).argsort(stable=True)
    columns = {name: torch.cat([row.pop(name) for row in rows])[order] for name in list(rows[0])}
    return simulator.log(columns, last=columns.pop("last"))


@torch.no_grad()
def sample_pairs(mdp: MDP, pairs: Any, samples: int, seed: int = 0) -> Log:
    """A generative model: `samples` one-row episodes from each of `pairs` [K, 2], as (s, a).

    Where the kernel or the rewards vary over time, each pair is drawn at every step.
    """
    pairs, samples = (
        as_pairs("pairs", pairs, mdp.states, mdp.actions),
        check_count("samples", samples),
    )
    simulator = _Simulator(mdp, seed)
    steps = max(mdp.kernel.steps, mdp.rewards.shape[:-2].numel())
    check_size("the log", pairs=len(pairs), samples=samples, steps=steps)
    states, actions = pairs.to(mdp.device).T
    usable = mdp.live.reshape(-1, mdp.states, mdp.actions)[:steps, states, actions].all(0)
    refuse(~usable, "pairs", "is masked or terminal")
    state, action = states.repeat_interleave(samples), actions.repeat_interleave(samples)
    rows = [simulator.move(step, state, action) for step in range(steps)]
    columns = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    episode = torch.arange(len(columns["state"]), device=mdp.device)
    return simulator.log({"episode": episode, **columns}, last=True)


def as_pairs(name: str, pairs: Any, states: int, actions: int) -> Tensor:
    """`pairs` as indices [K, 2] of (state, action)."""
    indices = as_indices(name, pairs)
    if indices.ndim != 2 or indices.shape[1] != 2 or len(indices) == 0:
        raise InputError(f"{name} must be [K, 2], not {list(indices.shape)}")
    outside = indices >= indices.new_tensor([states, actions])
    refuse(outside, name, f"is outside {states} states and {actions} actions", indices)
    return indices


class _Simulator:
    """Moves many episodes of one MDP a step at a time."""

    def __init__(self, mdp: MDP, seed: int) -> None:
        if mdp.batch_shape:
            raise InputError(f"sampling needs one MDP, not a batch {list(mdp.batch_shape)}")
        mdp.settled()  # refuses a stale copy
        self.mdp = mdp
        self.generator = torch.Generator(mdp.device).manual_seed(check_count("seed", seed, 0))

    def start(self, episodes: int) -> tuple[Tensor, Tensor]:
        """The ids and first states of the episodes that do not begin in a terminal state."""
        episode = torch.arange(episodes, device=self.mdp.device)
        state = DenseCategorical(self.mdp.initial)(torch.zeros_like(episode), self.generator)
        going = ~self.mdp.terminal[state]
        if not going.any():
            raise InputError("every episode began in a terminal state, so the log has no rows")
        return episode[going], state[going]

    def is_last(self, step: int, episodes: Tensor) -> Tensor:
        """Whether each of `episodes` is cut off after `step`."""
        if self.mdp.horizon is not None:
            return torch.full_like(episodes, step + 1 == self.mdp.horizon, dtype=torch.bool)
        return self._luck(episodes) >= self.mdp.discount

    def move(self, step: int, state: Tensor, action: Tensor) -> dict[str, Tensor]:
        """One log row for each pair. Steps come in order, from 0."""
        mdp, steps = self.mdp, torch.full_like(state, step)
        next_state = self._next_states(step, state * mdp.actions + action)
        lost = next_state == NO_STATE
        reward = at_step(mdp.pair_rewards, step).reshape(mdp.states, -1)[state, action]
        if mdp.transition_rewards is not None:
            paid = mdp.transition_rewards.entries(steps, state, action, next_state.clamp(min=0))
            reward = reward + paid.masked_fill(lost, 0)
        if mdp.terminal_values is not None:
            ends = ~lost & (mdp.terminal[next_state] | (step + 1 == mdp.horizon))
            reward = reward + mdp.discount * mdp.terminal_values[next_state] * ends
        return {
            "step": steps,
            "state": state,
            "action": action,
            "reward": reward,
            "next_state": next_state,
            "terminated": lost | mdp.terminal[next_state],
        }

    def log(self, columns: dict[str, Tensor], last: Tensor | bool) -> Log:
        truncated = ~columns["terminated"] & last
        states, actions = self.mdp.states, self.mdp.actions
        return Log(**columns, truncated=truncated, state_labels=states, action_labels=actions)

    def _luck(self, like: Tensor) -> Tensor:
        return torch.rand(
            like.shape, generator=self.generator, dtype=torch.float64, device=like.device
        )

    def _next_states(self, step: int, rows: Tensor) -> Tensor:
        if step < self.mdp.kernel.steps:
            kernel = self.mdp.kernel.at(step)
            self._draw, mass = kernel.sampler(), kernel.mass().flatten()
            self._survival = mass.masked_fill(mass >= 1 - sum_tolerance(mass.dtype), 1)
        going, next_state = self._luck(rows) < self._survival[rows], torch.full_like(rows, NO_STATE)
        next_state[going] = self._draw(rows[going], self.generator)
        return next_state
