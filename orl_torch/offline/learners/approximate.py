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
from orl_torch.data import Observations
from orl_torch.data.frames import in_order
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.learners.base import Planner
from orl_torch.offline.nuisance.features.boosting import threads_for
from orl_torch.offline.nuisance.features.representation import Features, refuse_tables
from orl_torch.offline.nuisance.features.training import TrainingFold
from orl_torch.offline.nuisance.representation import Request
from orl_torch.offline.nuisance.tabular.states import described_states
from orl_torch.offline.nuisance.tabular.table import Table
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
    def critics(self, folds: Sequence[TrainingFold]) -> list[dict[str, Critic]]:
        """For each of the `folds`, its critics, by the names that a verdict gives them."""

    def for_features(self) -> Planner:
        refuse_tables(state_features=self.state_features)
        return self

    def candidates(self, fit: Features) -> dict[str, Candidate]:
        """The policy of all the critics together, and then of each by itself, cross-fitted."""
        each = (critics for folds in fit.training_folds() for critics in self.critics(folds))
        by_fold = dict(zip(fit.fitted_folds, each, strict=True))

        def greedy(*names: str) -> Candidate:
            def policy(fold: int | None) -> Policy:
                return fit.made(Greedy, fold, tuple(by_fold[fold][name] for name in names))

            return fit.cross_fit(policy)

        names = list(by_fold[None])
        alone = names if len(names) > 1 and not fit.episodes.too_few else ()
        return {"": greedy(*names), **{f"that of {name} alone": greedy(name) for name in alone}}

    def plan(self, table: Table) -> Tensor:
        log, task = copy.copy(table.episodes.log), table.task
        given = in_order("state_features", self.state_features, log.state_labels)
        states = described_states(log) if given is None else Observations.of(given)
        log.observations, log.reward = states, table.paid
        log.step = log.stage = table.episodes.step
        if table.episodes.is_confounded:
            log.propensity = table.episodes.propensity
        log.control, log.control_columns = None, ()  # the table's rewards are adjusted already
        with threads_for(len(log)):
            request = Request(task.horizon, discount=task.discount, is_scored=False)
            fit = Features(log, request, refuse_unused=False)
            fit.pooled = not table.per_step
            if task.allowed is not None:  # its log numbers only the states that it shows
                shown = torch.cat([log.state, log.next_state[log.next_state >= 0]]).unique()
                fit.task = replace(fit.task, allowed=task.allowed[:, shown])
            policy = self.candidates(fit)[""].policy
        steps = torch.arange(task.horizon).unsqueeze(-1).expand(-1, len(states))
        inputs = [policy.encoder(states, step) for step in steps]
        q = torch.stack(
            [policy.q(x, h, policy.behavior(x)) for x, h in zip(inputs, steps, strict=True)]
        ).nan_to_num()
        if task.allowed is not None:
            q = q.masked_fill(~task.allowed, -torch.inf)
        return one_hot(q.argmax(-1), q.shape[-1]).double()


def local_error(residuals: Tensor, rows: int | None = None) -> float:
    """The standard error of a mean over the rows^(2/3) that a smooth fit shares near a point."""
    return float(residuals.square().mean().sqrt()) / float((rows or len(residuals)) ** (1 / 3))
