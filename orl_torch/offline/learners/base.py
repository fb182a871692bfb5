"""What a learner is, and the checks that the built-in ones share."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from orl_torch.checks import InputError, name_of
from orl_torch.data import Log
from orl_torch.mdp import MDP
from orl_torch.models import TabularModel
from orl_torch.modes import ordinary_mode
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.nuisance.choice import represented
from orl_torch.offline.nuisance.features.representation import Features
from orl_torch.offline.nuisance.representation import Request
from orl_torch.offline.nuisance.tabular.table import Table


@runtime_checkable
class Learner(Protocol):
    """Anything that makes a policy of a log. It sees only the episodes that it is given.

    It needs the one method below, and no base class. Pass an instance as `method=` to `learn`,
    which calls it for each of five folds and then for the whole log.
    """

    def policy(self, log: Log, horizon: int, rewards: Any = None, discount: float = 1.0) -> Any:
        """Action probabilities [H, S, A]. `rewards` are [T, S, A], or None for the log's own."""


class Planner(ABC):
    """A `Learner` that starts from a diagnosed log, which it can share with the estimators.

    A subclass gives `plan`, and gets `policy` with its checks. To learn from measurements too, it
    gives `candidates`, and returns itself from `for_features`.
    """

    faces_rivals = False
    """Whether `learn` hands over a simpler policy that does better on held-out episodes."""

    @abstractmethod
    def plan(self, table: Table) -> Tensor:
        """The policy [H, S, A] for the table's episodes and task."""

    def is_per_step(self, episodes: Episodes) -> bool:
        """Whether it tells the steps apart whatever the tests of these `episodes` say."""
        return False

    def for_features(self) -> "Planner":
        """The learner that takes its place on a log of measurements."""
        raise InputError(
            f"the learner {name_of(self)} needs a log of states: "
            "with observations, choose anchors, fitted_q or cloning"
        )

    def candidates(self, fit: Features) -> dict[str, Candidate]:
        """Its cross-fitted policy of measurements, and after it any of its parts', by name."""
        raise NotImplementedError

    @ordinary_mode()
    def policy(
        self,
        log: Log,
        horizon: int,
        rewards: Any = None,
        discount: float = 1.0,
        allowed: Any = None,
    ) -> Any:
        """Probabilities [H, S, A] on the log's device, or a `Policy` if the log has observations.

        The arguments are as in `learn`.
        """
        request = Request(
            horizon,
            rewards,
            discount,
            allowed=allowed,
            per_step=rewards is not None,
            learner=self,
            is_scored=False,
        )
        with represented(log, request) as (fit,):
            plan, *_ = fit.candidates(self).values()
            return fit.exported(plan.policy)


def counted_mdp(table: Table, unvisited: str = "pooled") -> MDP:
    """The maximum-likelihood MDP of the table's episodes, with all steps pooled."""
    log, task = table.episodes.log, table.task
    model = TabularModel(log.state_labels, log.action_labels, unvisited).fit(log)
    return model.mdp(task.horizon, task.rewards, task.discount, per_step=True)
