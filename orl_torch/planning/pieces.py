"""Solving a batch that is too large for its device a piece at a time."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed

MOST_NUMBERS = 2**26
"""The largest working array that is tried: 512 MiB of float64."""


def in_pieces(
    solve: Callable[[Backup], Sequence[Tensor]], backup: Backup, numbers: int
) -> Sequence[Tensor]:
    """`solve(backup)`, in halves while its working arrays of `numbers` are too large to hold.

    Each of its results is [..., T, S].
    """
    if numbers <= MOST_NUMBERS or _axis(backup) is None:
        try:
            return solve(backup)
        except torch.OutOfMemoryError:
            if _axis(backup) is None:
                raise
    # Outside the handler, whose traceback would keep the failed attempt's memory.
    axis = _axis(backup)
    assert axis is not None
    halves = (_half(backup, axis, second) for second in (False, True))
    solved = [in_pieces(solve, half, numbers // 2) for half in halves]
    return [torch.cat(parts, axis - 1) for parts in zip(*solved, strict=True)]


def _axis(backup: Backup) -> int | None:
    """A batch axis of `lead` that the kernel lacks. One that it has costs less than the kernel."""
    own = (1,) * len(backup.lead) + tuple(backup.mdp.kernel.shape[:-3])
    axes = range(-len(backup.lead), -1)
    return next((axis for axis in axes if backup.lead[axis] > own[axis]), None)


def _half(backup: Backup, axis: int, second: bool) -> Backup:
    def part(table: Tensor) -> Tensor:
        shared = table.ndim < 2 - axis or table.shape[axis - 2] == 1
        return table if shared else table.tensor_split(2, axis - 2)[second]

    half, lead = copy.copy(backup), list(backup.lead)
    lead[axis] = (lead[axis] + (not second)) // 2
    half.mdp, half.lead = copy.copy(backup.mdp), tuple(lead)
    half.mdp.pair_rewards, half.mdp.allowed = part(backup.mdp.rewards), part(backup.mdp.allowed)
    if isinstance(half.choice, Fixed):
        half.choice = Fixed(part(half.choice.given))
    return half
