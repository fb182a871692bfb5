"""A control as the fits use it: a level for each row, and for a number its place in that level."""

import math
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
        """In quantile bins. A common value, such as a spend of zero, is a level of its own."""
        distinct, index, counts = values.nan_to_num(-torch.inf).unique(
            return_inverse=True, return_counts=True
        )
        bins = _bins(episodes)
        if len(distinct) <= 2 * bins:
            return cls.of_categories(name, values)
        is_apart = (counts[index] * bins >= len(values)) | values.isnan()
        others = values[~is_apart].sort().values
        bins = _bins(episodes * len(others) / len(values))
        edges = others[torch.arange(1, bins) * len(others) // bins]
        codes = torch.bucketize(values.contiguous(), edges, right=True)
        level = cls.of_categories(name, torch.where(is_apart, bins + index, codes)).level
        # In units of their range, which neither overflow nor vanish when squared.
        values = ((values - others[0]) / (others[-1] - others[0])).masked_fill(is_apart, 0)
        return cls(name, level, values - cell_means(values, level))


class ControlEffects(NamedTuple):
    """What was taken out of the rewards.

    The controls' effects are fitted beside those of the actions. An error in an action's effect
    thus stays in the rewards, in proportion to how common that action is in each row's levels.

    Attributes:
        offset: what the controls add to each episode's return [E], for every policy alike.
        shares: how much commoner than usual [N, K] each of K actions is in a row's levels.
        influence: each episode's part [E, K] in the errors of those actions' effects.
    """

    offset: Tensor
    shares: Tensor
    influence: Tensor

    def restored(self, scores: Tensor, imbalance: Tensor) -> Tensor:
        """The `scores` [E] with the offset, and with the errors that the weights do not undo.

        Args:
            imbalance: each row's discounted importance weight less one [N].
        """
        return scores + self.offset + self.influence @ (imbalance @ self.shares)


def _bins(episodes: float) -> int:
    """The cube root, which is the usual rate of a histogram."""
    return min(max(round(math.cbrt(episodes)), 2), MAX_BINS)
