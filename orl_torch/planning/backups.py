"""One Bellman backup: Q = r + discount * risk(P, V), and V = choice(Q)."""

import math

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.action_values import ActionValues
from orl_torch.planning.choices import Choice, Fixed, Greedy, Soft
from orl_torch.planning.risks import Expectation

EXPECTATION = Expectation()


class Backup:
    """`lead` is the shape [..., T] that its inputs broadcast to.

    `later` and `step` are as in `ActionValues`.
    """

    def __init__(self, mdp: MDP, choice: Choice, risk: Expectation = EXPECTATION) -> None:
        self.mdp = mdp
        self.choice = choice
        self.risk = risk
        self.lead = common_lead((1,), mdp.kernel.shape[:-3], *(x.shape[:-2] for x in self._tables))

    def __call__(self, later: Tensor, step: int | None) -> Tensor:
        """V [..., 1, S] at `step`."""
        return self.value(self.q(later, step))

    def q(self, later: Tensor, step: int | None) -> ActionValues:
        return ActionValues(self.mdp, self.risk, later, step)

    def value(self, q: ActionValues) -> Tensor:
        return self.choice.value(q).masked_fill(self.mdp.terminal, 0)

    def policy(self, later: Tensor, step: int | None) -> Tensor:
        """dV/dQ, which broadcasts to [..., T, S, A]."""
        return self.choice.policy(self.q(later, step))

    @property
    def is_own(self) -> bool:
        """Whether a user wrote its risk or its choice, which then need not be monotone."""
        return self.risk.is_own or type(self.choice) not in (Greedy, Soft, Fixed)

    @property
    def is_standard(self) -> bool:
        """Whether the adjoints and the compiled back ends know its equation."""
        if self.risk is not EXPECTATION or self.is_own or isinstance(self.mdp.discount, Tensor):
            return False
        return not (isinstance(self.choice, Soft) and self.choice.tables)

    @property
    def numbers(self) -> int:
        """The size of Q over all steps."""
        mdp = self.mdp
        return math.prod(self.lead[:-1]) * (mdp.horizon or 1) * mdp.states * mdp.actions

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that its equation is known to read."""
        return *self._tables, self.mdp.terminal, *self.mdp.kernel.tensors

    @property
    def needs_gradient(self) -> bool:
        """Whether autograd follows any of its `tensors`."""
        return torch.is_grad_enabled() and any(x.requires_grad for x in self.tensors)

    def zeros(self) -> Tensor:
        """Values [1, S]."""
        return torch.zeros(1, self.mdp.states, dtype=self.mdp.dtype, device=self.mdp.device)

    @property
    def _tables(self) -> tuple[Tensor, ...]:
        mdp = self.mdp
        discount = (
            (mdp.discount[..., None, None, None],) if isinstance(mdp.discount, Tensor) else ()
        )
        return mdp.rewards, mdp.allowed, *discount, *self.choice.tables, *self.risk.tables
