"""One action wherever it is on offer: the simplest rival that a plan should beat."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.offline.learners.base import Planner
from orl_torch.offline.learners.cloning import Cloning
from orl_torch.offline.table import Table

_SHARED: WeakKeyDictionary[Table, tuple[Tensor, Tensor]] = WeakKeyDictionary()
"""What is on offer in a table, and its clone, which serve every action."""


class Constant(Planner):
    """Takes `action` wherever the log shows it on offer, and elsewhere acts as the logger does."""

    def __init__(self, action: int) -> None:
        self.action = action

    def plan(self, table: Table) -> Tensor:
        if table not in _SHARED:
            offered = table.offers.permitted(table.task.allowed, generalise=True)
            _SHARED[table] = offered, Cloning().plan(table)
        offered, clone = _SHARED[table]
        choice = one_hot(torch.tensor(self.action), table.episodes.actions).double()
        return torch.where(offered[..., self.action, None], choice, clone)


def ranked_actions(table: Table, clone: Tensor) -> list[int]:
    """The actions by their advantage over `clone` [H, S, A] on its path, the best first."""
    q, v = table.evaluate(clone)
    states = table.occupancy(clone).sum(-1, keepdim=True)
    gain = (states * (q - v[:-1, :, None]) * (clone > 0)).sum((0, 1))
    return gain.argsort(descending=True, stable=True).tolist()
