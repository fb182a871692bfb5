"""Cross-fitting: each episode is judged by a table, and a policy, from the other episodes."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.offline.diagnostics import (
    Diagnosis,
    diagnose,
    follows_logged_steps,
    has_wrong_propensities,
    without_time_limit,
)
from orl_torch.offline.duplicates import repeated_episodes
from orl_torch.offline.episodes import Episodes
from orl_torch.offline.leakage import leaks
from orl_torch.offline.table import Table
from orl_torch.offline.task import Task


class Fold(NamedTuple):
    """Held-out `rows`, and the `table` that was fitted without them."""

    rows: Tensor
    table: Table


class Candidate(NamedTuple):
    """A policy [H, S, A] to hand over, and the policy that stands in for it in each fold."""

    policy: Tensor
    by_fold: list[Tensor]

    @property
    def fixed(self) -> bool:
        """Whether every fold has the policy itself."""
        return all(one is self.policy or one.equal(self.policy) for one in self.by_fold)


class CrossFit:
    """A log made ready for one task: diagnosed, split and fitted.

    `per_step` keeps the steps apart even if the log does not show that they differ.
    """

    def __init__(
        self, episodes: Episodes, task: Task, known: Diagnosis, seed: int, per_step: bool = False
    ) -> None:
        self.episodes, self.task, self.seed = episodes, task.within(known.time_limit), seed
        self.asked = task  # before any time limit
        self.whole = Table(episodes, self.task)
        known = known._replace(late=int((episodes.first & episodes.late).sum()))
        if follows_logged_steps(self.whole):
            self.episodes = episodes = Episodes(episodes.log.select(~episodes.late))
            self.whole, known = Table(episodes, self.task), known._replace(left_out=True)
        self.diagnosis = diagnose(self.whole, known)
        self.per_step = per_step or self.diagnosis.per_step
        if self.per_step:
            self.whole = self._table(episodes)
        self.offers = self.whole.offers
        self.range = self.task.return_range(episodes.log)

    @cached_property
    def folds(self) -> list[Fold]:
        """With too few episodes to split, there is one, which is judged in sample."""
        if self.episodes.too_few:
            return [Fold(torch.arange(len(self.episodes.log)), self.whole)]
        return [Fold(rows, self._table(rest)) for rows, rest in self.episodes.splits(self.seed)]

    def given(self, policy: Tensor) -> Candidate:
        """A policy [H, S, A] that owes nothing to the log's outcomes."""
        policy = policy[: self.task.horizon]
        return Candidate(policy, [policy] * len(self.folds))

    def learned(self, plan: Callable[[Table], Tensor]) -> Candidate:
        """What `plan` makes of each fold's table and, last, of the whole log's."""
        by_fold = [plan(fold.table) for fold in self.folds]
        return Candidate(by_fold[0] if self.episodes.too_few else plan(self.whole), by_fold)

    def _table(self, episodes: Episodes) -> Table:
        return Table(episodes, self.task, self.per_step, self.diagnosis.history_matters)


def prepare(log: Log, sceptical: bool = True) -> tuple[Episodes, Diagnosis]:
    """The work that all tasks share. If `sceptical`, wrong propensities give way to fitted ones."""
    log.require_states("this learner or estimator, when called directly,")
    log, known = screened(log, sceptical)
    return Episodes(log), known


def screened(log: Log, sceptical: bool) -> tuple[Log, Diagnosis]:
    """The log without endings at a time limit and, if `sceptical`, without wrong propensities."""
    wrong = has_wrong_propensities(log)
    questions, contradicted = leaks(log, use_propensities=not wrong)
    if copies := repeated_episodes(log):
        questions = (copies,)  # copies would make any column look telling
    log, limit = without_time_limit(log)
    if replaced := sceptical and (wrong or contradicted):
        log = copy.copy(log)
        log.propensity = None
    return log, Diagnosis(time_limit=limit, wrong_propensities=replaced, questions=questions)
