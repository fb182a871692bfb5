"""Stationary MDPs whose errors can grow with H, while d_m does not change with it.

Each has a transition of chance 1/H that decides much of what is left of the episode, and uniform
starts. The bandits and the anchors fall into GOOD or BAD: both absorb, and only GOOD pays. A share
of about 1/e has still not fallen at the last step, whatever H is.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch import envs
from orl_torch.checks import check_count, check_range
from orl_torch.kernels import LowRankKernel
from orl_torch.mdp import MDP

GOOD, BAD, FIRST_OTHER = range(3)


def sticky_bandits(horizon: int, bandits: int, actions: int, tau: float = 0.0) -> envs.Environment:
    """A bandit state is kept until the fall, which ends in GOOD with chance 1/2 + `tau` after the
    last arm, and 1/2 after any other."""
    stay = torch.eye(check_count("bandits", bandits), dtype=torch.float64).unsqueeze(1)
    good = stay.new_full((bandits, check_count("actions", actions, 2)), 0.5)
    good[:, -1] += check_range("tau", tau, 0, 0.5)
    rows = _falling(stay.expand(-1, actions, -1), good, horizon)
    ends = torch.eye(FIRST_OTHER, rows.shape[-1]).unsqueeze(1).expand(-1, actions, -1)
    kernel = torch.cat([ends, rows])
    return envs.Environment(MDP(kernel, _rewards(len(kernel), actions), horizon))


def sticky_anchors(horizon: int, states: int, anchors: int) -> envs.Environment:
    """An episode moves as in `anchor_mdp` until it falls. GOOD and BAD are two more anchors."""
    weights, rows = envs.anchor_mdp(horizon, states, anchors=anchors).mdp.kernel.tensors
    rows = _falling(rows, rows.new_full((anchors,), 0.5), horizon)
    weights = pad(weights, (FIRST_OTHER, 0, 0, 0, FIRST_OTHER, 0))
    weights[GOOD, :, GOOD] = weights[BAD, :, BAD] = 1
    kernel = LowRankKernel(weights, torch.cat([torch.eye(FIRST_OTHER, rows.shape[-1]), rows]))
    return envs.Environment(MDP(kernel, _rewards(*weights.shape[:2]), horizon))


def sticky_random(horizon: int, states: int, actions: int, seed: int) -> envs.Environment:
    """`random_mdp`, but a state is kept with chance 1 - 1/H, so a policy can set the value of each
    state apart, within a range of order H."""
    mdp = envs.random_mdp(horizon, states, actions, seed=seed).mdp
    stay = torch.eye(states, dtype=mdp.dtype).unsqueeze(1)
    return envs.Environment(
        MDP(stay.lerp(mdp.kernel.to_dense(), 1 / horizon), mdp.rewards, horizon)
    )


def _falling(rows: Tensor, good: Tensor, horizon: int) -> Tensor:
    """`rows` [..., S] as [..., 2+S], with the fall, of which a share `good` [...] ends in GOOD."""
    fall = 1 / check_count("horizon", horizon, 2)
    return torch.cat([fall * torch.stack([good, 1 - good], -1), (1 - fall) * rows], -1)


def _rewards(states: int, actions: int) -> Tensor:
    return (torch.arange(states) == GOOD).unsqueeze(-1).expand(-1, actions)
