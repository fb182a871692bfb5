"""What importance weights are applied to, whether the states are labels or measurements."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

from torch import Tensor

from orl_torch.offline.diagnostics import Diagnosis
from orl_torch.offline.episodes import Episodes
from orl_torch.offline.task import Task


class Fitted(Protocol):
    """A log made ready for one task. `range` [2, H+1] bounds the return from each step on."""

    @property
    def episodes(self) -> Episodes: ...

    task: Task
    diagnosis: Diagnosis
    range: Tensor


class HeldOut(ABC):
    """A policy's values at each row, from fits that left that row's fold out.

    Attributes:
        opening: V(s) at each episode's start [E].
        taken: the policy's chance of each row's action [N].
        error, advantage: r + discount * V(s') - Q(s, a), and Q(s, a) - V(s) [N].
    """

    fit: Fitted
    opening: Tensor
    taken: Tensor
    error: Tensor
    advantage: Tensor

    @cached_property
    def ratio(self) -> Tensor:
        """The importance ratio [N] of each row: the policy's chance over the logger's."""
        return self.taken / self.fit.episodes.propensity

    @property
    @abstractmethod
    def marginals(self) -> Tensor:
        """The ratio times d_policy(s) / d_logger(s) at its step [N], up to a factor a step."""

    @property
    @abstractmethod
    def kept(self) -> Tensor:
        """The share [H] of the policy's decisions at each step that the log supports."""

    @property
    @abstractmethod
    def leaving(self) -> Tensor:
        """The discounted chance [H] of a decision that it does not support."""

    @property
    @abstractmethod
    def spread(self) -> Tensor:
        """The highest action value less the lowest [H]."""

    @abstractmethod
    def slack(self, value: float) -> tuple[float, float]:
        """What the unsupported decisions could take from an estimate of `value`, and add to it."""
