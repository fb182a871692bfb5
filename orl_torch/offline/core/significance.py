"""An analysis of variance that unequal variances and rare outcomes do not mislead."""

import math

from torch import Tensor


def p_value(residuals: Tensor, group: Tensor, free: Tensor) -> float:
    """Of the hypothesis that `residuals` [N] have mean zero in every `group` [N].

    The statistic adds up the products of different rows within each group, and is scaled by those
    same products, so unequal variances and rare outcomes raise no alarm. `free` [N] is the share
    of a row's variance that centring its cell has left to its group. The tail is that of a
    chi-square with the same skew.
    """
    from scipy.special import chdtrc  # planning alone should not wait for SciPy

    residuals = residuals / residuals.abs().max().clamp(min=1e-300) * (free > 0)
    own = residuals.square() * free
    rows, size, total, variance, fourth = (
        group.bincount(x) for x in ((free > 0).double(), free, residuals, own, own.square())
    )
    scale = (variance.square() - fourth).clamp(min=0).sqrt() / size.clamp(min=1e-300)
    rank = size / rows.clamp(min=1)
    second, third = 2 * float(rank @ scale**2), 8 * float(rank @ scale**3)
    if third < 1e-100:
        return 1.0
    statistic = float(((total.square() - variance) / rows.clamp(min=1)).sum())
    degrees = 8 * second**3 / third**2
    return float(chdtrc(degrees, max(0, degrees + statistic * math.sqrt(2 * degrees / second))))
