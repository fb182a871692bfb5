"""The dtype in which an MDP is solved."""

from typing import Any

import torch

from orl_torch.checks import InputError
from orl_torch.kernels import FunctionKernel
from orl_torch.mdp import MDP
from orl_torch.planning.backends.sizes import built_in
from orl_torch.risk import BUILT_IN
from orl_torch.tracing import unwrapped

MOST_ROUNDING = 0.25
"""In 16 bits, the share of one step's reward that rounding a value may lose."""


def checked(mdp: MDP) -> MDP:
    """`mdp`, if it is one, and its dtype can add up its steps."""
    if not isinstance(mdp, MDP):
        raise InputError(f"mdp must be an MDP, not {type(mdp).__name__}: try its .mdp")
    if mdp.dtype.itemsize >= 4:
        return mdp
    discount = float(unwrapped(torch.as_tensor(mdp.discount).detach()).max())
    steps = min(mdp.horizon or 0, 1 / max(1 - discount, 1e-9))
    if mdp.horizon is None or steps * torch.finfo(mdp.dtype).eps > MOST_ROUNDING:
        count = "steps without end" if mdp.horizon is None else f"{mdp.horizon:,} steps"
        raise InputError(
            f"{mdp.dtype} has too little precision to add up {count}: plan in mdp.to(torch.float32)"
        )
    return mdp


def widened(mdp: MDP, risk: Any = None, choice: Any = None) -> MDP:
    """`checked`, and in float64 if it has no horizon: rounding then grows by 1 / (1 - discount).

    A user's function or kernel may take only its own dtype, and Apple's GPUs have no float64.
    """
    if checked(mdp).horizon is not None or mdp.dtype == torch.float64 or mdp.device.type == "mps":
        return mdp
    is_ours = built_in(mdp.kernel) or type(mdp.kernel) is FunctionKernel
    if not is_ours or choice is not None or not (risk is None or type(risk) in BUILT_IN):
        return mdp
    return mdp.to(torch.float64)
