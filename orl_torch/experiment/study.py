"""What a run needs to know about its source of data."""

from abc import ABC, abstractmethod

from torch import Tensor

from orl_torch.data import Log, PairTable
from orl_torch.models import TransitionModel


class Study(ABC):
    """A log, and what can be said of a model that was fitted to some of it."""

    log: Log
    horizon: int
    notes: tuple[str, ...] = ()
    """Lines for the reader of the final table."""

    @abstractmethod
    def measure(self, model: TransitionModel) -> dict[str, float]:
        """Values by tag, beyond the `fit/` ones that need no study."""

    @abstractmethod
    def policy(self, model: TransitionModel) -> PairTable | None:
        """The policies to write [tasks, H, S, A], if there is anything to plan for."""

    def row_errors(self, model: TransitionModel) -> Tensor | None:
        """Each row's total variation from the truth [..., S, A], if known; NaN where unused."""
        return None
