"""The compiled loops, as functions of tensors. They compute in float64."""

import math

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backends.numba import loops
from orl_torch.planning.backends.numba.batches import Batch, Table, grouped
from orl_torch.planning.backends.numba.factors import Factoring
from orl_torch.planning.backends.sizes import step_work
from orl_torch.planning.backends.span_stopping import Sweep
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import TIE_WIDTH, Fixed, Soft


class Backward(Sweep):
    """A backward sweep that fills `v` [..., H+1, S] and, `with_policy`, `policy` [..., H, S, A].

    Values that are `known` already are read instead.
    """

    def __init__(
        self, backup: Backup, with_policy: bool = False, known: Tensor | None = None
    ) -> None:
        self.backup, self.mdp = backup, (mdp := backup.mdp)
        self.batch = batch = grouped(backup.lead[:-1], mdp.kernel)
        self.kernel = Factoring(mdp.kernel, batch)
        self.solves = known is None
        self.v, v = values(mdp, batch) if known is None else (known, batch.table(known, 1))
        policy, mask = batch.nothing, batch.nothing
        if isinstance(backup.choice, Fixed):
            policy, self.rule = batch.table(backup.choice.given, 2), (loops.FIXED, 0.0)
        else:
            self.rule = loops.GREEDY, TIE_WIDTH
            if isinstance(backup.choice, Soft):
                self.rule = loops.SOFT, float(backup.choice.temperature)
            mask = barred(mdp, batch)
            if with_policy:
                self.policy, policy = batch.empty(mdp.finite_horizon, mdp.states, mdp.actions)
        terminal, rewards = mdp.terminal.contiguous().numpy(), batch.table(mdp.rewards, 2)
        self.tables = terminal, rewards, mask, policy, v

    def advance(self, start: int, stop: int) -> None:
        """Steps `start` to `stop` from the values at `stop`."""
        kernel, work = self.kernel.factors, (stop - start) * step_work(self.mdp.kernel)
        space = 3 * kernel.size + self.kernel.panels
        settings = start, stop, self.solves, self.mdp.scalar_discount, *self.rule
        self.batch.run(loops.backward, space, work, (kernel, *self.tables, *settings), self.kernel)


def with_policy(backup: Backup, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A plan's values and its policy, from one sweep."""
    sweep = Backward(backup, True, known)
    sweep.advance(0, backup.mdp.finite_horizon)
    return sweep.v.to(backup.mdp.dtype), sweep.policy.to(backup.mdp.dtype)


def forward(
    mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
) -> tuple[Tensor, Tensor]:
    """As `backends.forward`."""
    own = mdp.kernel.shape[:-4]
    batch = grouped(common_lead(inflow.shape[:-2], policy.shape[:-3], own), mdp.kernel)
    kernel = Factoring(mdp.kernel, batch)
    states, on_states = batch.empty(mdp.finite_horizon, mdp.states)
    pairs, on_pairs = batch.empty(steps, mdp.states, mdp.actions)
    inputs = kernel.factors, mdp.terminal.contiguous().numpy(), batch.table(policy, 2)
    flows = batch.table(inflow, 1), on_states, on_pairs if steps else batch.nothing
    settings = inflow.shape[-2], mdp.finite_horizon, float(discount)
    space, work = kernel.factors.size + kernel.panels, mdp.finite_horizon * step_work(mdp.kernel)
    batch.run(loops.forward, space, work, (*inputs, *flows, *settings), kernel)
    return states.to(mdp.dtype), pairs.to(mdp.dtype)


def values(mdp: MDP, batch: Batch) -> tuple[Tensor, Table]:
    """Room for V [..., H+1, S], with zeros at the horizon."""
    v, table = batch.empty(mdp.finite_horizon + 1, mdp.states)
    table.flat.reshape(-1, *v.shape[-2:])[:, -1] = 0
    return v, table


def barred(mdp: MDP, batch: Batch) -> Table:
    """Minus infinity at the masked pairs, and zero elsewhere."""
    return batch.table(torch.where(mdp.allowed, 0, -math.inf), 2) if mdp.has_mask else batch.nothing
