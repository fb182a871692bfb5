"""The default learner: pessimism in the shrunk table, among the actions on offer."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import check_range
from orl_torch.offline.learners.base import Planner, among
from orl_torch.offline.learners.look_ahead import LookAhead
from orl_torch.offline.table import Table


class Cautious(Planner):
    """Backward induction on Q - `pessimism` * (its standard error), in the shrunk table.

    The charge is net of the behavior policy's in that state, or it would reward ending early.
    """

    def __init__(self, pessimism: float = 1.0) -> None:
        self.pessimism = check_range("pessimism", pessimism, 0)

    def plan(self, table: Table) -> Tensor:
        episodes, task = table.episodes, table.task
        offers, known = table.offers, episodes.visits.any(-1, keepdim=True)
        permitted = offers.permitted(task.allowed, generalise=table.shares_effects)
        policy = among(offers.shares.expand_as(permitted), task.allowed).clone()
        later, ahead = torch.zeros_like(table.starts), LookAhead(table) if table.history else None
        for step in reversed(range(task.horizon)):
            q, variance = (ahead or table).backup(step, later)
            error = variance.sqrt()
            charged = q - self.pessimism * (error - (error * episodes.behavior).sum(-1, True))
            best = charged.masked_fill(~permitted[step], -math.inf).argmax(-1)
            policy[step] = torch.where(known, one_hot(best, episodes.actions), policy[step])
            if ahead:
                ahead.record(step, later, q, policy[step])
            later = (policy[step] * charged).sum(-1) - _new_state_charge(table, step)
        return policy


def _new_state_charge(table: Table, step: int) -> Tensor | float:
    """A state [S] where nothing was ever done pays as badly as the worst thing that was."""
    seen = table.episodes.visits > 0
    if seen.any(-1).all():
        return 0.0
    rewards = table.rewards(step)
    usual = (rewards * table.episodes.behavior).sum(-1)
    return (usual - rewards[seen].min()) * ~seen.any(-1)
