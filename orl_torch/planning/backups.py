"""One Bellman backup: Q = r + discount * risk(P, V), and V = choice(Q)."""

import math

from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.action_values import ActionValues
from orl_torch.planning.choices import Choice, Fixed, Greedy, Soft


class Backup:
    """`lead` is the shape [..., T] that its inputs broadcast to.

    `later` and `step` are as in `ActionValues`.
    """

    def __init__(self, mdp: MDP, choice: Choice) -> None:
        self.mdp = mdp
        self.choice = choice
        tables = mdp.rewards, mdp.allowed, *choice.tables
        self.lead = common_lead((1,), mdp.kernel.shape[:-3], *(x.shape[:-2] for x in tables))

    def __call__(self, later: Tensor, step: int) -> Tensor:
        """V [..., 1, S] at `step`."""
        return self.choice.value(self.q(later, step)).masked_fill(self.mdp.terminal, 0)

    def q(self, later: Tensor, step: int | None) -> ActionValues:
        return ActionValues(self.mdp, self._expectation, later, step)

    def policy(self, later: Tensor, step: int | None) -> Tensor:
        """dV/dQ, which broadcasts to [..., T, S, A]."""
        return self.choice.policy(self.q(later, step))

    @property
    def is_standard(self) -> bool:
        """Whether the adjoints and the back ends know its equation. A subclass may have another."""
        return type(self.choice) in (Greedy, Soft, Fixed)

    @property
    def numbers(self) -> int:
        """The size of Q over all steps."""
        return math.prod(self.lead[:-1]) * self.mdp.horizon * self.mdp.states * self.mdp.actions

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that its equation reads."""
        mdp = self.mdp
        return mdp.rewards, mdp.allowed, mdp.terminal, *mdp.kernel.tensors, *self.choice.tables

    def _expectation(self, later: Tensor, step: int | None) -> Tensor:
        kernel = self.mdp.kernel if step is None else self.mdp.kernel.at(step)
        return kernel.expect(later)
