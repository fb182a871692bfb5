"""Ridge regressions on the inputs, and on those for each action: measurements' `Conditional`."""

from functools import cached_property

import torch
from torch import Tensor

from orl_torch.models.observed.ridge import Regression, with_intercept
from orl_torch.offline.core.probabilities import cell_means
from orl_torch.offline.nuisance.features.basis import MAX_BASIS_ROWS, basis
from orl_torch.offline.nuisance.features.trajectories import Trajectories


class RidgeMeans:
    def __init__(self, episodes: Trajectories) -> None:
        self.episodes = episodes
        self.cell = torch.zeros_like(episodes.step)

    def given_state(self, values: Tensor) -> Tensor:
        return values - self._shared.fit(values - cell_means(values, self.episodes.step))[1]

    def given_action(self, values: Tensor) -> Tensor:
        left = values - cell_means(values, self.episodes.log.action)
        left -= self.given_state(left)
        for rows, regression in self._of_actions:
            left[rows] = regression.fit(left[rows] - left[rows].mean())[1]
        return values - left

    @cached_property
    def _shared(self) -> Regression:
        x = self.episodes.x
        return Regression(basis(x) if len(x) <= MAX_BASIS_ROWS else with_intercept(x))

    @cached_property
    def _of_actions(self) -> list[tuple[Tensor, Regression]]:
        action = self.episodes.log.action
        each = ((action == own).nonzero()[:, 0] for own in action.unique())
        return [(rows, Regression(self._shared.inputs[rows])) for rows in each]
