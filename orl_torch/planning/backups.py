"""One Bellman backup, with three ways to turn action values into a state's value.

The methods that take `later` values take either one step's [..., 1, S] and that `step`, or those
after every step [..., H, S] and `step=None`.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from orl_torch.kernels.axes import at_step, common_lead
from orl_torch.mdp import MDP
from orl_torch.tracing import traced

NUMBERS_AT_ONCE = 2**22
"""Up to this size, the policies of all steps are found in one product."""


TIE_WIDTH = 8 * torch.finfo(torch.float64).eps
"""Action values this far apart, relative to their terms, count as tied.

It is the same in every dtype. Eight of float32's rounding errors can be a real gap, which a policy
would lose at every step.
"""


class Backup(ABC):
    """`lead` is the shape [..., T] that its inputs broadcast to."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.lead = common_lead(
            (1,), mdp.kernel.shape[:-3], mdp.rewards.shape[:-2], mdp.allowed.shape[:-2]
        )

    @property
    def numbers(self) -> int:
        """The size of Q over all steps."""
        return math.prod(self.lead[:-1]) * self.mdp.horizon * self.mdp.states * self.mdp.actions

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that its equation reads."""
        mdp = self.mdp
        return mdp.rewards, mdp.allowed, mdp.terminal, *mdp.kernel.tensors

    def __call__(self, later: Tensor, step: int) -> Tensor:
        """V [..., 1, S] at `step`."""
        return self.value(later, step).masked_fill(self.mdp.terminal, 0)

    @abstractmethod
    def value(self, later: Tensor, step: int) -> Tensor:
        """V [..., 1, S] before terminal states are zeroed."""

    @abstractmethod
    def policy(self, later: Tensor, step: int | None) -> Tensor:
        """The action probabilities, which are also dV/dQ. Broadcasts to [..., T, S, A]."""

    def log_policy(self, later: Tensor, step: int | None) -> Tensor:
        """Their logarithm. Where that is minus infinity it has no gradient."""
        policy = self.policy(later, step)
        return policy.masked_fill(policy == 0, 1).log().masked_fill(policy == 0, -math.inf)

    def q(self, later: Tensor, step: int | None) -> Tensor:
        """Q = r + discount * P V [..., T, S, A], at masked and terminal pairs too."""
        return self._backup(at_step(self.mdp.rewards, step), later, step)

    def masked_q(self, later: Tensor, step: int | None) -> Tensor:
        """Q with zero at terminal states and minus infinity at masked actions."""
        q = self.q(later, step).masked_fill(self.mdp.terminal.unsqueeze(-1), 0)
        return self.mask(q, step)

    def mask(self, q: Tensor, step: int | None) -> Tensor:
        """`q` with minus infinity at masked actions."""
        return q.where(at_step(self.mdp.allowed, step), -math.inf) if self.mdp.has_mask else q

    def _backup(self, rewards: Tensor, later: Tensor, step: int | None) -> Tensor:
        kernel = self.mdp.kernel if step is None else self.mdp.kernel.at(step)
        expected = kernel.expect(later)
        if (
            torch.is_grad_enabled()
            or traced()
            or expected.shape != common_lead(expected.shape, rewards.shape)
        ):
            return torch.add(rewards, expected, alpha=self.mdp.discount)
        return torch.add(rewards, expected, alpha=self.mdp.discount, out=expected)  # saves an array


class Greedy(Backup):
    """V = max Q. Ties go to the lowest action."""

    def value(self, later: Tensor, step: int) -> Tensor:
        q = self.q(later, step)
        best = self.mask(q.detach(), step).amax(-1)
        if not (q.requires_grad or traced()):
            return best
        # The gradient follows the policy, where that of a maximum would be shared among ties.
        return best + (self.policy(later, step) * (q - q.detach())).sum(-1)

    @torch.no_grad()
    def policy(self, later: Tensor, step: int | None) -> Tensor:
        large = later.numel() * self.mdp.actions > NUMBERS_AT_ONCE
        if step is None and large and not traced():
            policy = later.new_empty(*later.shape, self.mdp.actions)
            for h in range(self.mdp.horizon):
                policy.narrow(-3, h, 1).copy_(self.policy(later.narrow(-2, h, 1), h))
            return policy
        # Equal rows can round differently in a matrix product. Allowing for each Q's own
        # rounding error keeps ties independent of the kernel's format and of the device.
        q = self.masked_q(later, step)
        rewards = at_step(self.mdp.rewards, step)
        if later.is_cpu and not traced() and later.min() >= 0 and rewards.min() >= 0:
            magnitude = q.clamp(min=0)
        else:
            magnitude = self._backup(rewards.abs(), later.abs(), step)
        tied = q >= q.amax(-1, keepdim=True) - magnitude * TIE_WIDTH
        return q.new_zeros(()).expand_as(q).scatter(-1, tied.byte().argmax(-1, keepdim=True), 1)


class Soft(Backup):
    """V = temperature * logsumexp(Q / temperature)."""

    def __init__(self, mdp: MDP, temperature: float) -> None:
        super().__init__(mdp)
        self.temperature = temperature

    def value(self, later: Tensor, step: int) -> Tensor:
        best, logits = self._logits(self.mask(self.q(later, step), step))
        # The largest logit is zero already, so `logsumexp` would only look for it again.
        return best.squeeze(-1) + self.temperature * logits.exp().sum(-1).log()

    def policy(self, later: Tensor, step: int | None) -> Tensor:
        return self._logits(self.masked_q(later, step))[1].softmax(-1)

    def log_policy(self, later: Tensor, step: int | None) -> Tensor:
        logits = self._logits(self.masked_q(later, step))[1]
        return self.mask(logits.clamp(min=torch.finfo(logits.dtype).min), step).log_softmax(-1)

    def _logits(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """The best Q, and the rest relative to it, so a small temperature cannot overflow."""
        best = q.detach().amax(-1, keepdim=True)
        # CUDA multiplies by the inverse, which must be finite.
        return best, (q - best) / max(self.temperature, torch.finfo(q.dtype).tiny)


class Fixed(Backup):
    """V = the mean of Q under a given policy."""

    def __init__(self, mdp: MDP, given: Tensor) -> None:
        super().__init__(mdp)
        self.given, self.lead = given, common_lead(self.lead, given.shape[:-2])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.given, *super().tensors

    def value(self, later: Tensor, step: int) -> Tensor:
        return (at_step(self.given, step) * self.q(later, step)).sum(-1)

    def policy(self, later: Tensor, step: int | None) -> Tensor:
        return at_step(self.given, step)


BUILT_IN_BACKUPS = (Greedy, Soft, Fixed)
"""The adjoints and the back ends know exactly these. A subclass may have another equation."""
