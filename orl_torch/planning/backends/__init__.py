"""Faster ways to the results of `planning.sweeps`, outside autograd. `choice` picks among them."""

from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backends.base import Backend, Request
from orl_torch.planning.backends.choice import (
    backend,
    choose,
    compiles_fixed_point,
    repeatable,
    wanted,
)
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed

__all__ = [
    "Backend",
    "Request",
    "backend",
    "backward",
    "choose",
    "compiles_fixed_point",
    "forward",
    "policy",
    "repeatable",
    "wanted",
]


def backward(backup: Backup, for_gradient: bool = False) -> tuple[Tensor, Tensor | None]:
    """`Backend.backward`, on the back end that suits it."""
    request = Request("values", backup.mdp, backup.lead[:-1], backup, backup.choice.tables)
    return choose(request, counts=True).backward(backup, for_gradient)


def policy(backup: Backup, v: Tensor) -> Tensor | None:
    """`Backend.policy`, on the back end that suits it."""
    if isinstance(backup.choice, Fixed):
        return None
    request = Request("policy", backup.mdp, backup.lead[:-1], backup, (v,))
    return choose(request).policy(backup, v)


def forward(
    mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int, counts: bool = False
) -> tuple[Tensor, Tensor]:
    """`Backend.forward`, on the back end that suits it. `counts` is as in `choose`."""
    batch = common_lead(inflow.shape[:-2], policy.shape[:-3], mdp.kernel.shape[:-4])
    request = Request("visits", mdp, batch, inputs=(policy, inflow))
    return choose(request, counts).forward(mdp, policy, inflow, discount, steps)
