"""The first half of a backup: Q = r + discount * risk(P, V)."""

import torch
from torch import Tensor

from orl_torch.kernels.axes import at_step, common_lead, with_axes
from orl_torch.mdp import MDP
from orl_torch.planning.risks import Expectation
from orl_torch.tracing import traced


class ActionValues:
    """Q [..., T, S, A], computed when a choice first reads it.

    It takes either one step's `later` values [..., 1, S] and that `step`, or those after every
    step [..., H, S] and `step=None`.
    """

    def __init__(self, mdp: MDP, risk: Expectation, later: Tensor, step: int | None) -> None:
        self.mdp = mdp
        self.later = later
        self.step = step
        self._risk = risk
        self._rewards = at_step(mdp.rewards, step)
        self._table: Tensor | None = None

    @property
    def table(self) -> Tensor:
        """At masked and terminal pairs too."""
        if self._table is None:
            self._table = self._backed_up(self._rewards, self.later)
        return self._table

    def masked(self) -> Tensor:
        """With zero at terminal states and minus infinity at masked actions."""
        return self.mask(self.table.masked_fill(self.mdp.terminal.unsqueeze(-1), 0))

    def mask(self, table: Tensor) -> Tensor:
        """`table` with minus infinity at masked actions."""
        return self.mdp.masked(table, self.step)

    def magnitude(self) -> Tensor:
        """The size of each Q's terms, to which its rounding error is proportional."""
        later, rewards = self.later, self._rewards
        if later.is_cpu and not traced() and later.min() >= 0 and rewards.min() >= 0:
            return self.table.abs()
        return self._backed_up(rewards.abs(), later.abs()).abs()

    def at(self, step: int) -> "ActionValues":
        """One of all the steps."""
        return ActionValues(self.mdp, self._risk, self.later.narrow(-2, step, 1), step)

    def _backed_up(self, rewards: Tensor, later: Tensor) -> Tensor:
        future = self._risk(self.mdp, later, self.step)
        discount = self.mdp.discount
        if isinstance(discount, Tensor):
            return rewards + with_axes(discount, 3) * future
        if (
            torch.is_grad_enabled()
            or traced()
            or future.shape != common_lead(future.shape, rewards.shape)
            or not self.mdp.kernel.has_pullback  # a user's `expect` may give a view of its argument
        ):
            return torch.add(rewards, future, alpha=discount)
        return torch.add(rewards, future, alpha=discount, out=future)  # saves an array
