"""The sweeps as autograd functions with hand-written adjoints.

Plain autograd would write a kernel-sized gradient at every step. Here the gradient of the values
is one forward sweep, giving visits d, and then

    dV/dr_h = d_h        dV/dpi_h = mass_h * Q_h        dV/dP = discount * sum_h d_h (x) V_{h+1}

with the last as a single product. The adjoints use differentiable operations only, so higher
derivatives are right too.
"""

from typing import Any

import torch
from torch import Tensor

from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.planning.backups import NUMBERS_AT_ONCE, Backup, Fixed
from orl_torch.planning.sweeps import backward_sweep, forward_sweep


def values(backup: Backup) -> Tensor:
    """`backward_sweep`, differentiable in the rewards, the kernel and a fixed policy."""
    mdp, policy = backup.mdp, backup.given if isinstance(backup, Fixed) else None
    result: Tensor = _Values.apply(backup, mdp.rewards, policy, *mdp.kernel.tensors)  # type: ignore[no-untyped-call]
    return result


def visits(mdp: MDP, policy: Tensor) -> Tensor:
    """The undiscounted occupancy, differentiable in the start, the policy and the kernel."""
    result: Tensor = _Visits.apply(mdp, mdp.initial, policy, *mdp.kernel.tensors)  # type: ignore[no-untyped-call]
    return result


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backup: Backup, *inputs: Tensor | None) -> Tensor:
        ctx.backup, v = backup, backward_sweep(backup)
        ctx.save_for_backward(v, *inputs)  # saved inputs let autograd notice in-place changes
        return v

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        backup: Backup = ctx.backup
        later = ctx.saved_tensors[0][..., 1:, :]
        small = later.numel() * backup.mdp.actions <= NUMBERS_AT_ONCE
        whole = backup.policy(later, None) if small else None

        def policy(step: int) -> Tensor:
            if whole is None:
                return backup.policy(later.narrow(-2, step, 1), step)
            return at_step(whole, step)

        mass, pairs = forward_sweep(backup.mdp, policy, grad, backup.mdp.discount)
        rewards = pairs if ctx.needs_input_grad[1] else None
        return None, rewards, *_policy_and_kernel_grads(ctx, backup, mass, pairs, later)


class _Visits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mdp: MDP, initial: Tensor, policy: Tensor, *kernel: Tensor) -> Tensor:
        ctx.mdp = mdp
        ctx.save_for_backward(initial, policy, *kernel)
        return _follow(mdp, policy)[1]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # <grad, occupancy> is the policy's undiscounted value when `grad` is the reward.
        mdp, policy = ctx.mdp.with_discount(1.0), ctx.saved_tensors[1]
        mdp.pair_rewards = grad  # unchecked: a gradient that is not finite must pass through
        backup = Fixed(mdp, policy)
        v = values(backup)
        grads = _policy_and_kernel_grads(ctx, backup, *_follow(mdp, policy), v[..., 1:, :])
        return None, v[..., 0, :], *grads


def _follow(mdp: MDP, policy: Tensor) -> tuple[Tensor, Tensor]:
    return forward_sweep(mdp, lambda step: at_step(policy, step), mdp.initial.unsqueeze(-2), 1.0)


def _policy_and_kernel_grads(
    ctx: Any, backup: Backup, mass: Tensor, pairs: Tensor, later: Tensor
) -> tuple[Tensor | None, ...]:
    """Gradients for the inputs from the third on. Autograd sums away the broadcast axes."""
    mdp, (wants_policy, *wants_kernel) = backup.mdp, ctx.needs_input_grad[2:]
    policy = mass.unsqueeze(-1) * backup.q(later, None) if wants_policy else None
    if any(wants_kernel):
        return policy, *mdp.kernel.pullback(pairs, mdp.discount * later)
    return policy, *(None for _ in wants_kernel)
