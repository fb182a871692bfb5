"""A log made ready for one task, and the one routine that cross-fits on it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor

from orl_torch.offline.core.controls import ControlEffects
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.task import Task


class Candidate(NamedTuple):
    """A policy to hand over, and the policy that stands in for it in each fold."""

    policy: Any
    by_fold: list[Any]


class Problem:
    """What fits and intervals both need to know.

    Attributes:
        asked: the task as it was asked.
        task: the same, stopped at any time limit.
        range: the least and the most [2, H+1] that can be earned from each step on.
        effects: those of any controls, which the episodes' rewards then lack.
        is_scored: whether policies will be valued, so that each fold needs one of its own.
    """

    episodes: Episodes
    asked: Task
    task: Task
    diagnosis: Diagnosis
    range: Tensor
    effects: ControlEffects | None
    is_scored: bool

    @property
    def fitted_folds(self) -> list[int | None]:
        """The folds that are left out in turn, and last None, for the fit to the whole log."""
        if self.episodes.too_few or not self.is_scored:
            return [None]
        return [*self.episodes.folds, None]

    @property
    def cut_short(self) -> Tensor:
        """The rows [N] after which a record breaks off, though the task goes on."""
        episodes = self.episodes
        goes_on = (episodes.step < self.task.horizon - 1) & ~episodes.log.terminated
        return goes_on & ~episodes.follows.roll(-1)

    @cached_property
    def dropout(self) -> Tensor:
        """The share [A] of each action's rows that are cut short before the log's last step.

        It is NaN for an action with no row that could have been.
        """
        episodes = self.episodes
        last = min(self.task.horizon, len(episodes.by_step)) - 1
        exposed = (episodes.step < last) & ~episodes.log.terminated
        action = episodes.log.action[exposed]
        cut = action.bincount(self.cut_short[exposed].double(), episodes.actions)
        return cut / action.bincount(None, episodes.actions)

    def cross_fit(self, fit: Callable[[int | None], Any]) -> Candidate:
        """What `fit` makes of the episodes outside each fold, and then of all of them."""
        *by_fold, whole = map(fit, self.fitted_folds)
        return Candidate(whole, by_fold or [whole])

    def fixed(self, policy: Any) -> Candidate:
        """A policy that owes nothing to the log's outcomes, so that every fold can use it."""
        return Candidate(policy, [policy for _ in self.episodes.folds])
