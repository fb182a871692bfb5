"""Hashes of rows and episodes, to tell which are alike without comparing them."""

import torch
from torch import Tensor

ODD = 0x2545F4914F6CDD1D


def hashed(*columns: Tensor | int) -> Tensor:
    """A hash [N] of each row of `columns`, which are [N] or one number. Stored sketches hold them.

    Floats count to float32's precision, which survives being written out.
    """
    hashes = torch.tensor(0)
    for cells in columns:
        if isinstance(cells, Tensor) and cells.is_floating_point():
            cells = cells.nan_to_num(0.1).float().view(torch.int32).long()
        product = (hashes + cells) * ODD
        hashes = product ^ (product >> 29)
    return hashes


def by_episode(hashes: Tensor, episode: Tensor, episodes: int) -> Tensor:
    """The sums [E] of the rows' `hashes` [N], which must hold each row's place in its episode."""
    return hashes.new_zeros(episodes).index_add_(0, episode, hashes)
