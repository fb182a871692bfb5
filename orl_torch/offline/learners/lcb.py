"""Value iteration with a lower confidence bound (Rashidinejad et al., 2021)."""

import math

from torch import Tensor

from orl_torch.checks import check_range
from orl_torch.offline.learners.base import Planner, counted_mdp
from orl_torch.offline.learners.plugin import plan_among
from orl_torch.offline.nuisance.tabular.table import Table


class LowerConfidenceBound(Planner):
    """The plug-in plan for r(s, a) - scale * span * sqrt(log(S A H / risk) / n(s, a)).

    `span` is the range of the mean rewards. The theory's `scale` is of the order of the horizon,
    at which the plan only follows the counts.
    """

    def __init__(self, scale: float = 0.5, risk: float = 0.05) -> None:
        self.scale, self.risk = check_range("scale", scale, 0), check_range("risk", risk, 1e-300, 1)

    def plan(self, table: Table) -> Tensor:
        mdp, rows = counted_mdp(table), table.episodes.visits
        low, high = mdp.rewards[..., rows > 0].aminmax()
        confidence = math.log(rows.numel() * mdp.finite_horizon / self.risk)
        penalty = self.scale * (high - low) * (confidence / rows.clamp(min=1)).sqrt()
        return plan_among(mdp.with_rewards(mdp.rewards - penalty, per_step=True), rows > 0, table)
