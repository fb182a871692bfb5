"""Without a discount, values are finite only if episodes end. This finds where they do not."""

import itertools
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, first_true, sum_tolerance
from orl_torch.kernels import Kernel
from orl_torch.kernels.axes import with_axes
from orl_torch.mdp import MDP
from orl_torch.planning.endless.chain import Chain

LEVELS = 16
"""A search that goes deeper than this is left to SciPy, if the chain has a matrix."""


class NeverEndsError(InputError):
    """A value is undefined, since episodes go on for ever and nothing discounts them."""

    def __str__(self) -> str:
        advice = "Give a discount below 1 or a horizon, or mark the last states as terminal"
        return f"{super().__str__()}. {advice}"


def never_ending(mdp: MDP, chain: Chain) -> Tensor:
    """The states [..., 1, S] from which `chain` never ends. The search goes back from the end."""
    kernel = chain.kernel
    loses = 1 - kernel.mass().squeeze(-1) > sum_tolerance(kernel.dtype)
    reached = new = loses | mdp.terminal | (with_axes(mdp.discount, 2) < 1)
    for level in itertools.count():
        if not (any_true(new) and any_true(~reached)):
            break
        if level == LEVELS and (graph := chain.matrix()) is not None:
            return ~_leading_to(graph, reached)
        new = (kernel.expect(new.to(kernel.dtype)).squeeze(-1) > 0) & ~reached
        reached = reached | new
    return ~reached


def _leading_to(matrix: Any, targets: Tensor) -> Tensor:
    """The states from which the chain of `matrix` can reach any of `targets`."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    sources = targets.flatten().nonzero().flatten().cpu().numpy()
    distances = csgraph.dijkstra(csr_array(matrix > 0).T, indices=sources, min_only=True)
    return torch.from_numpy(distances).isfinite().view(targets.shape).to(targets.device)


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
    if not any_true(losing & (tied & (mdp.rewards >= 0)).any(-1)):
        return  # every loop has a cost
    while any_true(losing):
        stays = losing & (tied & (mdp.kernel.expect((~losing).to(mdp.dtype)) <= 0)).any(-1)
        if not any_true(stays != losing):
            place = first_true(stays)
            raise NeverEndsError(
                f"from state {place and place[-1]}, going on for ever costs less than any end"
            )
        losing = stays
