"""The sweeps as autograd functions with hand-written adjoints.

Plain autograd would write a kernel-sized gradient at every step. Here the gradient of the values
is one forward sweep, giving visits d, and then

    dV/dr_h = d_h        dV/dpi_h = mass_h * Q_h        dV/dP = discount * sum_h d_h (x) V_{h+1}

with the last as a single product. The adjoints use differentiable operations only, so higher
derivatives are right too. `torch.func` differentiates the reference sweeps themselves, and so does
autograd for any other equation: with a risk, a user's function or kernel, or a tensor as a setting.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP
from orl_torch.modes import full_precision
from orl_torch.planning import backends
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import NUMBERS_AT_ONCE, Fixed
from orl_torch.planning.pieces import in_pieces
from orl_torch.planning.sweeps import backward_sweep, forward_sweep
from orl_torch.tracing import Gradients, row_by_row, traced


def values(backup: Backup) -> tuple[Tensor, Tensor]:
    """`backward_sweep`, differentiable in the rewards, the kernel and a fixed policy.

    Gives V [..., H+1, S], and apart its first step [..., S], whose gradient then needs no zeros.
    """
    if traced():
        v = backward_sweep(backup)
    elif not (backup.is_standard and backup.mdp.kernel.has_pullback):
        v = backward_sweep(backup) if backup.needs_gradient else backends.backward(backup)[0]
    elif backup.needs_gradient:
        v, first = in_pieces(_differentiable, backup, backup.numbers)
        return v, first.squeeze(-2)
    else:
        (v,) = in_pieces(_constant, backup, backup.numbers // backup.mdp.finite_horizon)
    return v, v.select(-2, 0)


def _inputs(backup: Backup) -> tuple[Tensor | None, ...]:
    policy = backup.choice.given if isinstance(backup.choice, Fixed) else None
    return backup.mdp.rewards, policy, *backup.mdp.kernel.tensors


def _constant(backup: Backup) -> Sequence[Tensor]:
    return (backends.backward(backup)[0],)


def _differentiable(backup: Backup) -> Sequence[Tensor]:
    result: Sequence[Tensor] = _Values.apply(backup, *_inputs(backup))  # type: ignore[no-untyped-call]
    return result


def visits(mdp: MDP, policy: Tensor) -> Tensor:
    """The undiscounted occupancy, differentiable in the start, the policy and the kernel."""
    if traced() or not mdp.kernel.has_pullback:
        return _follow(mdp, policy, mdp.initial.unsqueeze(-2), 1.0, mdp.finite_horizon)[1]
    result: Tensor = _Visits.apply(mdp, mdp.initial, policy, *mdp.kernel.tensors)  # type: ignore[no-untyped-call]
    return result


def _on_the_same_back_ends(backward: Callable[..., Gradients]) -> Callable[..., Gradients]:
    """On a GPU, autograd runs in a thread of its own, which `backend` does not reach."""

    @row_by_row
    @full_precision
    @wraps(backward)
    def run(ctx: Any, *grads: Tensor | None) -> Gradients:
        with backends.backend(ctx.backend):
            return backward(ctx, *grads)

    return run


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, backup: Backup, *inputs: Tensor | None) -> tuple[Tensor, Tensor]:
        # Not among the saved tensors: checkpointing needs those to be alike on every back end.
        ctx.backup, (v, ctx.policy) = backup, backends.backward(backup, for_gradient=True)
        ctx.backend = backends.wanted()
        ctx.save_for_backward(v, *inputs)  # so that autograd notices changes in place
        ctx.set_materialize_grads(False)
        return v, v.detach().narrow(-2, 0, 1)

    @staticmethod
    @_on_the_same_back_ends
    def backward(ctx: Any, of_all: Tensor | None, of_first: Tensor | None) -> Gradients:
        if (grad := _inflow(of_all, of_first)) is None:
            return (None,) * len(ctx.needs_input_grad)
        backup, mdp, policy, v = ctx.backup, ctx.backup.mdp, ctx.policy, ctx.saved_tensors[0]
        later, wants_rewards = v[..., 1:, :], ctx.needs_input_grad[1]
        per_step = any(ctx.needs_input_grad[3:]) or mdp.rewards.shape[-3:-2].numel() > 1
        steps = mdp.finite_horizon if per_step else int(wants_rewards)
        if policy is None or torch.is_grad_enabled():
            policy = _whole_policy(backup, v)
        if policy is None:
            one_step = lambda step: backup.policy(later.narrow(-2, step, 1), step)  # noqa: E731
            mass, pairs = forward_sweep(mdp, one_step, grad, mdp.scalar_discount, steps)
        else:
            mass, pairs = _follow(mdp, policy, grad, mdp.scalar_discount, steps)
        rewards = pairs if wants_rewards else None
        if wants_rewards and pairs.numel() == mdp.rewards.numel():
            rewards = pairs.reshape_as(mdp.rewards)  # or autograd launches a sum of one term
        return None, rewards, *_policy_and_kernel_grads(ctx, backup, mass, pairs, later)


class _Visits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mdp: MDP, initial: Tensor, policy: Tensor, *kernel: Tensor) -> Tensor:
        ctx.mdp = mdp
        ctx.backend = backends.wanted()
        ctx.save_for_backward(initial, policy, *kernel)
        return backends.forward(mdp, policy, initial.unsqueeze(-2), 1.0, mdp.finite_horizon, True)[
            1
        ]

    @staticmethod
    @_on_the_same_back_ends
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        # <grad, occupancy> is the policy's undiscounted value when `grad` is the reward.
        mdp, (initial, policy, *_) = ctx.mdp.with_discount(1.0), ctx.saved_tensors
        mdp.pair_rewards = grad  # unchecked: a gradient that is not finite must pass through
        backup, steps = (
            Backup(mdp, Fixed(policy)),
            mdp.finite_horizon * any(ctx.needs_input_grad[3:]),
        )
        v, flow = values(backup)[0], _follow(mdp, policy, initial.unsqueeze(-2), 1.0, steps)
        return None, v[..., 0, :], *_policy_and_kernel_grads(ctx, backup, *flow, v[..., 1:, :])


def _inflow(of_all: Tensor | None, of_first: Tensor | None) -> Tensor | None:
    """The gradients in both results of `values`, as the mass [..., N, S] entering at each step."""
    if of_all is None or of_first is None:
        return of_first if of_all is None else of_all
    return of_all + pad(of_first, (0, 0, 0, of_all.shape[-2] - 1))


def _whole_policy(backup: Backup, v: Tensor) -> Tensor | None:
    """The policy of all steps; None if it is better found step by step."""
    if not torch.is_grad_enabled() and (compiled := backends.policy(backup, v)) is not None:
        return compiled
    small = backup.numbers <= NUMBERS_AT_ONCE
    return backup.policy(v[..., 1:, :], None) if small or isinstance(backup.choice, Fixed) else None


def _follow(
    mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
) -> tuple[Tensor, Tensor]:
    """The forward sweep: the reference's, if it may be differentiated."""
    if torch.is_grad_enabled():
        return forward_sweep(mdp, lambda step: at_step(policy, step), inflow, discount, steps)
    return backends.forward(mdp, policy, inflow, discount, steps)


def _policy_and_kernel_grads(
    ctx: Any, backup: Backup, mass: Tensor, pairs: Tensor, later: Tensor
) -> Gradients:
    """Gradients for the inputs from the third on. Autograd sums away the broadcast axes."""
    mdp, (wants_policy, *wants_kernel) = backup.mdp, ctx.needs_input_grad[2:]
    policy = mass.unsqueeze(-1) * backup.q(later, None).table if wants_policy else None
    if any(wants_kernel):
        discounted = later if mdp.scalar_discount == 1 else mdp.scalar_discount * later
        return policy, *mdp.kernel.pullback(pairs, discounted)
    return policy, *(None for _ in wants_kernel)
