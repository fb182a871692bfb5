"""Fixed features of the inputs, in which values and weights are regressed."""

import torch
from torch import Tensor

from orl_torch.models.observed.ridge import with_intercept

RANDOM_FEATURES, MAX_BENT = 48, 32
MAX_BASIS_ROWS = 2**17
"""For more rows at once, the features would take too much memory."""


def basis(x: Tensor) -> Tensor:
    """[N, d] from inputs [N, D] without the step: each input, its bends, and random ridges."""
    x = x[:, :-1].double()
    knots = (-0.7, 0.0, 0.7) if x.shape[1] <= MAX_BENT else ()
    bends = [(x - knot).abs() / 2 for knot in knots]
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(2, x.shape[1] + 1, RANDOM_FEATURES, generator=generator, dtype=x.dtype)
    # Each ridge runs through three inputs, since few act together.
    chosen = draws[0, :-1].argsort(0).argsort(0) < 3
    ridges = (x @ (draws[1, :-1] * chosen) / 3**0.5 + draws[1, -1] / 2).abs() / 2
    return with_intercept(torch.cat([x, *bends, ridges], 1))
