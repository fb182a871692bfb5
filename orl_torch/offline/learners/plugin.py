"""The plug-in learner: the optimal policy of the counted model."""

import torch
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.offline.learners.base import Planner, counted_mdp
from orl_torch.offline.nuisance.tabular.policies import among
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.planning import plan
from orl_torch.risk import Measure


class Plugin(Planner):
    """Backward induction on the counts of all steps together, among the actions seen.

    Q_h = r^ + discount * P^ V_(h+1), with r^ the mean rewards and P^ the count estimate. It takes
    no account of how thin a pair's data are.
    """

    def plan(self, table: Table) -> Tensor:
        return plan_among(counted_mdp(table), table.episodes.visits > 0, table)


def plan_among(mdp: MDP, known: Tensor, table: Table, risk: Measure | None = None) -> Tensor:
    """The optimal policy [H, S, A] over the `known` pairs; as logged in a state that has none."""
    allowed = table.task.allowed
    known = known if allowed is None else known & allowed
    some = known.any(-1, keepdim=True)
    choices = torch.where(some, known, True if allowed is None else allowed)
    best = plan(mdp.with_allowed(choices.to(mdp.device)), risk=risk).policy.cpu().double()
    return torch.where(some, best, among(table.episodes.behavior, allowed))
