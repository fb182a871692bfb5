"""Values and visits without a last step, with their gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.kernels import FunctionKernel
from orl_torch.kernels.axes import with_axes
from orl_torch.mdp import MDP
from orl_torch.planning import backends
from orl_torch.planning.backends.sizes import built_in
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy
from orl_torch.planning.endless.implicit import implicit
from orl_torch.planning.endless.newton import FixedPoint, chain_of, ending_chain, fixed_point
from orl_torch.tracing import traced


class Solved(NamedTuple):
    """`v` [..., 1, S], within `bound` [...] of the fixed point.

    A backup moves it by `residual`. `backup` is the one that was given, but it knows its ties.
    """

    backup: Backup
    v: Tensor
    bound: Tensor
    residual: float | Tensor


def values(backup: Backup, tolerance: float | None = None) -> Solved:
    """The fixed point of `backup`, differentiable twice in all that it reads."""
    with torch.no_grad():
        found = _constant(backup, tolerance)
        certificate, v = found.certificate, found.v.detach()
        if type(backup.choice) is Greedy:
            backup = Backup(backup.mdp, _with_ties(found), backup.risk)
        bound = torch.as_tensor(certificate.bound, dtype=v.dtype).detach()
        bound = bound[..., 0, 0] if bound.ndim else bound.expand(v.shape[:-2])
        if backup.is_own:
            bound = torch.full_like(bound, torch.nan)
    if _is_followed(backup, v):
        with torch.no_grad():
            chain = chain_of(backup, v, backup.policy(v, 0))
        v = implicit(v, lambda x: backup(x, 0), chain.solve)
    return Solved(backup, v, bound, certificate.residual)


def visits(mdp: MDP, policy: Tensor) -> Tensor:
    """The expected discounted visits [..., 1, S, A] of `policy`, differentiable twice."""
    backup, start = Backup(mdp, Fixed(policy)), mdp.initial.unsqueeze(-2)
    taken = policy * ~mdp.terminal.unsqueeze(-1)
    with torch.no_grad():
        chain = ending_chain(backup)
        mass = chain.solve(start, transposed=True).detach().clamp(min=0)

    def step(mass: Tensor) -> Tensor:
        return start + with_axes(mdp.discount, 2) * mdp.kernel.push(mass.unsqueeze(-1) * taken)

    if _is_followed(backup, mass) or (torch.is_grad_enabled() and start.requires_grad):
        mass = implicit(mass, step, lambda b: chain.solve(b, transposed=True))
    return mass.unsqueeze(-1) * taken


def _constant(backup: Backup, tolerance: float | None) -> FixedPoint:
    if backends.compiles_fixed_point(backup):
        from orl_torch.planning.endless import compiled

        if (found := compiled.fixed_point(backup, tolerance)) is not None:
            return found
    return fixed_point(backup, tolerance)


def _with_ties(found: FixedPoint) -> Greedy | Fixed:
    """Without a discount the lowest of tied actions may never end, so the solver's own are kept."""
    if found.ending_policy is not None:
        return Fixed(found.ending_policy.detach())
    return Greedy(with_axes(found.certificate.tie_width, 1))


def _is_followed(backup: Backup, v: Tensor) -> bool:
    """Whether a gradient is wanted. Only a trial shows what a user's function closes over."""
    if traced() or backup.needs_gradient:
        return True
    kernel = backup.mdp.kernel
    if not torch.is_grad_enabled() or (built_in(kernel) and not backup.is_own):
        return False
    if type(kernel) is FunctionKernel and not backup.is_own:
        return kernel.outcomes(torch.arange(1, device=kernel.device))[1].requires_grad
    return backup(v, 0).requires_grad
