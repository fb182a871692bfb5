"""Training under Lightning, and runs that log to TensorBoard."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orl_torch.experiment.training.observed import UnderLightning
    from orl_torch.experiment.training.trainer import train

__all__ = ["UnderLightning", "train"]


def __getattr__(name: str) -> Any:
    """Imports Lightning on first use, so that the command line starts without it."""
    if name not in __all__:
        raise AttributeError(name)
    from orl_torch.experiment.training import observed, trainer

    return getattr(trainer if name == "train" else observed, name)
