"""The programs of `loops`, as functions of tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead
from orl_torch.mdp import MDP
from orl_torch.planning.backends.triton import launching, loops, rules
from orl_torch.planning.backends.triton.factors import Term, terms_of
from orl_torch.planning.backends.triton.operands import Batch
from orl_torch.planning.backends.triton.tiling import Tiling, power_of_two, rows_of, tiling
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import TIE_WIDTH, Fixed, Greedy, Soft

RULES = {Greedy: rules.GREEDY.value, Soft: rules.SOFT.value, Fixed: rules.FIXED.value}


@torch.no_grad()
def backward(
    backup: Backup, with_policy: bool, known: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """V [..., H+1, S] and, `with_policy`, the policy [..., H, S, A]. `known` values are read."""
    mdp = backup.mdp
    batch = Batch(mdp, backup.lead[:-1])
    terms = terms_of(mdp.kernel, transposed=False)
    tiles = tiling_for(batch, terms, power_of_two(mdp.actions))
    v = batch.empty(mdp.finite_horizon + 1, mdp.states) if known is None else known
    policy = batch.empty(mdp.finite_horizon, mdp.states, mdp.actions) if with_policy else None
    given = backup.choice.given if isinstance(backup.choice, Fixed) else None
    allowed = mdp.allowed if mdp.has_mask and given is None else None
    choices = [batch.table(x, 2) for x in (mdp.rewards, allowed, given)]
    launching.launch_teams(
        loops.backward, batch, tiles,
        batch.model(mdp, terms, tiles), *choices, batch.table(v, 1), batch.table(policy, 2),
        mdp.scalar_discount, *temperature_of(backup), TIE_WIDTH,
        RULE=RULES[type(backup.choice)], SOLVES=known is None,
        VARIES=any(x is not None and x.VARIES.value for x in choices),
    )  # fmt: skip
    return v, policy


@torch.no_grad()
def forward(
    mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
) -> tuple[Tensor, Tensor]:
    """As `Backend.forward`."""
    batch = Batch(mdp, common_lead(inflow.shape[:-2], policy.shape[:-3], mdp.kernel.shape[:-4]))
    terms = terms_of(mdp.kernel, transposed=True)
    tiles = tiling_for(batch, terms, 1)
    mass = batch.empty(mdp.finite_horizon, mdp.states)
    visits = batch.empty(mdp.finite_horizon, mdp.states, mdp.actions)
    launching.launch_teams(
        loops.forward, batch, tiles, batch.model(mdp, terms, tiles, forward=True),
        batch.table(policy, 2), batch.table(inflow, 1),
        batch.table(mass, 1), batch.table(visits, 2), float(discount), inflow.shape[-2],
    )  # fmt: skip
    if steps == mdp.finite_horizon:
        return mass, visits
    return mass, visits.sum(-3, keepdim=True) if steps else visits[..., :0, :, :]


def tiling_for(batch: Batch, terms: Sequence[Term], height: int) -> Tiling:
    """For these `terms`, with `height` rows of a tile for each state."""
    mdp = batch.mdp
    rows = tuple(rows_of(term, height) for term in terms)
    return tiling(
        mdp.states, rows, batch.members, launching.processors(mdp.device, mdp.finite_horizon)
    )


def temperature_of(backup: Backup) -> tuple[float, float]:
    """The temperature and its inverse, which stays finite; zeros if the backup has none."""
    if not isinstance(backup.choice, Soft):
        return 0.0, 0.0
    temperature = float(backup.choice.temperature)
    return temperature, min(1 / temperature, torch.finfo(backup.mdp.dtype).max)
