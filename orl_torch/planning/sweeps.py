"""The backward recursion and its forward twin, in plain torch. Each is the other's adjoint.

They are the reference: every back end is tested against them, and any transform can follow them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backups import Backup


def backward_sweep(backup: Backup) -> Tensor:
    """Values [..., H+1, S] by backward induction from V_H = 0."""
    v = [backup.zeros()]
    for step in reversed(range(backup.mdp.finite_horizon)):
        v.append(backup(v[-1], step))
    return torch.cat([x.expand(*backup.lead[:-1], 1, -1) for x in reversed(v)], -2)


def forward_sweep(
    mdp: MDP, policy: Callable[[int], Tensor], inflow: Tensor, discount: float, steps: int
) -> tuple[Tensor, Tensor]:
    """The mass on states [..., H, S] and on pairs [..., steps, S, A] under `policy(step)`.

    `inflow` [..., N, S] is the mass that enters at each of the first N steps. With `steps` of one
    the pairs' mass is summed over the horizon, and with zero it is not kept.
    """
    lead = common_lead(inflow.shape[:-2], policy(0).shape[:-3], mdp.kernel.shape[:-4])
    states, mass = [], inflow.new_zeros(*lead, 1, mdp.states)
    pairs = [inflow.new_zeros(*lead, int(steps == 1), mdp.states, mdp.actions)]
    for step in range(mdp.finite_horizon):
        if step < inflow.shape[-2]:
            mass = mass + inflow.narrow(-2, step, 1)
        states.append(mass.masked_fill(mdp.terminal, 0))
        visits = states[-1].unsqueeze(-1) * policy(step)
        if steps:
            pairs.append(pairs.pop() + visits if steps == 1 else visits)
        mass = discount * mdp.kernel.at(step).push(visits)
    return torch.cat(states, -2), torch.cat(pairs, -3)
