"""Values and visits without a last step, with their gradients."""

from collections.abc import Callable
from functools import cache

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
from orl_torch.planning.endless.newton import (
    FixedPoint,
    chain_of,
    effective_steps,
    ending_chain,
    fixed_point,
)
from orl_torch.tracing import traced


def values(backup: Backup, tolerance: float | None = None) -> FixedPoint:
    """The fixed point of `backup`, differentiable twice in all that it reads."""
    steps = effective_steps(backup)
    if isinstance(steps, float) and backends.compiles_fixed_point(backup):
        found = _compiled()(backup, steps, tolerance)
    else:
        with torch.no_grad():
            found = fixed_point(backup, steps, tolerance)
    if not _is_followed(backup, found.v):
        return found
    backup, v = with_ties(backup, found), found.v.detach()
    with torch.no_grad():
        chain = chain_of(backup, v, backup.policy(v, 0))
    return found._replace(v=implicit(v, lambda x: backup(x, 0), chain.solve))


def with_ties(backup: Backup, found: FixedPoint) -> Backup:
    """`backup`, with ties as wide as the error of `found`.

    Without a discount the lowest of tied actions may never end, so the solver's own are kept.
    """
    if type(backup.choice) is not Greedy:
        return backup
    if found.ending_policy is not None:
        return Backup(backup.mdp, Fixed(found.ending_policy.detach()), backup.risk)
    return Backup(backup.mdp, Greedy(with_axes(found.certificate.tie_width, 1)), backup.risk)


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


@cache
def _compiled() -> Callable[[Backup, float, float | None], FixedPoint]:
    from orl_torch.planning.endless.compiled import fixed_point  # which imports Numba

    return fixed_point


def _is_followed(backup: Backup, v: Tensor) -> bool:
    """Whether a gradient is wanted. Only a trial shows what a user's function closes over."""
    if traced() or backup.needs_gradient:
        return True
    kernel = backup.mdp.kernel
    if not torch.is_grad_enabled() or (built_in(kernel) and not backup.is_own):
        return False
    if type(kernel) is FunctionKernel and not backup.is_own:
        return kernel.is_trained
    return backup(v, 0).requires_grad
