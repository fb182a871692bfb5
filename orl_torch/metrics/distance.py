"""Row-by-row comparison of two kernels, at the cost of the sparser one."""

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.kernels import Kernel
from orl_torch.mdp import MDP
from orl_torch.metrics.budget import BATCH_NUMBERS
from orl_torch.metrics.comparison import Comparison

MAX_COMPARED_CELLS = 2**31


def total_variation(true: MDP, fitted: MDP) -> Tensor:
    """The distance of each fitted row from the true one: [S, A], or [H, S, A] if per step.

    Lost mass counts as one more outcome. Masked and terminal pairs are included as they are.
    """
    return row_distances(Comparison(true, fitted))


@torch.no_grad()
def row_distances(pair: Comparison) -> Tensor:
    steps = range(pair.horizon if pair.per_step else 1)
    rows = [_at_step(pair, step) for step in steps]
    return torch.stack(rows) if pair.per_step else rows[0]


def _at_step(pair: Comparison, step: int) -> Tensor:
    first, second = pair.true.kernel.at(step), pair.fitted.kernel.at(step)
    common = pair.overlap(first, second)
    shared = _shared_mass(first, second) if common is None else common.mass()
    larger = first.mass().maximum(second.mass())
    return (larger.flatten() - shared.flatten()).clamp(min=0).reshape(first.shape[-3:-1])


def _shared_mass(first: Kernel, second: Kernel) -> Tensor:
    """The row sums of min(first, second), a few rows at a time."""
    if first.shape[-3:].numel() > MAX_COMPARED_CELLS:
        raise InputError(
            f"neither kernel is sparse, and each has over {MAX_COMPARED_CELLS:,} cells"
        )
    columns = torch.arange(first.states, device=first.device)
    rows = torch.arange(first.states * first.actions, device=first.device).unsqueeze(-1)
    # Filled in place: small results between the large blocks would keep the heap from reusing them.
    shared = first.mass().new_empty(len(rows))
    for chunk in rows.split(max(1, BATCH_NUMBERS // 8 // first.states)):
        index = (rows.new_zeros(()), chunk // first.actions, chunk % first.actions, columns)
        shared[chunk[:, 0]] = first.entries(*index).minimum(second.entries(*index)).sum(-1)
    return shared
