"""An environment with continuous states, whose policies are valued by simulation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import check_count, check_horizon, check_size
from orl_torch.data import NO_STATE, Column, Log, Observations
from orl_torch.offline.nuisance.targets import as_policy

Rng = np.random.Generator


class Simulated(NamedTuple):
    """A mean return over simulated episodes, and its standard error."""

    value: float
    standard_error: float


@dataclass(frozen=True)
class Simulator:
    """States are NumPy arrays [n, d]. Entries past the named `columns` are hidden from the log.

    Attributes:
        start: (rng, n) gives first states.
        step: (rng, states, actions [n], step) gives next states, rewards [n] and endings [n].
        logger: (states) gives the logging policy's chances [n, A].
    """

    columns: tuple[str, ...]
    action_labels: tuple[str, ...]
    horizon: int
    start: Callable[[Rng, int], Any]
    step: Callable[[Rng, Any, Any, int], tuple[Any, Any, Any]]
    logger: Callable[[Any], Any]

    def sample(self, episodes: int, seed: int = 0, propensities: bool = False) -> Log:
        """A log of observations under its own logging policy."""
        rows = zip(*self._rows(None, episodes, np.random.default_rng([seed, 0])), strict=True)
        episode, step, x, action, chance, reward, ended = map(np.concatenate, rows)
        order = np.argsort(episode, kind="stable")
        last, state = np.diff(episode[order], append=-1) != 0, np.arange(len(order))
        return Log(
            episode[order],
            state,
            action[order],
            np.where(last, NO_STATE, state + 1),
            reward[order],
            step[order],
            ended[order],
            last & ~ended[order],
            action_labels=self.action_labels,
            propensity=chance[order] if propensities else None,
            observations=self._shown(x[order]),
            pretreatment=self.columns,
        )

    def value(
        self, policy: Any = None, discount: float = 1.0, episodes: int = 20_000, seed: int = 0
    ) -> Simulated:
        """Of a `Policy`, a `Learned` or a function of (rows, step); by default, the logger's."""
        if policy is not None:
            columns = tuple(map(Column, self.columns))
            policy = as_policy(policy, self.action_labels, self.horizon, columns).chances
        returns, rng = np.zeros(episodes), np.random.default_rng([seed, 1])
        for episode, step, _, _, _, reward, _ in self._rows(policy, episodes, rng):
            returns[episode] += discount**step * reward
        return Simulated(float(returns.mean()), float(returns.std() / episodes**0.5))

    def _rows(
        self, policy: Callable[[Observations, Tensor], Tensor] | None, episodes: int, rng: Rng
    ) -> Iterator[tuple[Any, ...]]:
        sizes = {"episodes": check_count("episodes", episodes), "columns": len(self.columns)}
        check_size("the episodes", steps=check_horizon(self.horizon), **sizes)
        x, episode = self.start(rng, episodes), np.arange(episodes)
        for h in range(self.horizon):
            step = np.full(len(x), h)
            chances = (
                policy(self._shown(x), torch.tensor(step)).numpy() if policy else self.logger(x)
            )
            action = (chances.cumsum(1)[:, :-1] <= rng.random((len(x), 1))).sum(1)
            following, reward, ended = self.step(rng, x, action, h)
            yield episode, step, x, action, chances[np.arange(len(x)), action], reward, ended
            x, episode = following[~ended], episode[~ended]
            if not len(x):
                return

    def _shown(self, x: Any) -> Observations:
        values = torch.tensor(x[:, : len(self.columns)], dtype=torch.float64)
        return Observations(tuple(map(Column, self.columns)), values)


def softmax(*scores: Any) -> Any:
    """Chances [n, A] from each action's scores, [n] or one number."""
    odds = np.exp(np.column_stack(np.broadcast_arrays(*scores)))
    return odds / odds.sum(1, keepdims=True)
