"""Span-based stopping: finishing a stationary sweep early.

In an MDP that mixes, a backup soon moves every state's value by the same amount c. A backup is
monotone and commutes with a shift, so the later ones move it by discount^k * c, and stray from
that no further than this one did.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orl_torch.planning.backends.sizes import step_work
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed

TOLERANCE = 2**-41
"""The most that stopping early may cost, relative to the values: about 5e-13."""

WORK_BETWEEN_TESTS = 2**22
"""With less, the tests would cost more than the backups that they can save."""


class Sweep(ABC):
    """A backward sweep of `backup` that fills `v` [..., H+1, S], whose last step is zero."""

    backup: Backup
    v: Tensor

    @abstractmethod
    def advance(self, start: int, stop: int) -> None:
        """Fill the steps from `start` up to `stop`, given the values at `stop`."""

    def run(self) -> Tensor:
        """All of `v`: in closed form once a backup's change has no span in the whole batch."""
        mdp, lead = self.backup.mdp, self.backup.lead
        may_stop = lead[-1] == 1 and mdp.dtype == torch.float64  # float32 has no spare digits
        work = min(8, math.prod(lead)) * step_work(mdp.kernel)  # a test's cost grows too
        stop, fewest = mdp.finite_horizon, max(2, int(WORK_BETWEEN_TESTS // work))
        while stop:
            start = max(0, stop - max(fewest, (mdp.finite_horizon - stop) // 5)) if may_stop else 0
            self.advance(start, stop)
            if start and self._finish(start):
                break
            stop = start
        return self.v if self.v.dtype == mdp.dtype else self.v.to(mdp.dtype)

    @cached_property
    @torch.no_grad()
    def leak(self) -> float:
        """How far from one a row in use sums, the policy's too. The MDP cannot keep this, since
        NumPy may have changed its table.
        """
        backup, mdp = self.backup, self.backup.mdp
        sums = mdp.kernel.expect(mdp.rewards.new_ones(mdp.states))
        leak = float(((sums - 1).abs() * mdp.live).max())
        if isinstance(backup.choice, Fixed):
            leak += float(((backup.choice.given.sum(-1) - 1).abs() * ~mdp.terminal).max())
        return leak

    @np.errstate(all="ignore")  # values may have overflowed
    def _finish(self, steps: int) -> bool:
        """Fill the first `steps` if the last backup moved all values alike."""
        v = self.v.numpy()
        now, later = v[..., steps, None, :], v[..., steps + 1, None, :]
        moved, slack = now - later, abs(now) * (TOLERANCE / steps)
        low, high = (moved - slack).max(-1, keepdims=True), (moved + slack).min(-1, keepdims=True)
        if (low <= high).all() and self.leak > TOLERANCE / steps:
            low, high = low.clip(min=0), high.clip(max=0)  # lost mass takes its share of a shift
        if not (low <= high).all():
            return False
        powers = self.backup.mdp.scalar_discount ** np.arange(1.0, steps + 1)
        v[..., :steps, :] = now + (low + high) / 2 * powers.cumsum()[::-1, None]
        return True


class Stepwise(Sweep):
    """The reference backups, as a `Sweep`."""

    def __init__(self, backup: Backup) -> None:
        self.backup, mdp = backup, backup.mdp
        self.v = mdp.rewards.new_zeros(*backup.lead[:-1], mdp.finite_horizon + 1, mdp.states)

    @torch.no_grad()
    def advance(self, start: int, stop: int) -> None:
        for step in reversed(range(start, stop)):
            self.v.narrow(-2, step, 1).copy_(self.backup(self.later(step), step))

    def later(self, step: int) -> Tensor:
        """The values after `step`. At the end they are zero, and need no product for each task."""
        if step + 1 == self.backup.mdp.finite_horizon:
            return self.v.new_zeros(1, self.v.shape[-1])
        return self.v.narrow(-2, step + 1, 1).contiguous()  # or a product runs task by task
