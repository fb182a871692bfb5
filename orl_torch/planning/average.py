"""The best long-run reward a step, for a process that never ends."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, first_true, sum_tolerance
from orl_torch.kernels import ScaledKernel
from orl_torch.mdp import MDP
from orl_torch.modes import full_precision
from orl_torch.planning import endless
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy
from orl_torch.planning.endless.certificate import ACCURACY
from orl_torch.planning.endless.ending import NeverEndsError
from orl_torch.planning.precision import checked, widened
from orl_torch.tracing import eager

DISCOUNTS = (1 - 1e-4, 1 - 1e-7, 1 - 1e-9)
"""Those of the rounds. The last one repeats."""

PATIENCE = 4
"""The rounds without progress after which the gains are taken to differ by state."""


class AverageReward(NamedTuple):
    """gain + bias = max_a (r + P bias).

    Attributes:
        gain: the reward a step in the long run [...].
        bias: relative values [..., 1, S], with a mean of zero in the policy's long run.
        policy: one-hot [..., 1, S, A].
        bound: on the error of the gain [...].
    """

    gain: Tensor
    bias: Tensor
    policy: Tensor
    bound: Tensor


@eager
@full_precision
def average_reward(mdp: MDP) -> AverageReward:
    """The plan with the highest lim (1 / H) E sum_(h < H) r_h.

    The MDP's horizon and discount play no part. It must not vary by step, and episodes must not
    end. Chains may be periodic. If the best gain differs by state, that is refused. The gain and
    the bias are differentiable, twice too, in the rewards and the kernel.
    """
    recurrent = _recurrent(widened(checked(mdp).with_horizon(None).with_discount(1.0)))
    backup = Backup(recurrent, Greedy())
    with torch.no_grad():
        bias, low, high = _relative_values(backup)
        rounding = _rounding(backup, bias)
        policy = Greedy((2 * (high - low) + rounding).unsqueeze(-1)).policy(backup.q(bias, 0))
        long_run = endless.visits(recurrent.with_discount(DISCOUNTS[-1]), policy).sum(-1)
        long_run = long_run / long_run.sum(-1, keepdim=True)
    try:
        gain, bias, long_run = _by_cycles(recurrent, policy, long_run)
    except NeverEndsError as error:  # the policy has several closed sets of states, of equal gain
        if backup.needs_gradient:
            raise InputError(
                "the gain has no gradient, since the best policy has several recurrent classes"
            ) from error
        gain = (low + high) / 2
    bias = bias - (long_run * bias).sum(-1, keepdim=True)
    bound = high - low + rounding
    results = gain[..., 0, 0], bias, policy, bound[..., 0, 0]
    return AverageReward(*(x.to(mdp.dtype) for x in results))


def _recurrent(mdp: MDP) -> MDP:
    """With rows that sum to one exactly: the last discount is nearer to 1 than they may be."""
    other = copy.copy(mdp.settled())
    mass = mdp.kernel.mass()
    ends = ((1 - mass > sum_tolerance(torch.float32)) & mdp.allowed).any(-1) | mdp.terminal
    if (place := first_true(ends)) is not None:
        raise InputError(
            f"episodes can end in state {place[-1]}, and an average reward is that of a process "
            "without end: let that state lead to the start, or use plan"
        )
    mass = mass.masked_fill(mdp.unused(mass.shape, mdp.device).to(mdp.device), 1)
    if mass.requires_grad or any_true((mass - 1).abs() > 1e-12):
        other.kernel = ScaledKernel(1 / mass, mdp.kernel)
    return other


def _rounding(backup: Backup, bias: Tensor) -> Tensor:
    size = bias.abs().amax(-1, keepdim=True) + backup(bias, 0).abs().amax(-1, keepdim=True)
    return 16 * torch.finfo(bias.dtype).eps * size


def _relative_values(backup: Backup) -> tuple[Tensor, Tensor, Tensor]:
    """Values h, and the least and the most of Th - h, between which the gain lies (Odoni, 1969).

    Each round adds the discounted values of the advantages Q - h, less their common part. A
    discounted problem does not mind a chain that is periodic or has several recurrent classes.
    """
    bias, narrowest, stalled = backup.zeros().expand(*backup.lead, -1), math.inf, 0
    discounts = iter(DISCOUNTS)
    while True:
        q = backup.q(bias, 0)
        gains = backup.value(q) - bias
        low, high = gains.aminmax(dim=-1, keepdim=True)
        unsolved = high - low > ACCURACY * (low.abs() + high.abs()) + _rounding(backup, bias)
        if not any_true(unsolved):
            return bias, low, high
        widest = float(((high - low) * unsolved).sum())
        narrowest, stalled = (widest, 0) if widest < narrowest / 2 else (narrowest, stalled + 1)
        if stalled == PATIENCE:
            _check_equal(gains, high - low <= 1024 * _rounding(backup, bias))
            return bias, low, high
        shaped = backup.mdp.with_discount(next(discounts, DISCOUNTS[-1]))
        shaped.pair_rewards = q.table - (bias + (low + high) / 2).unsqueeze(-1)
        bias = bias + endless.values(Backup(shaped, Greedy())).v
        bias = bias - bias.mean(-1, keepdim=True)


def _check_equal(gains: Tensor, equal: Tensor) -> None:
    if (place := first_true(~equal)) is not None:
        own = gains[tuple(place[:-1])]
        raise InputError(
            f"the best gain differs by state: it is about {float(own.min()):.4g} from state "
            f"{int(own.argmin())} and {float(own.max()):.4g} from state {int(own.argmax())}. "
            "Plan with a discount near 1 instead"
        )


def _by_cycles(mdp: MDP, policy: Tensor, long_run: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gain, relative values and long-run distribution of `policy`, with their gradients.

    They are sums over the steps between two visits to the state that is likeliest in `long_run`.
    """
    home = torch.arange(mdp.states, device=mdp.device) == long_run.argmax(-1, keepdim=True)
    away, cycle = policy * ~home.unsqueeze(-1), copy.copy(mdp)
    cycle.initial = mdp.kernel.push(policy - away).squeeze(-2)
    visits = endless.visits(cycle, away) + policy - away
    visits = visits / visits.sum((-2, -1), keepdim=True)
    gain = (visits * mdp.rewards).sum((-2, -1), keepdim=True)
    cycle = copy.copy(mdp)
    cycle.pair_rewards = mdp.rewards - gain
    return gain.squeeze(-1), endless.values(Backup(cycle, Fixed(away))).v, visits.sum(-1)
