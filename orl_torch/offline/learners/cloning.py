"""Behavior cloning."""

from torch import Tensor

from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.learners.base import Planner
from orl_torch.offline.nuisance.features.representation import Features
from orl_torch.offline.nuisance.tabular.policies import cloned
from orl_torch.offline.nuisance.tabular.table import Table


class Cloning(Planner):
    """n(s, a) / n(s) among the actions available at each step; on measurements, a classifier.

    If the behavior policy looked at the step, that step's own counts are shrunk toward those
    shares.
    """

    def plan(self, table: Table) -> Tensor:
        return cloned(table)

    def for_features(self) -> Planner:
        return self

    def candidates(self, fit: Features) -> dict[str, Candidate]:
        return {"": fit.clone()}
