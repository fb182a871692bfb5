"""What a back end is asked for, and what it must be able to do."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.planning.backends.sizes import built_in
from orl_torch.planning.backups import Backup


class Request(NamedTuple):
    """One sweep through `mdp`, for a batch of this shape.

    Attributes:
        result: what the sweep is for. "visits" is the forward sweep, and has no `backup`.
        inputs: the tensors that it reads beside the MDP's own.
    """

    result: Literal["values", "policy", "visits"]
    mdp: MDP
    batch: Sequence[int]
    backup: Backup | None = None
    inputs: tuple[Tensor, ...] = ()

    @property
    def members(self) -> int:
        return math.prod(self.batch)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        mdp = self.mdp
        return *mdp.kernel.tensors, mdp.rewards, mdp.allowed, mdp.terminal, *self.inputs

    @property
    def built_in(self) -> bool:
        """Whether the kernel and the backup are exactly ours, so that their equations are known."""
        known = self.backup is None or self.backup.is_standard
        return known and built_in(self.mdp.kernel)

    @property
    def compilable(self) -> bool:
        """Compiled code checks no index, so fields that were set to disagree must not reach it."""
        mdp = self.mdp
        pairs = mdp.kernel.shape[-3:-1]
        steps = (), (1,), (mdp.horizon,)
        shapes = mdp.kernel.shape[:-1], mdp.rewards.shape, mdp.allowed.shape
        agree = all(shape[-2:] == pairs and shape[-3:-2] in steps for shape in shapes)
        return agree and mdp.terminal.shape == pairs[:1] and self.built_in


class Backend(Protocol):
    """A way to the results of `planning.sweeps`, outside autograd."""

    def supports(self, request: Request) -> bool:
        """Whether it can run this sweep, and suits it better than the back ends after it."""

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        """`backward_sweep`, and `for_gradient` the policy too, where it comes at little cost."""

    def policy(self, backup: Backup, v: Tensor) -> Tensor | None:
        """A plan's policy [..., H, S, A] from its values; None leaves it to `backup.policy`."""

    def forward(
        self, mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        """`forward_sweep` under a `policy` that is a table [..., T, S, A]."""
