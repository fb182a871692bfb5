"""Faster ways to the results of `planning.sweeps`, outside autograd. `choice` picks among them."""

from torch import Tensor

from orl_torch.kernels.axes import at_step, common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backends.choice import Backend, backend, choose, repeatable
from orl_torch.planning.backends.settling import Stepwise
from orl_torch.planning.backups import NUMBERS_AT_ONCE, Backup, Fixed, Greedy, Soft
from orl_torch.planning.sweeps import backward_sweep, forward_sweep

__all__ = ["Backend", "backend", "backward", "choose", "forward", "policy", "repeatable"]


def backward(backup: Backup, for_gradient: bool = False) -> tuple[Tensor, Tensor | None]:
    """`backward_sweep`, and `for_gradient` the policy too, where it comes at little cost."""
    given = [backup.given] if isinstance(backup, Fixed) else []
    hard = isinstance(backup, Greedy)
    chosen = choose(backup.mdp, backup.lead[:-1], *given, hard=hard, counts=True)
    if chosen is Backend.REFERENCE:
        return backward_sweep(backup), None
    if chosen is Backend.TORCH:
        return Stepwise(backup).run(), None
    import orl_torch.planning.backends.compiled as compiled  # only now: Numba is slow to import

    if chosen is Backend.ELIMINATION:
        return compiled.Elimination(backup).run(), None
    if chosen is Backend.LONE:
        return compiled.Lone(backup).run(), None
    if for_gradient and isinstance(backup, Soft) and backup.numbers <= NUMBERS_AT_ONCE:
        return compiled.with_policy(backup)
    return compiled.Backward(backup).run(), None


def policy(backup: Backup, v: Tensor) -> Tensor | None:
    """A plan's policy [..., H, S, A] from its values, if a compiled loop is faster than torch."""
    if isinstance(backup, Fixed) or choose(backup.mdp, backup.lead[:-1], v) is not Backend.COMPILED:
        return None
    import orl_torch.planning.backends.compiled as compiled

    return compiled.with_policy(backup, v)[1]


def forward(
    mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int, counts: bool = False
) -> tuple[Tensor, Tensor]:
    """`forward_sweep` under a `policy` that is a table [..., T, S, A]."""
    batch = common_lead(inflow.shape[:-2], policy.shape[:-3], mdp.kernel.shape[:-4])
    if choose(mdp, batch, policy, inflow, counts=counts) is not Backend.COMPILED:
        return forward_sweep(mdp, lambda step: at_step(policy, step), inflow, discount, steps)
    import orl_torch.planning.backends.compiled as compiled

    return compiled.forward(mdp, policy, inflow, discount, steps)
