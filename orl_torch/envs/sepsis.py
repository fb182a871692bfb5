"""ICU-Sepsis, from the data in the `icu-sepsis` package. A benchmark, not a guide to treatment."""

import numpy as np
import torch

from orl_torch.envs.environment import Environment, require
from orl_torch.kernels import as_kernel
from orl_torch.mdp import MDP

ENDINGS = (713, 714, 715)
"""Death, survival and the sink that follows both."""


def icu_sepsis(horizon: int | None = 50) -> Environment:
    """716 patient states and 25 treatments; survival pays 1. The clinicians log the data."""
    with np.load(require("icu_sepsis", "icu-sepsis") / "envs/assets/dynamics.npz") as data:
        kernel, pay = (
            as_kernel(torch.from_numpy(data[k]).to_sparse()) for k in ("tx_mat", "r_mat")
        )
        terminal = np.isin(np.arange(kernel.states), ENDINGS)
        mdp = MDP(kernel, None, horizon, data["d_0"], terminal=terminal, transition_rewards=pay)
        behavior, features = data["expert_policy"], data["state_cluster_centers"]
    return Environment(mdp, torch.from_numpy(behavior), torch.from_numpy(features))
