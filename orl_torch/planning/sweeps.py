"""The backward recursion and its forward twin. Each is the other's adjoint."""

from collections.abc import Callable

from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backups import Backup
from orl_torch.planning.shortcuts import Shortcuts


def backward_sweep(backup: Backup) -> Tensor:
    """Values [..., H+1, S] by backward induction from V_H = 0."""
    mdp, shortcuts = backup.mdp, Shortcuts(backup)
    v = mdp.rewards.new_zeros(*backup.lead[:-1], mdp.horizon + 1, mdp.states)
    later = v.new_zeros(1, mdp.states)
    for step in reversed(range(mdp.horizon)):
        now = shortcuts.value(later, step).masked_fill_(mdp.terminal, 0)
        v.narrow(-2, step, 1).copy_(now)
        if (rest := shortcuts.remaining_values(now, later, step)) is not None:
            v.narrow(-2, 0, step).copy_(rest)
            break
        later = now
    return v


def forward_sweep(
    mdp: MDP, policy: Callable[[int], Tensor], inflow: Tensor, discount: float
) -> tuple[Tensor, Tensor]:
    """The mass on states [..., H, S] and on pairs [..., H, S, A] under `policy(step)`.

    `inflow` [..., N, S] is the mass that enters at each of the first N steps.
    """
    lead = common_lead(inflow.shape[:-2], policy(0).shape[:-3], mdp.kernel.shape[:-4])
    states = inflow.new_empty(*lead, mdp.horizon, mdp.states)
    pairs = inflow.new_empty(*states.shape, mdp.actions)
    mass = inflow.new_zeros(*lead, 1, mdp.states)
    for step in range(mdp.horizon):
        if step < inflow.shape[-2]:
            mass = mass + inflow.narrow(-2, step, 1)
        mass = mass.masked_fill(mdp.terminal, 0)
        visits = mass.unsqueeze(-1) * policy(step)
        states.narrow(-2, step, 1).copy_(mass)
        pairs.narrow(-3, step, 1).copy_(visits)
        mass = discount * mdp.kernel.at(step).push(visits)
    return states, pairs
