"""What a learner is, and the checks that the built-in ones share."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.mdp import MDP
from orl_torch.models import TabularModel
from orl_torch.modes import ordinary_mode
from orl_torch.offline.crossfit import CrossFit, prepare
from orl_torch.offline.table import Table
from orl_torch.offline.task import checked_tasks, widened


@runtime_checkable
class Learner(Protocol):
    """Anything that makes a policy of a log. It sees only the episodes that it is given.

    It needs the one method below, and no base class. Pass an instance as `method=` to `learn`,
    which calls it for each of five folds and then for the whole log.
    """

    def policy(self, log: Log, horizon: int, rewards: Any = None, discount: float = 1.0) -> Any:
        """Action probabilities [H, S, A]. `rewards` are [T, S, A], or None for the log's own."""


class Planner(ABC):
    """A `Learner` that starts from a diagnosed table, which it can share with the estimators.

    A subclass gives `plan`, and gets `policy` with its checks.
    """

    @abstractmethod
    def plan(self, table: Table) -> Tensor:
        """The policy [H, S, A] for the table's episodes and task."""

    @ordinary_mode()
    def policy(
        self,
        log: Log,
        horizon: int,
        rewards: Any = None,
        discount: float = 1.0,
        allowed: Any = None,
    ) -> Tensor:
        """Action probabilities [H, S, A], on the log's device. Arguments are as in `learn`."""
        episodes, known = prepare(widened(log, rewards, allowed))
        (task,) = checked_tasks(episodes.log, horizon, rewards, discount, allowed=allowed)
        plan = self.plan(CrossFit(episodes, task, known, seed=0).whole)
        return extended(plan, horizon, task.allowed).to(log.state.device)


def counted_mdp(table: Table, unvisited: str = "pooled") -> MDP:
    """The maximum-likelihood MDP of the table's episodes, with all steps pooled."""
    log, task = table.episodes.log, table.task
    model = TabularModel(log.state_labels, log.action_labels, unvisited).fit(log)
    return model.mdp(task.horizon, task.rewards, task.discount, per_step=True)


def among(policy: Tensor, allowed: Tensor | None) -> Tensor:
    """`policy` given that its action is allowed; uniform over those where it never is."""
    if allowed is None:
        return policy
    kept = policy * allowed
    kept = torch.where(kept.any(-1, keepdim=True), kept, allowed)
    return kept / kept.sum(-1, keepdim=True)


def extended(policy: Tensor, horizon: int, allowed: Tensor | None) -> Tensor:
    """To `horizon` steps. Past a time limit the choice is moot, so the last step is repeated."""
    return among(policy[torch.arange(horizon).clamp(max=len(policy) - 1)], allowed)
