"""Models of a log whose states are raw measurements."""

from orl_torch.models.observed.anchors import ObservationModel
from orl_torch.models.observed.encoding import Encoder
from orl_torch.models.observed.schedule import Fit, Schedule
from orl_torch.models.observed.steps import Steps

__all__ = ["Encoder", "Fit", "ObservationModel", "Schedule", "Steps"]
