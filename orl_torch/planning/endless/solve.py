"""Values and visits without a last step, with their gradients."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, first_true
from orl_torch.kernels import FunctionKernel
from orl_torch.kernels.axes import with_axes
from orl_torch.mdp import MDP
from orl_torch.planning import backends
from orl_torch.planning.backends.sizes import built_in
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy
from orl_torch.planning.endless import ending
from orl_torch.planning.endless.implicit import implicit
from orl_torch.planning.endless.newton import (
    FixedPoint,
    chain_of,
    effective_steps,
    ending_chain,
    fixed_point,
    most_mass,
)
from orl_torch.tracing import traced

MOST_ROUNDING = 0.01
"""The largest share of the values that rounding may come to, over all the steps that count."""


def values(
    backup: Backup, tolerance: float | None = None, among_ending: bool = False
) -> FixedPoint:
    """The fixed point of `backup`, differentiable twice in all that it reads.

    Without a discount it is the best of the policies that end. If never ending would be better,
    that is refused, unless only those `among_ending` are wanted.
    """
    found = _constant(backup, tolerance)
    if found.ending_policy is not None and type(backup.choice) is Greedy and not among_ending:
        with torch.no_grad():
            noise = found.certificate.bound
            tied = backup.q(found.v, 0).masked() >= (found.v - noise).unsqueeze(-1)
            ending.check_ending_is_best(backup.mdp, tied, found.v < -noise)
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
    width = found.certificate.tie_width(found.v.detach().abs())
    return Backup(backup.mdp, Greedy(width.unsqueeze(-1)), backup.risk)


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
    steps = effective_steps(backup)
    if isinstance(steps, float) and backends.compiles_fixed_point(backup):
        return _compiled()(backup, steps, tolerance)
    dtype = backup.mdp.dtype
    if steps is not None and any_true(
        torch.as_tensor(steps) * torch.finfo(dtype).eps > MOST_ROUNDING
    ):
        raise InputError(
            f"{dtype} has too little precision for a discount so near 1: widen the dtype"
        )
    with torch.no_grad():
        needs_start = steps is None and not (backup.is_own or type(backup.choice) is Fixed)
        return fixed_point(backup, steps, tolerance, _quickest(backup) if needs_start else None)


def _quickest(backup: Backup) -> Tensor:
    """A policy that ends: the plan for a cost of 1 a step, with a discount just below 1."""
    mdp, eps = backup.mdp, torch.finfo(backup.mdp.dtype).eps
    hurried = mdp.with_discount((1 - max(1e-9, 1e3 * eps)) / most_mass(backup))
    hurried.pair_rewards = -torch.ones_like(mdp.allowed, dtype=mdp.dtype)
    search = Backup(hurried, Greedy(0.0), backup.risk)
    v = _constant(search, None).v
    policy = search.policy(v, 0)
    stuck = ending.never_ending(mdp, chain_of(Backup(mdp, Fixed(policy)), v, policy))
    if (place := first_true(stuck)) is not None:
        raise ending.NeverEndsError(f"no policy ever ends from state {place[-1]}")
    return policy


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
