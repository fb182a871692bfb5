"""A policy's held-out nuisances: all that an estimator sees, in any representation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor

from orl_torch.offline.core.results import Overlap, Support
from orl_torch.offline.inference.scores import Scored

if TYPE_CHECKING:
    from orl_torch.offline.nuisance.representation import Representation


class HeldOut(ABC):
    """A policy's values at each row, from fits that left that row's fold out.

    Attributes:
        initial_value: V(s) at each episode's start [E].
        taken: the policy's probability of each row's action [N].
        residual: r + discount * V(s') - Q(s, a) [N].
        advantage: Q(s, a) - V(s) [N].
        is_smoothed: whether the values and the marginal weights are a regression's, and so
            biased toward the behavior policy's.
    """

    fit: "Representation"
    initial_value: Tensor
    taken: Tensor
    residual: Tensor
    advantage: Tensor
    is_smoothed: bool

    @cached_property
    def ratio(self) -> Tensor:
        """The importance ratio [N] of each row: the policy's probability over the propensity."""
        return self.taken / self.fit.episodes.propensity

    @property
    @abstractmethod
    def swapped(self) -> "HeldOut":
        """The same with each fold's rows under the next fold's fits, to measure their noise."""

    @property
    @abstractmethod
    def marginals(self) -> Tensor:
        """The ratio times d_policy(s) / d_behavior(s) at its step [N], up to a factor a step."""

    @property
    @abstractmethod
    def supported_share(self) -> Tensor:
        """The share [H] of the policy's decisions at each step that the log supports."""

    @property
    @abstractmethod
    def unsupported_mass(self) -> Tensor:
        """The discounted probability [H] of a decision that it does not support."""

    @property
    @abstractmethod
    def q_range(self) -> Tensor:
        """The highest action value less the lowest [H]."""

    @property
    @abstractmethod
    def support(self) -> Support | Overlap:
        """How well the log covers the policy's path."""

    @abstractmethod
    def bias_bounds(self, value: float) -> tuple[float, float]:
        """What the unsupported decisions could take from an estimate of `value`, and add to it."""

    @abstractmethod
    def plug_in(self) -> tuple[float, str]:
        """The policy's value in the model alone, and the name of that estimator."""

    @abstractmethod
    def pooled_scores(self) -> Scored | None:
        """Doubly robust scores whose density ratios pool all steps, if the log allows that."""
