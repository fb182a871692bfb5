"""A log, and the question asked of it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.data.counts import outcome_weights
from orl_torch.models import TabularModel

FOLDS = 5
MIN_EPISODES = 2 * FOLDS
"""With fewer, no interval is given."""


class Sample:
    """A log with its counts, which every task shares."""

    def __init__(self, log: Log) -> None:
        self.log, self.episodes = log, log.episodes
        self.model = TabularModel(log.state_labels, log.action_labels).to(log.state.device)
        self.model.fit(log).requires_grad_(False)
        self._splits: dict[int, list[tuple[Sample, Tensor]]] = {}
        self.visits = self.model.visit_counts().double()

    @cached_property
    def pair(self) -> Tensor:
        """Each row's pair [N], as `state * A + action`."""
        return self.log.state * self.model.actions + self.log.action

    @cached_property
    def weight(self) -> Tensor:
        """Each row's weight [N] as evidence of what follows its pair; zero if it shows nothing."""
        return outcome_weights(self.log, self.pair)

    @cached_property
    def outcomes(self) -> Tensor:
        """The weight of that evidence on each pair [S, A]."""
        return self.by_pair(self.weight)

    @cached_property
    def behavior(self) -> Tensor:
        """The logging policy as counted [S, A]; in a new state, the actions' overall shares."""
        counts = torch.where(self.visits.any(-1, keepdim=True), self.visits, self.visits.sum(0))
        return counts / counts.sum(-1, keepdim=True)

    def by_pair(self, values: Tensor) -> Tensor:
        """Sums [S, A] of `values` [N] over each pair's rows."""
        return self.pair.bincount(values, minlength=self.visits.numel()).view_as(self.visits)

    def splits(self, seed: int) -> list[tuple["Sample", Tensor]]:
        """For each fold of episodes, the sample of the others and the fold's own rows."""
        if seed not in self._splits:
            held = self.log.folds(FOLDS, seed) == torch.arange(FOLDS).to(self.pair).unsqueeze(-1)
            self._splits[seed] = [(Sample(self.log.select(~k)), k.nonzero()[:, 0]) for k in held]
        return self._splits[seed]


@dataclass(frozen=True)
class Task:
    """`rewards` [T, S, A] are known exactly; if None, the log's own are estimated."""

    horizon: int
    discount: float
    rewards: Tensor | None
    reward_range: tuple[float, float] | None

    def powers(self, like: Tensor) -> Tensor:
        """discount^h [H]."""
        return self.discount ** torch.arange(self.horizon).to(like)

    def paid(self, log: Log, step: Tensor) -> Tensor:
        """Each row's reward [N], if it were taken at `step`."""
        if self.rewards is None:
            assert log.reward is not None
            return log.reward.double()
        return self.rewards[step.clamp(max=len(self.rewards) - 1), log.state, log.action]
