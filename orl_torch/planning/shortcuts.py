"""Two ways to skip work in a large stationary MDP, from how far the last backup moved V.

Settling: in an MDP that mixes, a backup soon moves every state's value by the same amount c. A
backup is monotone and commutes with a shift, so the later ones move it by discount^k * c, and
stray from that no further than this one did.

Action elimination: if V moves by amounts that span less than m, no two Qs move apart by m. So an
action that trails the best by more than that cannot catch up, and its row need not be read.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.kernels import DenseKernel
from orl_torch.planning.backups import Backup, Greedy

MIN_ENTRIES = 2**17
"""Below this a backup costs little more than the tests."""

TOLERANCE = 2**-41
"""The most that settling may cost, relative to the values: about 5e-13."""


class _Shortlist(NamedTuple):
    """Rows [k*S, S] and rewards of the actions that led the rest by `margin` at `values`."""

    rows: Tensor
    rewards: Tensor
    margin: float
    values: Tensor


class Shortcuts:
    """The backups of one sweep. With no shortcut, `value` is the plain one."""

    def __init__(self, backup: Backup) -> None:
        self.backup, self.mdp = backup, (mdp := backup.mdp)
        large = sum(tensor.numel() for tensor in mdp.kernel.tensors) >= MIN_ENTRIES
        # On an accelerator the tests would stall the loop, and float32 has no digits to spare.
        suits = mdp.device.type == "cpu" and mdp.dtype == torch.float64
        self.settles = large and suits and backup.lead[-1] == 1
        single = isinstance(backup, Greedy) and max(backup.lead) == 1 and not mdp.has_mask
        self.eliminates = self.settles and single and isinstance(mdp.kernel, DenseKernel)
        self.shortlist: _Shortlist | None = None

    def value(self, later: Tensor, step: int) -> Tensor:
        """V [..., 1, S] at `step`."""
        if (short := self.shortlist) and self._reach(later - short.values) < short.margin:
            q = short.rewards.addmv(short.rows, later.flatten(), alpha=self.mdp.discount)
            return q.view(-1, later.numel()).amax(0).view_as(later)
        q = self.backup.q(later, step)
        now = self.backup.value(q, step)
        if self.eliminates and step > 4 and self.mdp.horizon - step in (3, 5, 9, 17):
            self.shortlist = self._shortlist(q, later, now)
        return now

    def remaining_values(self, now: Tensor, later: Tensor, steps: int) -> Tensor | None:
        """The values [..., steps, S] before `now` [..., 1, S], if all the batch has settled."""
        if not self.settles or steps == 0 or steps % 2:
            return None
        moved, slack = now - later, now.abs().mul_(TOLERANCE / steps)
        low, high = (moved - slack).amax(-1, keepdim=True), (moved + slack).amin(-1, keepdim=True)
        if self.mdp.leak > TOLERANCE / steps:  # lost mass takes its share of a shift with it
            low, high = low.clamp(min=0), high.clamp(max=0)
        if not (low <= high).all():
            return None
        powers = self.mdp.discount ** torch.arange(1, steps + 1, dtype=now.dtype)
        return now + (low + high) / 2 * powers.cumsum(0).flip(0).unsqueeze(-1)

    def _shortlist(self, q: Tensor, later: Tensor, now: Tensor) -> _Shortlist | None:
        """Up to a third of the actions, if the others trail by twice the last move."""
        mdp = self.mdp
        ranked, order = q.view(mdp.states, -1).topk(mdp.actions // 3 + 1)
        margins = (ranked[:, :1] - ranked).amin(0)
        kept = int((margins <= 2 * self._reach(now - later)).sum())
        if kept == len(margins):
            return None
        pairs = (torch.arange(mdp.states) * mdp.actions + order[:, :kept].T).flatten()
        rows = mdp.kernel.to_dense().view(-1, mdp.states).index_select(0, pairs)
        return _Shortlist(rows, mdp.rewards.flatten()[pairs], float(margins[kept]), later)

    def _reach(self, moved: Tensor) -> float:
        """How far a change of V by `moved` can shift one Q against another."""
        low, high = map(float, moved.aminmax())
        return self.mdp.discount * (high - low + 2 * self.mdp.leak * max(-low, high))
