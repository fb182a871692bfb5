"""A user's own `Learner`, held to the contract."""

import inspect

import torch
from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.task import checked_policy
from orl_torch.offline.learners.base import Learner, Planner
from orl_torch.offline.nuisance import targets
from orl_torch.offline.nuisance.features.representation import Features
from orl_torch.offline.nuisance.tabular.policies import among
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.policies import Policy


class Custom(Planner):
    """Calls `learner.policy`, with `allowed=` if it takes that, and checks what comes back."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner

    def plan(self, table: Table) -> Tensor:
        log, task = table.episodes.log, table.task
        told = "allowed" in inspect.signature(self.learner.policy).parameters
        options = {"allowed": task.allowed} if told and task.allowed is not None else {}
        with torch.enable_grad():
            policy = self.learner.policy(log, task.horizon, task.rewards, task.discount, **options)
        try:
            policy = checked_policy(log, policy, task.horizon, table.episodes.behavior)
        except InputError as error:
            raise InputError(f"the learner {name_of(self.learner)}: {error}") from error
        return among(policy, task.allowed).clone()  # the learner may use its tensor again

    def for_features(self) -> Planner:
        return self

    def candidates(self, fit: Features) -> dict[str, Candidate]:
        episodes = fit.episodes
        horizon = fit.asked.horizon

        def learned(fold: int | None) -> Policy:
            log = episodes.without(fold).log
            with torch.enable_grad():
                policy = self.learner.policy(log, horizon, None, fit.task.discount)
            if isinstance(policy, Policy) and policy.action_labels == log.action_labels:
                return policy
            columns = episodes.observations.columns
            return targets.as_policy(policy, log.action_labels, horizon, columns)

        return {"": fit.cross_fit(learned)}
