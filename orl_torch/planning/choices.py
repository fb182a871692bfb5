"""The second half of a backup: V = choice(Q)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from orl_torch.kernels.axes import at_step, with_axes
from orl_torch.planning.action_values import ActionValues
from orl_torch.planning.functions import reduced, slope
from orl_torch.tracing import traced

NUMBERS_AT_ONCE = 2**22
"""Up to this size, the policies of all steps are found in one product."""

TIE_WIDTH = 8 * torch.finfo(torch.float64).eps
"""Action values this far apart, relative to their terms, count as tied.

It is the same in every dtype. Eight of float32's rounding errors can be a real gap, which a policy
would lose at every step.
"""


class Choice(ABC):
    """A way to turn action values into a state's value."""

    @property
    def tables(self) -> tuple[Tensor, ...]:
        """The tensors that it reads, each of which broadcasts against [..., T, S, A]."""
        return ()

    @abstractmethod
    def value(self, q: ActionValues) -> Tensor:
        """V [..., 1, S]. That of a terminal state is not used."""

    @abstractmethod
    def policy(self, q: ActionValues) -> Tensor:
        """The action probabilities, which are also dV/dQ. Broadcasts to [..., T, S, A]."""

    def log_policy(self, q: ActionValues) -> Tensor:
        """Their logarithm. Where that is minus infinity it has no gradient."""
        policy = self.policy(q)
        return policy.masked_fill(policy == 0, 1).log().masked_fill(policy == 0, -math.inf)


class Greedy(Choice):
    """V = max Q. Ties go to the lowest action: those within `width`, or else within rounding."""

    def __init__(self, width: float | Tensor | None = None) -> None:
        self.width = width

    def value(self, q: ActionValues) -> Tensor:
        table = q.table
        if not (table.requires_grad or traced()):
            return q.mask(table).amax(-1)
        # The gradient follows the policy, where that of a maximum would be shared among ties.
        best = q.mask(table.detach()).amax(-1)
        return best + (self.policy(q) * (table - table.detach())).sum(-1)

    @torch.no_grad()
    def policy(self, q: ActionValues) -> Tensor:
        large = q.later.numel() * q.mdp.actions > NUMBERS_AT_ONCE
        if q.step is None and large and not traced():
            policy = q.later.new_empty(*q.later.shape, q.mdp.actions)
            for step in range(q.later.shape[-2]):
                policy.narrow(-3, step, 1).copy_(self.policy(q.at(step)))
            return policy
        # Equal rows can round differently in a matrix product. Allowing for each Q's own
        # rounding error keeps ties independent of the kernel's format and of the device.
        values = q.masked()
        width = q.magnitude() * TIE_WIDTH if self.width is None else self.width
        tied = values >= values.amax(-1, keepdim=True) - width
        first = tied.byte().argmax(-1, keepdim=True)
        return values.new_zeros(()).expand_as(tied).scatter(-1, first, 1)


class Soft(Choice):
    """V = temperature * logsumexp(Q / temperature), for a number or a batch [...] of them."""

    def __init__(self, temperature: float | Tensor) -> None:
        self.temperature = with_axes(temperature, 3)

    @property
    def tables(self) -> tuple[Tensor, ...]:
        return (self.temperature,) if isinstance(self.temperature, Tensor) else ()

    def value(self, q: ActionValues) -> Tensor:
        best, logits = self._logits(q.mask(q.table))
        # The largest logit is zero already, so `logsumexp` would only look for it again.
        return (
            best + self._positive(best.dtype) * logits.exp().sum(-1, keepdim=True).log()
        ).squeeze(-1)

    def policy(self, q: ActionValues) -> Tensor:
        return self._logits(q.masked())[1].softmax(-1)

    def log_policy(self, q: ActionValues) -> Tensor:
        logits = self._logits(q.masked())[1]
        return q.mask(logits.clamp(min=torch.finfo(logits.dtype).min)).log_softmax(-1)

    def _positive(self, dtype: torch.dtype) -> float | Tensor:
        """The temperature, with a tensor's zeros raised a little. They keep their gradient."""
        if not isinstance(self.temperature, Tensor):
            return self.temperature
        raised = self.temperature.detach().clamp(min=torch.finfo(dtype).tiny ** 0.25)
        return raised + (self.temperature - self.temperature.detach())

    def _logits(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The best Q, and the rest relative to it, so a small temperature cannot overflow."""
        best = q.detach().amax(-1, keepdim=True)
        # CUDA multiplies by the inverse, which must be finite.
        tiny, gaps = torch.finfo(q.dtype).tiny, q - best
        if not isinstance(self.temperature, Tensor):
            return best, gaps / max(self.temperature, tiny)
        # An infinite logit would turn the gradient in the temperature into NaN.
        temperature = self._positive(q.dtype)
        finite = gaps > -(tiny**-0.25) * temperature
        return best, (gaps.where(finite, 0) / temperature).where(finite, -math.inf)


class Fixed(Choice):
    """V = the mean of Q under a `given` policy."""

    def __init__(self, given: Tensor) -> None:
        self.given = given

    @property
    def tables(self) -> tuple[Tensor, ...]:
        return (self.given,)

    def value(self, q: ActionValues) -> Tensor:
        return (self.policy(q) * q.table).sum(-1)

    def policy(self, q: ActionValues) -> Tensor:
        return at_step(self.given, q.step)


class Own(Choice):
    """V = a user's `function` of Q [..., A], which is minus infinity at masked actions."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = partial(reduced, "choice", function)

    def value(self, q: ActionValues) -> Tensor:
        return self.function(q.masked())

    def policy(self, q: ActionValues) -> Tensor:
        return slope("choice", self.function, q.masked())
