"""Learners whose action values are functions of observations."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import check_range
from orl_torch.data import Log, Observations
from orl_torch.data.frames import in_order
from orl_torch.modes import ordinary_mode
from orl_torch.offline.learners.base import Planner
from orl_torch.offline.observed.boosting import threads_for
from orl_torch.offline.observed.crossfit import Candidate, CrossFit, Lesson, refuse_tables
from orl_torch.offline.table import Table
from orl_torch.offline.tabulating import described_states
from orl_torch.policies import Policy
from orl_torch.policies.critics import Critic
from orl_torch.policies.observed import Greedy

PESSIMISM = 0.3


class Approximate(Planner):
    """Greedy in the mean of its critics, each charged `pessimism` times its standard error.

    On a log of states, the observations are `state_features` [S, d], or else the labels' cells.
    There, `allowed` limits what it takes; only the trees also heed it in looking ahead.
    """

    def __init__(self, pessimism: float = PESSIMISM, state_features: Any = None) -> None:
        self.pessimism, self.state_features = check_range("pessimism", pessimism, 0), state_features

    @abstractmethod
    def critics(self, lesson: Lesson) -> dict[str, Critic]:
        """By the names that a verdict gives them."""

    def critics_of_each(self, lessons: Sequence[Lesson]) -> list[dict[str, Critic]]:
        """The `critics` of each lesson. A learner that gains by fitting them at once does so."""
        return list(map(self.critics, lessons))

    def candidates(self, fit: CrossFit) -> dict[str, Candidate]:
        """The policy of all the critics together, and then of each by itself, cross-fitted."""
        *by_fold, whole = (x for lessons in fit.lessons() for x in self.critics_of_each(lessons))

        def greedy(*names: str) -> Candidate:
            def policy(fold: int | None) -> Policy:
                critics = whole if fold is None else by_fold[fold]
                return fit.made(Greedy, fold, tuple(critics[name] for name in names))

            return Candidate(*fit.each(policy))

        alone = whole if len(whole) > 1 and not fit.episodes.too_few else ()
        return {"": greedy(*whole), **{f"that of {name} alone": greedy(name) for name in alone}}

    @ordinary_mode()
    def policy(
        self,
        log: Log,
        horizon: int,
        rewards: Any = None,
        discount: float = 1.0,
        allowed: Any = None,
    ) -> Any:
        """A `Policy` for a log of observations; for one of states, probabilities [H, S, A]."""
        if log.observations is None:
            return super().policy(log, horizon, rewards, discount, allowed)
        refuse_tables(rewards=rewards, allowed=allowed, state_features=self.state_features)
        with threads_for(len(log)):
            return self._greedy(CrossFit(log, horizon, discount))

    def _greedy(self, fit: CrossFit) -> Any:
        return fit.marked(fit.made(Greedy, None, tuple(self.critics(fit.lesson(None)).values())))

    def plan(self, table: Table) -> Tensor:
        log, task = copy.copy(table.episodes.log), table.task
        given = in_order("state_features", self.state_features, log.state_labels)
        states = described_states(log) if given is None else Observations.of(given)
        log.observations, log.reward = states, table.paid
        log.step = log.stage = table.episodes.step
        with threads_for(len(log)):
            fit = CrossFit(log, task.horizon, task.discount, refuse_unused=False)
            fit.pooled = not table.per_step
            if task.allowed is not None:  # its log numbers only the states that it shows
                shown = torch.cat([log.state, log.next_state[log.next_state >= 0]]).unique()
                fit.task = replace(fit.task, allowed=task.allowed[:, shown])
            policy = self._greedy(fit)
        steps = torch.arange(task.horizon).unsqueeze(-1).expand(-1, len(states))
        inputs = [policy.encoder(states, step) for step in steps]
        q = torch.stack(
            [policy.q(x, h, policy.behavior(x)) for x, h in zip(inputs, steps, strict=True)]
        )
        q = (
            q.nan_to_num()
            if task.allowed is None
            else q.nan_to_num().masked_fill(~task.allowed, -torch.inf)
        )
        return one_hot(q.argmax(-1), q.shape[-1]).double()


def standard_error(residuals: Tensor, rows: int | None = None) -> float:
    """Of a mean over the rows^(2/3) that a smooth fit shares near a point."""
    return float(residuals.square().mean().sqrt()) / float((rows or len(residuals)) ** (1 / 3))
