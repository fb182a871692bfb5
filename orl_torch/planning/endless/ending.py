"""Without a discount, values are finite only if episodes end. This finds where they do not."""

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, first_true, sum_tolerance
from orl_torch.kernels import Kernel
from orl_torch.kernels.axes import with_axes
from orl_torch.mdp import MDP


class NeverEndsError(InputError):
    """A value is undefined, since episodes go on for ever and nothing discounts them."""

    def __str__(self) -> str:
        advice = "Give a discount below 1 or a horizon, or mark the last states as terminal"
        return f"{super().__str__()}. {advice}"


def toward_the_end(mdp: MDP, kernel: Kernel, usable: Tensor) -> tuple[Tensor, Tensor]:
    """The states [..., 1, S] that can never end, and for the others an action that nears the end.

    Only the `usable` pairs of `kernel` are taken. The search goes back from the end.
    """
    lost = 1 - kernel.mass()
    discounted = with_axes(mdp.discount, 3) < 1
    progress = (lost * (lost > sum_tolerance(lost.dtype)) + discounted) * usable
    progress = progress + kernel.expect(mdp.terminal.to(lost.dtype).unsqueeze(0)) * usable
    reached = mdp.terminal.expand(progress.shape[:-1])
    action = usable.byte().argmax(-1)
    while True:
        most, best = progress.max(-1)
        new = (most > 0) & ~reached
        reached, action = reached | new, best.where(new, action)
        if not (any_true(new) and any_true(~reached)):
            return ~reached, action
        progress = kernel.expect(new.to(lost.dtype)) * usable


def ending_policy(mdp: MDP) -> Tensor:
    """A deterministic policy [..., 1, S, A] that ends from every state."""
    stuck, action = toward_the_end(mdp, mdp.kernel, mdp.allowed)
    if (place := first_true(stuck)) is not None:
        raise NeverEndsError(f"no policy ever ends from state {place[-1]}")
    return one_hot(action, mdp)


def one_hot(action: Tensor, mdp: MDP) -> Tensor:
    """The policy [..., S, A] that takes `action` [..., S]."""
    return (action.unsqueeze(-1) == torch.arange(mdp.actions, device=mdp.device)).to(mdp.dtype)


def loop_among(chain: Kernel, stuck: Tensor) -> str:
    """Names a cycle of `chain` among the `stuck` states, by following its likeliest steps."""
    place = first_true(stuck)
    assert place is not None
    *member, state = place
    path: dict[int, int] = {}
    while state not in path:
        path[state] = len(path)
        here = torch.zeros_like(stuck, dtype=chain.dtype)
        here[(*member, state)] = 1
        state = int(chain.push(here.unsqueeze(-1))[tuple(member)].argmax())
    loop = [str(x) for x in list(path)[path[state] :]]
    names = ", ".join(loop if len(loop) <= 8 else [*loop[:8], "..."])
    return f"state {names}" if len(loop) == 1 else f"states {names}"


def check_ending_is_best(mdp: MDP, tied: Tensor, losing: Tensor) -> None:
    """Refuse a plan where a free loop is worth more than the best way to end.

    Such a loop takes `tied` best actions [..., 1, S, A], among `losing` states [..., 1, S].
    """
    keeps_mass = mdp.kernel.mass() >= 1 - sum_tolerance(mdp.dtype)
    tied = tied & keeps_mass & (with_axes(mdp.discount, 3) == 1)
    while any_true(losing):
        stays = losing & (tied & (mdp.kernel.expect((~losing).to(mdp.dtype)) <= 0)).any(-1)
        if not any_true(stays != losing):
            place = first_true(stays)
            raise NeverEndsError(
                f"from state {place and place[-1]}, going on for ever costs less than any end"
            )
        losing = stays


def never_ending(mdp: MDP, chain: Kernel) -> Tensor:
    """The states [..., 1, S] from which `chain`, a kernel with one action, never ends."""
    return toward_the_end(mdp, chain, mdp.terminal.new_ones(1, 1))[0]
