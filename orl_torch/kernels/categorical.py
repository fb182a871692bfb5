"""Vectorised draws from many discrete distributions at once."""

import torch
from torch import Tensor


class Categorical:
    """Rows of unnormalised weights, laid end to end; row i is `weights[starts[i]:starts[i+1]]`.

    One running sum serves all rows, so a draw costs a binary search and no copy of its row.
    """

    def __init__(self, weights: Tensor, starts: Tensor) -> None:
        self.cumulative = weights.detach().cumsum(0, dtype=torch.float64)
        self.edges = torch.nn.functional.pad(self.cumulative, (1, 0))[starts]

    def positions(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """For each of `rows` [N], a position in `weights`. Weights of zero are never drawn."""
        low, high = self.edges[rows], self.edges[rows + 1]
        share = torch.rand(rows.shape, generator=generator, dtype=low.dtype, device=low.device)
        target = torch.minimum(low + share * (high - low), high.nextafter(low))
        return torch.searchsorted(self.cumulative, target, right=True)


class DenseCategorical(Categorical):
    """The rows of a table [..., N], numbered in their flattened order."""

    def __init__(self, table: Tensor) -> None:
        self.width = table.shape[-1]
        starts = torch.arange(0, table.numel() + 1, self.width, device=table.device)
        super().__init__(table.flatten(), starts)

    def __call__(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """For each of `rows` [N], a column."""
        return self.positions(rows, generator) % self.width
