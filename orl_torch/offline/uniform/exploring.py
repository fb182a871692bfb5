"""The occupancy that fills a log's gaps, by Frank-Wolfe: each of its steps is one plan."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from orl_torch.data import Log
from orl_torch.mdp import MDP
from orl_torch.models import TabularModel
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.tabular.policies import among
from orl_torch.offline.uniform.resampling import Resampler
from orl_torch.planning import occupancy, plan

STEPS, HOPEFUL_DRAWS = 100, 32
EVERYWHERE = 0.02
"""The share of the tasks' weight that is spread over all pairs, in case a best path is missed."""


class Floor:
    """Prices `rewards` [H, S, A] so that the mean of the plans earns about `value`, if any can.

    A constrained plan at each step would take ten times as long, and this need not be exact.
    """

    def __init__(self, rewards: Tensor, value: float) -> None:
        self.rewards, self.value, self.log_price = rewards, value, 0.0
        self.unit = float((rewards.amax((1, 2)) - rewards.amin((1, 2))).mean()) or 1.0

    def priced(self) -> Tensor:
        return self.rewards * math.exp(self.log_price) / self.unit

    def adjust(self, corner: Tensor, mean: Tensor, step: int) -> None:
        """Up if the last plan and the `mean` so far both fall short, and down if neither does."""
        short = [float((x * self.rewards).sum()) < self.value for x in (corner, mean)]
        self.log_price += (sum(short) - 1) * 2 / math.sqrt(step + 1)


@dataclass(frozen=True)
class Explorer:
    """`frame` holds the horizon and the mask. Without `aims`, all pairs matter alike."""

    frame: Task
    aims: list[Task]
    episodes: int
    per_step: bool
    seed: int

    def __call__(self, log: Log, floor: Floor | None = None) -> Tensor:
        """The policy [H, S, A] for the episodes that follow `log`."""
        frame = self.frame
        model = TabularModel(log.state_labels, log.action_labels, "uniform", self.per_step).fit(log)
        mdp = model.mdp(frame.horizon, frame.rewards, allowed=frame.allowed, per_step=True)
        rows, weights = model.visit_counts(frame.horizon) + 1.0, self._weights(log, mdp)
        # Where the model expects no episode, one that comes takes the actions that have few rows.
        fallback = among(rows.double().reciprocal(), mdp.allowed)
        visits = occupancy(mdp, fallback)
        for step in range(STEPS):
            slope = weights * (rows + self.episodes * self._counted(visits)) ** -1.5
            gains = slope / slope.max() + (floor.priced() if floor else 0)
            corner = occupancy(mdp, plan(mdp.with_rewards(gains, per_step=True)).policy)
            visits = visits.lerp(corner, 2 / (step + 3))
            if floor:
                floor.adjust(corner, visits, step)
        mass = visits.sum(-1, keepdim=True)
        return torch.where(mass > 0, visits / mass, fallback)

    def _counted(self, visits: Tensor) -> Tensor:
        return visits if self.per_step else visits.sum(0)

    def _weights(self, log: Log, mdp: MDP) -> Tensor | float:
        """The mean occupancy of the tasks' best policies, in hopeful draws of the MDP."""
        if not self.aims:
            return 1.0
        resampler = Resampler(log, mdp.with_discount(self.frame.discount), self.per_step, self.seed)
        total = torch.zeros((), dtype=torch.float64)
        for task in self.aims * max(1, HOPEFUL_DRAWS // len(self.aims)):
            drawn = resampler.draw(task.within(mdp.horizon), 1)
            visits = occupancy(drawn, plan(drawn).policy) * self.frame.powers.view(-1, 1, 1)
            total = total + self._counted(visits)
        return total + EVERYWHERE * total.mean()
