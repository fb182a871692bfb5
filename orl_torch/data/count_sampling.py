"""Counts drawn directly, without episodes: the cost does not grow with their number."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_count, check_size, sum_tolerance
from orl_torch.kernels.axes import at_step
from orl_torch.mdp import MDP


@torch.no_grad()
def sample_counts(mdp: MDP, policy: Any, episodes: int, repeats: int = 1, seed: int = 0) -> Tensor:
    """n(h, s, a, s') [repeats, H, S, A, S+1] of independent logs, distributed as those of `sample`.

    The last outcome counts the episodes that ended by losing mass.
    """
    policy, episodes = mdp.as_policy(policy), check_count("episodes", episodes)
    if mdp.batch_shape or policy.ndim > 3:
        raise InputError("sampling needs one MDP and one policy, without batch axes")
    sizes = {"steps": mdp.finite_horizon, "states": mdp.states, "actions": mdp.actions}
    check_size(
        "the counts", repeats=check_count("repeats", repeats), **sizes, outcomes=mdp.states + 1
    )
    generator = torch.Generator(mdp.device).manual_seed(check_count("seed", seed, 0))
    present = multinomial(mdp.initial.new_full((repeats, 1), episodes), mdp.initial, generator)
    counts = []
    for step in range(mdp.finite_horizon):
        taken = multinomial(present * ~mdp.terminal, at_step(policy, step), generator)
        rows = mdp.kernel.at(step).to_dense()
        lost = 1 - rows.sum(-1, keepdim=True)
        rows = torch.cat([rows, lost * (lost > sum_tolerance(rows.dtype))], -1)
        counts.append(multinomial(taken, rows, generator))
        present = counts[-1][..., :-1].sum((-3, -2))
    return torch.cat(counts, 1)


def multinomial(totals: Tensor, chances: Tensor, generator: torch.Generator) -> Tensor:
    """`totals` [...] shared out by `chances` [..., N], as one binomial draw an outcome."""
    chances = chances.double()
    remaining = chances.flip(-1).cumsum(-1).flip(-1)
    shares = (chances / remaining).nan_to_num(0).clamp(max=1)
    left, parts = totals.double(), []
    for share in shares.unbind(-1):
        left, share = torch.broadcast_tensors(left, share)
        parts.append(torch.binomial(left, share, generator=generator))
        left = left - parts[-1]
    return torch.stack(parts, -1)
