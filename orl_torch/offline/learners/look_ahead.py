"""Backups for logs in which an action's effect shows in later rewards, but not in the state."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.offline.nuisance.tabular.table import Table

MAX_DEPTH, ROWS_NEEDED = 4, 100
"""One more step is looked at while the weights leave each pair this many rows at a step."""
SHARED_STEPS = 8


class LookAhead:
    """A row's target also holds its next few rows' residuals, weighted by importance ratios.

    Call `backup` and then `record` for each step, from the last to the first.
    """

    def __init__(self, table: Table) -> None:
        self.table = table
        # Entry j of a row: its weighted residuals over j + 1 steps, under the plan.
        self._onward = table.paid.new_zeros(_depth(table), len(table.paid) + 1)
        self._rest = torch.zeros_like(
            self._onward[0]
        )  # all its residuals from there on, unweighted

    def backup(self, step: int, later: Tensor) -> tuple[Tensor, Tensor]:
        """As `Table.backup`. The late effects are first taken to be like the next steps'."""
        table = self.table
        self._later = later
        q, variance = table.backup(step, later)
        if step == table.task.horizon - 1:
            return q, variance
        nearby = range(step, min(step + SHARED_STEPS, table.task.horizon - 1))
        shared = torch.cat([table.episodes.at(h) for h in nearby])
        for effects in (self._near, self._far):
            late = torch.zeros_like(q)
            for rows in (shared, table.episodes.at(step)):
                left = effects(rows) - late.flatten()[table.episodes.pair[rows]]
                effect, effect_variance = table.departure(rows, left)
                late = late + effect
                variance = variance + effect_variance
            q = q + late
        return q, variance

    def record(self, step: int, q: Tensor, policy: Tensor) -> None:
        """Note the step's residuals, given its values `q` and its `policy` [S, A]."""
        table, episodes, rows = self.table, self.table.episodes, self.table.episodes.at(step)
        pair = episodes.pair[rows]
        ratio = (
            policy.flatten()[pair] / episodes.propensity[rows] * episodes.continuation_weight[rows]
        )
        error = table.targets(rows, self._later) - q.flatten()[pair]
        beyond = pad(self._onward[:-1, rows + 1], (0, 0, 1, 0))
        self._onward[:, rows] = ratio * (error + table.task.discount * beyond)
        self._rest[rows] = episodes.follows[rows] * (
            error + table.task.discount * self._rest[rows + 1]
        )

    def _near(self, rows: Tensor) -> Tensor:
        return self.table.task.discount * self._onward[-1, rows + 1]

    def _far(self, rows: Tensor) -> Tensor:
        """Past the depth that weights can afford, the residuals count as they were logged."""
        episode, lag = self.table.episodes.episode, len(self._onward) + 1
        there = (rows + lag).clamp(max=len(episode) - 1)
        same = (episode[there] == episode[rows]) & (there == rows + lag)
        return self.table.task.discount**lag * self._rest[there] * same


def _depth(table: Table) -> int:
    episodes, inverse = table.episodes, 1 / table.episodes.propensity
    rows = episodes.count / int((episodes.visits > 0).sum())
    spread = max(float(inverse.square().mean() / inverse.mean()), 1.1)
    return min(max(1, math.ceil(math.log(rows / ROWS_NEEDED, spread))), MAX_DEPTH)
