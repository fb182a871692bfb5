"""The default learner: pessimism in the shrunk table, among the available actions."""

import math

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import InputError, check_range
from orl_torch.offline.core.backward import sweep
from orl_torch.offline.learners.base import Planner
from orl_torch.offline.learners.blend import Blend
from orl_torch.offline.learners.look_ahead import LookAhead
from orl_torch.offline.nuisance.tabular.policies import among
from orl_torch.offline.nuisance.tabular.table import Table


class Cautious(Planner):
    """Backward induction on Q - `pessimism` * (its standard error), in the shrunk table.

    The charge is net of the behavior policy's in that state, or it would reward ending early.
    """

    faces_rivals = True

    def __init__(self, pessimism: float = 1.0) -> None:
        self.pessimism = check_range("pessimism", pessimism, 0)

    def for_features(self) -> Planner:
        """The default stands for the default there, which is `Blend`."""
        if type(self) is not Cautious:
            return super().for_features()
        if vars(self) != vars(Cautious()):
            raise InputError("with observations, set the pessimism of blend, anchors or fitted_q")
        return Blend()

    def plan(self, table: Table) -> Tensor:
        episodes = table.episodes
        allowed = table.task.allowed
        known = episodes.visits.any(-1, keepdim=True)
        permitted = table.availability.permitted(allowed, generalise=table.shares_effects)
        policy = among(table.availability.shares.expand_as(permitted), allowed).clone()
        ahead = LookAhead(table) if table.history else None

        def choose(step: int, backed_up: tuple[Tensor, Tensor]) -> Tensor:
            q, variance = backed_up
            error = variance.sqrt()
            charged = q - self.pessimism * (error - (error * episodes.behavior).sum(-1, True))
            best = charged.masked_fill(~permitted[step], -math.inf).argmax(-1)
            policy[step] = torch.where(known, one_hot(best, episodes.actions), policy[step])
            if ahead:
                ahead.record(step, q, policy[step])
            return (policy[step] * charged).sum(-1) - _new_state_charge(table, step)

        sweep(table.steps, torch.zeros_like(table.starts), (ahead or table).backup, choose)
        return policy


def _new_state_charge(table: Table, step: int) -> Tensor | float:
    """A state [S] where nothing was ever done pays as badly as the worst thing that was."""
    seen = table.episodes.visits > 0
    if seen.any(-1).all():
        return 0.0
    rewards = table.rewards(step)
    usual = (rewards * table.episodes.behavior).sum(-1)
    return (usual - rewards[seen].min()) * ~seen.any(-1)
