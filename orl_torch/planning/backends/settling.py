"""Finishing a stationary sweep early.

In an MDP that mixes, a backup soon moves every state's value by the same amount c. A backup is
monotone and commutes with a shift, so the later ones move it by discount^k * c, and stray from
that no further than this one did.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.planning.backends.sizes import step_work
from orl_torch.planning.backups import Backup, Fixed

TOLERANCE = 2**-41
"""The most that settling may cost, relative to the values: about 5e-13."""

WORK_BETWEEN_TESTS = 2**22
"""With less, the tests would cost more than the backups that they can save."""


class Sweep(Protocol):
    """A backward sweep that fills `v` [..., H+1, S], whose last step is zero."""

    v: Tensor

    def advance(self, start: int, stop: int) -> None:
        """Fill the steps from `start` up to `stop`, given the values at `stop`."""


def run(sweep: Sweep, backup: Backup) -> Tensor:
    """All of `sweep.v`: in closed form from where the whole batch has settled, if it does."""
    mdp, v = backup.mdp, sweep.v
    may_settle = backup.lead[-1] == 1 and mdp.dtype == torch.float64  # float32 has no spare digits
    work = min(8, math.prod(backup.lead)) * step_work(mdp.kernel)  # a test's cost grows too
    stop, fewest = mdp.horizon, max(2, int(WORK_BETWEEN_TESTS // work))
    leak = cache(lambda: _leak(backup))
    while stop:
        start = max(0, stop - max(fewest, (mdp.horizon - stop) // 5)) if may_settle else 0
        sweep.advance(start, stop)
        if start and _finish(mdp, v, start, leak):
            break
        stop = start
    return v


def _finish(mdp: MDP, v: Tensor, steps: int, leak: Callable[[], float]) -> bool:
    """Fill the first `steps` if the last backup moved all values alike."""
    now, later = v.numpy()[..., steps : steps + 1, :], v.numpy()[..., steps + 1 : steps + 2, :]
    moved, slack = now - later, abs(now) * (TOLERANCE / steps)
    low, high = (moved - slack).max(-1, keepdims=True), (moved + slack).min(-1, keepdims=True)
    if (low <= high).all() and leak() > TOLERANCE / steps:  # lost mass takes its share of a shift
        low, high = low.clip(min=0), high.clip(max=0)
    if not (low <= high).all():
        return False
    powers = mdp.discount ** np.arange(1, steps + 1)
    v.numpy()[..., :steps, :] = now + (low + high) / 2 * powers.cumsum()[::-1, None]
    return True


def _leak(backup: Backup) -> float:
    """How far from one a row in use sums, the policy's too. Measured now: NumPy may share them."""
    mdp = backup.mdp
    with torch.no_grad():
        sums = mdp.kernel.expect(mdp.rewards.new_ones(mdp.states))
        leak = float(((sums - 1).abs() * mdp.live).max())
        if isinstance(backup, Fixed):
            leak += float(((backup.given.sum(-1) - 1).abs() * ~mdp.terminal).max())
    return leak


class Stepwise:
    """The reference backups, as a `Sweep`."""

    def __init__(self, backup: Backup) -> None:
        self.backup, mdp = backup, backup.mdp
        self.v = mdp.rewards.new_zeros(*backup.lead[:-1], mdp.horizon + 1, mdp.states)

    @torch.no_grad()
    def advance(self, start: int, stop: int) -> None:
        for step in reversed(range(start, stop)):
            self.v.narrow(-2, step, 1).copy_(self.backup(self.later(step), step))

    def later(self, step: int) -> Tensor:
        """The values after `step`. At the end they are zero, and need no product for each task."""
        if step + 1 == self.backup.mdp.horizon:
            return self.v.new_zeros(1, self.v.shape[-1])
        return self.v.narrow(-2, step + 1, 1).contiguous()  # or a product runs task by task
