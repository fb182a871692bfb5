"""The seam between the pipeline and the kind of log: a table, or features of measurements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from orl_torch.data import Log, Observations
from orl_torch.models.observed import Encoder
from orl_torch.offline.core.problem import Candidate, Problem
from orl_torch.offline.core.results import Support
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.screening.states import States
from orl_torch.policies import Policy

RULE_ROWS = 2**13
"""The most decisions that a short rule is fitted to."""


@dataclass(frozen=True)
class Request:
    """The arguments of a call, not yet checked. See `learn`.

    Attributes:
        sceptical: logged propensities that the log belies give way to fitted ones.
        learner: the `Planner` that will be fitted, if any.
        policies: those that will be valued, as they were given.
        is_scored: False if only the whole log's policy is wanted.
    """

    horizon: int
    rewards: Any = None
    discount: float = 1.0
    reward_range: Any = None
    allowed: Any = None
    per_step: bool = False
    seed: int = 0
    interval: str = "asymptotic"
    sceptical: bool = True
    learner: Any = None
    policies: Sequence[Any] = ()
    is_scored: bool = True


class Given(NamedTuple):
    """A policy from outside, and whether its record says that it was learned from this log."""

    candidate: Candidate
    is_in_sample: bool


class Choices(NamedTuple):
    """Action values `q` [N, A] at the rows `seen`, each with its `step` and `weight` [N].

    An action with a value of minus infinity counts as the worst of all.
    """

    seen: Observations
    step: Tensor
    q: Tensor
    weight: Tensor


class Representation(Problem, ABC):
    """A log that is diagnosed, split and fitted for one task.

    Each representation has a form of its own for policies, which only its methods look into.

    Attributes:
        log: as it was given.
        behavior_scores: the behavior policy's, once something has needed them.
    """

    log: Log
    behavior_scores: Scored | None = None

    @classmethod
    @abstractmethod
    def of_tasks(
        cls, log: Log, request: Request
    ) -> AbstractContextManager[Iterator["Representation"]]:
        """One for each task of the `request`, or a message that names what is wrong with it."""

    @staticmethod
    @abstractmethod
    def screened_states(log: Log) -> States:
        """The states of a `log` on the CPU, for the screening tests."""

    # Making policies.

    @abstractmethod
    def candidates(self, learner: Any) -> dict[str, Candidate]:
        """The cross-fitted policy of a `Planner`, and after it any of its parts', by name."""

    @abstractmethod
    def given(self, policy: Any) -> Given:
        """A policy in any form that `estimate` takes."""

    @abstractmethod
    def clone(self, action: int | None = None) -> Candidate:
        """The fitted behavior policy, but with any `action` wherever that is available."""

    @abstractmethod
    def common_actions(self, count: int) -> list[int]:
        """Up to so many of the commonest, in the order of their labels."""

    def constant_rivals(self, count: int) -> Iterator[tuple[int, Candidate]]:
        """Up to so many constant actions that a plan should beat."""
        return ((action, self.clone(action)) for action in self.common_actions(count))

    @abstractmethod
    def is_same(self, first: Any, second: Any) -> bool:
        """Whether two policies are known to act alike."""

    # Valuing them.

    @abstractmethod
    def held_out(self, candidates: Iterable[Candidate]) -> Iterator[HeldOut]:
        """The nuisances of each."""

    @abstractmethod
    def behavior_held_out(self) -> HeldOut:
        """Those of the behavior policy itself, which finish the episodes that were cut short."""

    def counted_behavior(self) -> Any:
        """The behavior policy as fitted to the whole log, whatever the task allows."""
        return self.clone().policy

    def behavior_support(self) -> Support | None:
        """How well the log covers the behavior policy's own path, if that can be told."""
        return None

    def refit_gain(self, candidate: Candidate) -> float:
        """How much more the whole log's policy is worth than the folds', if the model can tell."""
        return 0.0

    def is_plan(self, policy: Any, plan: Any) -> bool:
        """Whether a given `policy` is this `plan`, wherever the log shows an action."""
        return self.is_same(policy, plan)

    def without_selection_bias(
        self, policy: Any, learners: Sequence[Any], is_in_sample: bool
    ) -> Candidate | None:
        """A cross-fitted stand-in, if `policy` seems planned from this log by one of these."""
        return None

    # Handing them over.

    def for_all_steps(self, policy: Any) -> Any:
        """`policy` for all the steps that were asked for, past any time limit too."""
        return policy

    @abstractmethod
    def exported(self, policy: Any) -> Any:
        """A learned `policy` as the user gets it."""

    @abstractmethod
    def predictor(self, exported: Any) -> Policy:
        """The same for new rows, with a record of this log."""

    @abstractmethod
    def recorded(self, rule: Policy) -> Any:
        """`rule` with a record of this log, so that it is not taken for an outsider's."""

    # Explaining them.

    @property
    @abstractmethod
    def rule_encoder(self) -> Encoder | None:
        """The columns that a short rule may ask about; None if the policy is short already."""

    @abstractmethod
    def choices(self, fold: int | None, policy: Any) -> Choices:
        """What `policy` thinks of each action, at some of the decisions outside `fold`."""

    @abstractmethod
    def adopted(self, rules: Candidate) -> Candidate | None:
        """The `rules` in this representation's form; None if the task forbids what they do."""

    def measured_decisions(self) -> tuple[Observations, Tensor] | None:
        """Some rows' observations and steps [n], if their columns can be shuffled apart."""
        return None
