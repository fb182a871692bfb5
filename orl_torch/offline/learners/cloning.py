"""Behavior cloning."""

import torch
from torch import Tensor

from orl_torch.offline.behavior import MIN_GAIN, best_strength, thinned
from orl_torch.offline.learners.base import Planner, among
from orl_torch.offline.table import Table


class Cloning(Planner):
    """n(s, a) / n(s), among the actions on offer at each step.

    If the logger looked at the step, that step's own counts are shrunk toward those shares.
    """

    def plan(self, table: Table) -> Tensor:
        return among(self.as_logged(table), table.task.allowed)

    def as_logged(self, table: Table) -> Tensor:
        """The clone [H, S, A], whatever the task allows."""
        episodes, horizon = table.episodes, table.task.horizon
        offers, counts = table.offers, episodes.step_visits(horizon).double()
        known = episodes.visits.any(-1, keepdim=True)
        shares = torch.where(known, episodes.behavior, offers.shares)
        early, rows = thinned((episodes.step < horizon).nonzero()[:, 0]), counts.sum(-1, True)
        cell = episodes.step[early], episodes.log.state[early], episodes.log.action[early]
        in_state = episodes.visits.sum(-1)[cell[1]]
        others = (episodes.visits[cell[1:]] - 1).clamp(min=0.5) / (in_state - 1).clamp(min=1)
        gain, k = best_strength(counts[cell] - 1, rows[cell[:2]][:, 0] - 1, others)
        shares = (counts + k * shares) / (rows + k) if gain >= MIN_GAIN else shares
        return among(shares, offers.permitted(None))
