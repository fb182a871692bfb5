"""A log's states as the screening tests see them, whatever its representation."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from orl_torch.data import Observations


class States(NamedTuple):
    """Tensors of rows are in the log's own order.

    Attributes:
        key, next_key: whole numbers [N] that are equal where rows' states, or next states, are.
        cell: an index [N] within which rows are taken to have one chance of ending.
        measurements: the numbers [S, d] by which states can be near each other. d may be 0.
        columns: gives the cells of the states at some rows.
        has_several_columns: whether one column can say more of a row than its state should.
    """

    key: Tensor
    next_key: Tensor
    cell: Tensor
    measurements: Tensor
    columns: Callable[[Tensor], Observations]
    has_several_columns: bool
