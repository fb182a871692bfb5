"""Robust value iteration (Iyengar, 2005), with confidence sets from the counts."""

import math

from torch import Tensor

from orl_torch.checks import check_range
from orl_torch.kernels import SparseKernel
from orl_torch.offline.learners.base import Planner, counted_mdp
from orl_torch.offline.learners.plugin import plan_among
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.risk import L1


class Robust(Planner):
    """The plan for the worst rows and rewards in confidence sets, each shrunk by `scale`.

    With n rows of a pair, k next states in them, and c = log(2 S A / risk), the row may be off by
    sqrt(2 (k log 2 + c) / n) in L1 (Weissman et al., 2003), and the reward by sqrt(c / 2n) times
    the range of the mean rewards (Hoeffding). A row moves only among its own next states.
    """

    def __init__(self, scale: float = 0.25, risk: float = 0.05) -> None:
        self.scale = check_range("scale", scale, 0)
        self.risk = check_range("risk", risk, 1e-300, 1)

    def plan(self, table: Table) -> Tensor:
        mdp, rows = counted_mdp(table, unvisited="zero"), table.episodes.visits
        assert isinstance(mdp.kernel, SparseKernel)
        pairs = mdp.kernel.keys // mdp.states
        successors = pairs.bincount(minlength=rows.numel()).view_as(rows)
        confidence, counts = math.log(2 * rows.numel() / self.risk), rows.double().clamp(min=1)
        radius = (2 * (successors * math.log(2) + confidence) / counts).sqrt()
        low, high = mdp.rewards[..., rows > 0].aminmax()
        penalty = (high - low) * (confidence / (2 * counts)).sqrt()
        cautious = mdp.with_rewards(mdp.rewards - self.scale * penalty, per_step=True)
        return plan_among(cautious, rows > 0, table, L1(self.scale * radius))
