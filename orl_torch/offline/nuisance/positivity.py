"""Positivity from logged propensities, by E w = 1.

Where the behavior policy gives an action any probability at all, the importance ratios of the rows
that took it average out to the policy's own probability of it. Where it gives none, they fall
short. So a rare action can be told from an unavailable one without a model of the behavior policy.
"""

from torch import Tensor

POSITIVITY_ERRORS = 2.33
"""The normal quantile of a one-sided test at 1%."""


def ratios_account_for(mass: Tensor, ratio: Tensor) -> bool:
    """Whether the policy's probability `mass` [N] of some actions is all there in the log.

    Args:
        ratio: the importance ratio [N] of each row that took one of them, and else zero.
    """
    shortfall = mass - ratio
    return bool(ratio.any() and shortfall.sum() <= POSITIVITY_ERRORS * shortfall.norm())
