"""Learners of a policy from a log, one in each file, behind `Learner`."""

from orl_torch.offline.learners.anchors import Anchors
from orl_torch.offline.learners.base import Learner, Planner
from orl_torch.offline.learners.blend import Blend
from orl_torch.offline.learners.cautious import Cautious
from orl_torch.offline.learners.cloning import Cloning
from orl_torch.offline.learners.fitted_q import FittedQ
from orl_torch.offline.learners.lcb import LowerConfidenceBound
from orl_torch.offline.learners.plugin import Plugin
from orl_torch.offline.learners.robust import Robust
from orl_torch.offline.learners.spibb import Spibb

LEARNERS: dict[str, type[Planner]] = {
    "cautious": Cautious,
    "plugin": Plugin,
    "lcb": LowerConfidenceBound,
    "robust": Robust,
    "spibb": Spibb,
    "cloning": Cloning,
    "anchors": Anchors,
    "fitted_q": FittedQ,
}

__all__ = [
    "LEARNERS",
    "Anchors",
    "Blend",
    "Cautious",
    "Cloning",
    "FittedQ",
    "Learner",
    "LowerConfidenceBound",
    "Planner",
    "Plugin",
    "Robust",
    "Spibb",
]
