"""A control as the fits use it: a level for each row, and for a number its place in that level."""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.offline.core.probabilities import cell_means

MAX_BINS = 64


class Control(NamedTuple):
    """A variable that is adjusted for and never acted on.

    Attributes:
        level: each row's category or quantile bin [N], from 0.
        deviation: a number less its bin's mean [N]; zero for a category.
    """

    name: str
    level: Tensor
    deviation: Tensor

    @classmethod
    def of_categories(cls, name: str, codes: Tensor) -> "Control":
        """From any `codes` [N]. A missing one is a category of its own."""
        level = codes.double().nan_to_num(-torch.inf).unique(return_inverse=True)[1]
        return cls(name, level, torch.zeros(len(level), dtype=torch.float64))

    @classmethod
    def of_numbers(cls, name: str, values: Tensor, episodes: int) -> "Control":
        """In as many bins as the cube root of the `episodes`, the usual rate of a histogram."""
        bins = min(max(round(episodes ** (1 / 3)), 2), MAX_BINS)
        present = values[~values.isnan()].sort().values
        if len(present.unique_consecutive()) <= 2 * bins:
            return cls.of_categories(name, values)
        edges = present[torch.arange(1, bins) * len(present) // bins]
        codes = torch.bucketize(values.contiguous(), edges, right=True)
        level = cls.of_categories(name, codes.masked_fill(values.isnan(), -1)).level
        values = values.nan_to_num(0)
        return cls(name, level, values - cell_means(values, level))
