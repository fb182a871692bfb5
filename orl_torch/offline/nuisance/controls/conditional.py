"""What finding and adjusting for a control needs of a representation."""

from typing import Protocol

from torch import Tensor


class Conditional(Protocol):
    """Quick in-sample regressions of any numbers [N] of the rows. Each also heeds the step.

    Attributes:
        cell: an index [N] that rows share only if their states are alike, or else zero.
    """

    cell: Tensor

    def given_state(self, values: Tensor) -> Tensor:
        """Their mean [N] given each row's state."""

    def given_action(self, values: Tensor) -> Tensor:
        """Their mean [N] given each row's state and action."""
