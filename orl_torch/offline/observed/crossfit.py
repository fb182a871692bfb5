"""A log of observations made ready for one task, and the policies that are judged on it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_count, check_horizon, check_range
from orl_torch.data import Log
from orl_torch.data.ordering import PUNCTUAL
from orl_torch.data.origins import sketch
from orl_torch.models.observed import Steps
from orl_torch.offline.crossfit import screened
from orl_torch.offline.diagnostics import Diagnosis
from orl_torch.offline.observed.diagnostics import check_rare_categories, diagnose, unused_text
from orl_torch.offline.observed.trajectories import Trajectories
from orl_torch.offline.scores import Scored
from orl_torch.offline.task import Task, check_reward_range
from orl_torch.policies import Policy
from orl_torch.policies.behavior import Behavior
from orl_torch.policies.observed import Clone, ObservedPolicy

MAX_HORIZON = 10_000
INPUTS_AT_ONCE = 2**22
NO_REWARDS = "the log has no rewards: name them in columns.reward"
ROWS_LEARNED_FROM, ROWS_TIMES_STEPS = (2**15, 2**18), 2**24
"""A policy is fitted to at most so many rows: the more steps, the fewer. All rows value it."""


class Lesson(NamedTuple):
    """What a learner may see. Only the one from the `whole` log is handed over."""

    data: Steps
    behavior: Behavior
    task: Task
    steps_differ: bool
    seed: int
    whole: bool
    next_state: Tensor
    pooled: bool

    def within_allowed(self, chances: Tensor, step: int, rows: Tensor) -> Tensor:
        """The logger's `chances` [n, A] after `rows`, within a table's mask for `step`."""
        if (mask := self.task.allowed) is None:
            return chances
        allowed = mask[min(step, len(mask) - 1), self.next_state[rows]]
        return torch.where((chances * allowed).any(-1, keepdim=True), chances * allowed, chances)

    @property
    def actions(self) -> int:
        return len(self.behavior.cutoff)


class Candidate(NamedTuple):
    """A policy to hand over, and the policy that stands in for it in each fold."""

    policy: Policy
    by_fold: list[Policy]


class CrossFit:
    """Diagnosed and split. If `sceptical`, wrong propensities give way to fitted ones.

    With `refuse_unused`, each column is one that the user named, so it is used or refused.
    """

    pooled = False
    """Whether a table's own tests found even its few steps to be alike."""
    logged: Scored | None = None
    """The logging policy's scores, once something has needed them."""

    def __init__(
        self,
        log: Log,
        horizon: int,
        discount: float = 1.0,
        reward_range: Any = None,
        seed: int = 0,
        sceptical: bool = True,
        refuse_unused: bool = True,
    ) -> None:
        if log.reward is None:
            raise InputError(NO_REWARDS)
        if (horizon := check_horizon(horizon)) > MAX_HORIZON:
            raise InputError(f"with observations, the horizon is at most {MAX_HORIZON:,} steps")
        discount = check_range("discount", discount, 0, 1)
        task = Task(horizon, discount, None, check_reward_range(log, reward_range))
        whole, (log, known) = log, screened(log, sceptical)
        self.horizon, self.task = horizon, task.within(known.time_limit)
        log, known = _punctual(log, known)
        self.episodes = episodes = Trajectories(log, check_count("seed", seed, 0))
        known = known._replace(unused=unused_text(episodes)) if refuse_unused else known
        check_rare_categories(episodes)
        self.diagnosis, self.range = diagnose(episodes, known), self.task.return_range(whole)

    def lesson(self, fold: int | None) -> Lesson:
        """From the episodes outside `fold`, or from all."""
        episodes, (fewest, most) = self.episodes, ROWS_LEARNED_FROM
        rows = episodes.training(fold, min(max(ROWS_TIMES_STEPS // self.horizon, fewest), most))
        context = self.task, self.diagnosis.steps_differ, episodes.seed, fold is None
        rows, logger = episodes.deconfounded(rows), episodes.logger(fold)
        return Lesson(
            episodes.steps(rows), logger, *context, episodes.log.next_state[rows], self.pooled
        )

    def lessons(self) -> Iterator[list[Lesson]]:
        """Each fold's and then the whole log's: all at once, or singly if they are large."""
        folds = [*self._folds(), None]
        if self.episodes.x.numel() <= INPUTS_AT_ONCE:
            yield list(map(self.lesson, folds))
        else:
            yield from ([self.lesson(fold)] for fold in folds)

    def made(self, kind: type[ObservedPolicy], fold: int | None, *own: Any) -> ObservedPolicy:
        """A policy of this log's columns and actions."""
        log, logger = self.episodes.log, self.episodes.logger(fold)
        shared = log.action_labels, self.horizon, self.episodes.encoder, logger
        return kind(*shared, *own, headers=log.headers)

    def marked(self, policy: Any) -> Any:
        """`policy` with a sketch of this log, so that it is never valued on it."""
        return replace(policy, sketch=sketch(self.episodes.log, policy.columns))

    def each(self, make: Callable[[int | None], Any]) -> tuple[Any, list[Any]]:
        """What `make` gives for the whole log, and for each fold."""
        by_fold = list(map(make, self._folds()))
        whole = make(None)
        return whole, by_fold or [whole]

    def _folds(self) -> range:
        return range(0 if self.episodes.too_few else self.episodes.folds)

    def clone(self, action: int | None = None) -> Candidate:
        """The logging policy, but with any `action` wherever that is on offer."""
        return Candidate(*self.each(lambda fold: self.made(Clone, fold, action)))

    def chances(self, candidate: Candidate) -> Tensor:
        """Each row's [N, A], from the policy of its fold. They are zero past the horizon."""
        episodes, found = self.episodes, torch.zeros_like(self.episodes.chances)
        for rows, policy in zip(self._judged, candidate.by_fold, strict=True):
            step = episodes.step[rows]
            if isinstance(policy, ObservedPolicy) and policy.encoder is episodes.encoder:
                found[rows] = policy.at(episodes.x[rows], step, episodes.offered[rows])
            else:
                found[rows] = policy.chances(episodes.observations.select(rows), step)
        return found

    @cached_property
    def _judged(self) -> list[Tensor]:
        each = map(self.episodes.held_out, range(self.episodes.folds))
        return [rows[self.episodes.step[rows] < self.task.horizon] for rows in each]


def _punctual(log: Log, known: Diagnosis) -> tuple[Log, Diagnosis]:
    """If most episodes start at the first step, the others' stages would be mistaken for theirs."""
    late = log.episode_index[log.is_first & (log.step > log.step.min())]
    left_out = 0 < len(late) <= (1 - PUNCTUAL) * log.episodes
    log = log.select(~torch.isin(log.episode_index, late)) if left_out else log
    return log, known._replace(late=len(late), left_out=left_out)


def refuse_tables(**given: Any) -> None:
    """Refuse the options that are indexed by state."""
    for name in (name for name, value in given.items() if value is not None):
        raise InputError(f"{name} is by state, so it needs a log of states and not of observations")


def refuse_per_step(per_step: bool) -> None:
    if per_step:
        raise InputError("per_step has no effect with observations: the step is always an input")
