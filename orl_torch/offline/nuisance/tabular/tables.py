"""A log of states, diagnosed, with a shrunk table for each fold."""

from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.problem import Problem
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.controls.adjustment import adjusted
from orl_torch.offline.nuisance.tabular.conditional import CellMeans
from orl_torch.offline.nuisance.tabular.diagnostics import diagnose_table, follows_logged_steps
from orl_torch.offline.nuisance.tabular.table import Table


class Fold(NamedTuple):
    """Held-out `rows`, and the `table` that was fitted without them."""

    rows: Tensor
    table: Table


class Tables(Problem):
    """`per_step` keeps the steps apart even if the log does not show that they differ.

    Attributes:
        whole: the table of all the episodes.
    """

    def __init__(
        self, episodes: Episodes, task: Task, known: Diagnosis, per_step: bool = False
    ) -> None:
        self.episodes = episodes
        self.asked = task
        self.task = task.within(known.time_limit)
        self.whole = Table(episodes, self.task)
        known = known._replace(late=int((episodes.first & episodes.late).sum()))
        if follows_logged_steps(self.whole):
            self.episodes = Episodes(episodes.log.select(~episodes.late), episodes.seed)
            self.whole = Table(self.episodes, self.task)
            known = known._replace(left_out=True)
        self.range = self.task.return_range(self.episodes.log)
        self.episodes, self.effects, known = adjusted(
            self.episodes, self.task, CellMeans(self.episodes), known
        )
        if self.episodes.controls:
            self.whole = Table(self.episodes, self.task)
        self.diagnosis = diagnose_table(self.whole, known)
        self.per_step = per_step or self.diagnosis.per_step
        if self.per_step:
            self.whole = self._fitted(self.episodes)
        self.availability = self.whole.availability

    def table(self, fold: int | None) -> Table:
        """As fitted without `fold`, or to all the episodes."""
        return self.whole if fold is None else self.folds[fold].table

    @cached_property
    def folds(self) -> list[Fold]:
        episodes = self.episodes
        if episodes.too_few:
            return [Fold(episodes.held_out(0), self.whole)]
        return [
            Fold(episodes.held_out(k), self._fitted(episodes.without(k))) for k in episodes.folds
        ]

    def _fitted(self, episodes: Episodes) -> Table:
        return Table(episodes, self.task, self.per_step, self.diagnosis.history_matters)
