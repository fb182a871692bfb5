"""Absorbing MDPs ([S] 4.3 and B), which make a state's value independent of its own rows."""

from typing import Any

import torch

from orl_torch.checks import InputError, as_floats, check_count, check_range
from orl_torch.kernels import LowRankKernel, ScaledKernel, SumKernel
from orl_torch.mdp import MDP
from orl_torch.planning import plan


def absorbing(mdp: MDP, state: int, pay: Any) -> MDP:
    """`mdp`, but no episode leaves `state`, which pays `pay[t]` [..., H] at step t."""
    if mdp.terminal_values is not None:
        raise InputError("an absorbing MDP is not defined with terminal_values")
    check_range("state", check_count("state", state, 0), 0, mdp.states - 1)
    pay = as_floats("pay", pay).to(mdp.rewards)
    if pay.shape[-1:] != (mdp.finite_horizon,):
        raise InputError(f"pay must be [..., {mdp.finite_horizon}], not {list(pay.shape)}")
    here = torch.arange(mdp.states, device=mdp.device) == state
    stays = here.to(mdp.dtype).unsqueeze(-1).expand(-1, mdp.actions)
    loop = LowRankKernel(stays.unsqueeze(-1), stays.T[:1])
    return MDP(
        SumKernel(ScaledKernel(1 - stays, mdp.kernel), loop),
        torch.where(here.unsqueeze(-1), pay[..., None, None], mdp.rewards),
        mdp.finite_horizon,
        mdp.initial,
        mdp.scalar_discount,
        mdp.allowed,
        mdp.terminal & ~here,
        per_step=True,
    )


def singleton_absorbing(mdp: MDP, state: int) -> MDP:
    """The absorbing MDP with `mdp`'s own V*: it pays u_t = V*_t(s) - discount * V*_{t+1}(s).

    The pay is non-negative if `mdp` is stationary with non-negative rewards (Lemma B.3).
    """
    values = plan(mdp).v[..., state]
    return absorbing(mdp, state, values[..., :-1] - mdp.scalar_discount * values[..., 1:])
