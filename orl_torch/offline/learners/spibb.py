"""Safe policy improvement with baseline bootstrapping (Laroche et al., 2019)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import check_range
from orl_torch.kernels.axes import at_step
from orl_torch.offline.core.backward import sweep
from orl_torch.offline.learners.base import Planner, counted_mdp
from orl_torch.offline.nuisance.tabular.policies import among
from orl_torch.offline.nuisance.tabular.table import Table


class Spibb(Planner):
    """A pair with under `threshold` rows keeps the chance that the log gave it.

    The rest of each state's chance goes to its best other action in the counted model.
    """

    def __init__(self, threshold: float = 10) -> None:
        self.threshold = check_range("threshold", threshold, 0)

    def plan(self, table: Table) -> Tensor:
        mdp, episodes, allowed = counted_mdp(table), table.episodes, table.task.allowed
        policy = among(episodes.behavior, allowed).expand(mdp.finite_horizon, -1, -1).clone()

        def backup(step: int, later: Tensor) -> Tensor:
            q = at_step(mdp.rewards, step) + mdp.scalar_discount * mdp.kernel.expect(later)
            return q.view_as(policy[step])

        def improve(step: int, q: Tensor) -> Tensor:
            known = (episodes.visits >= self.threshold) & (policy[step] > 0)
            best = one_hot(q.masked_fill(~known, -math.inf).argmax(-1), mdp.actions)
            policy[step] = policy[step] * ~known + best * (policy[step] * known).sum(-1, True)
            return (policy[step] * q).sum(-1).masked_fill(mdp.terminal, 0)

        sweep(table.steps, torch.zeros_like(table.starts), backup, improve)
        return policy
