"""A user's own `Learner`, held to the contract."""

import inspect

import torch
from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.offline.learners.base import Learner, Planner, among
from orl_torch.offline.table import Table
from orl_torch.offline.task import checked_policy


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
