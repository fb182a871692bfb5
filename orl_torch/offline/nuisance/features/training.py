"""What a learner of measurements may see."""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.models.observed import Steps
from orl_torch.offline.core.task import Task
from orl_torch.policies.behavior import Behavior


class TrainingFold(NamedTuple):
    """The rows outside one fold. Only the policy from the `whole` log is handed over.

    Attributes:
        next_state: each row's [N], by which a table's mask of actions goes.
        pooled: a table's own tests found even its few steps to be alike.
    """

    data: Steps
    behavior: Behavior
    task: Task
    steps_differ: bool
    seed: int
    whole: bool
    next_state: Tensor
    pooled: bool

    def within_allowed(self, chances: Tensor, step: int, rows: Tensor) -> Tensor:
        """The logging policy's `chances` [n, A] after `rows`, within a table's mask for `step`."""
        if (mask := self.task.allowed) is None:
            return chances
        allowed = mask[min(step, len(mask) - 1), self.next_state[rows]]
        return torch.where((chances * allowed).any(-1, keepdim=True), chances * allowed, chances)

    @property
    def actions(self) -> int:
        return len(self.behavior.cutoff)
