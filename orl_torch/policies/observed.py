"""Policies of observations: greedy in learned action values, or built on the logging policy."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.data import Column, Observations
from orl_torch.models.observed import Encoder
from orl_torch.policies.base import Policy
from orl_torch.policies.behavior import Behavior
from orl_torch.policies.critics import Critic, charged


@dataclass(frozen=True, eq=False, repr=False)
class ObservedPolicy(Policy):
    """Keeps to the actions that `behavior` has on offer."""

    encoder: Encoder
    behavior: Behavior

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.encoder.columns

    def chances(self, observations: Observations, step: Tensor) -> Tensor:
        x = self.encoder(observations, step)
        return self.at(x, step, self.behavior(x))

    @abstractmethod
    def at(self, x: Tensor, step: Tensor, behavior: Tensor) -> Tensor:
        """The chances [N, A], given the inputs [N, D] and the logging policy's own [N, A]."""


@dataclass(frozen=True, eq=False, repr=False)
class Greedy(ObservedPolicy):
    """Takes the action with the best mean of its `critics`' values, less their charge."""

    critics: tuple[Critic, ...]

    def at(self, x: Tensor, step: Tensor, behavior: Tensor) -> Tensor:
        return one_hot(self.q(x, step, behavior).argmax(-1), behavior.shape[1]).double()

    def q(self, x: Tensor, step: Tensor, behavior: Tensor) -> Tensor:
        """[N, A]. Past a time limit the choice is moot, so the last step is repeated."""
        step = step.clamp(max=len(self.critics[0].error) - 1)
        each = [charged(own(x, step), own.error[step, None], behavior) for own in self.critics]
        return torch.stack(each).mean(0)


@dataclass(frozen=True, eq=False, repr=False)
class Clone(ObservedPolicy):
    """Acts as the logging policy does, but takes any `action` wherever that is on offer."""

    action: int | None = None

    def at(self, x: Tensor, step: Tensor, behavior: Tensor) -> Tensor:
        if self.action is None:
            return behavior
        always = one_hot(torch.tensor(self.action), behavior.shape[1]).double()
        return torch.where(behavior[:, self.action, None] > 0, always, behavior)
