"""The variance of a mean over dependent episodes, and how well that variance is itself known."""

from functools import cache

import torch
from torch import Tensor

GROUPS_DRAWN = 32
RATIOS_DRAWN = 2**15


def cluster_variance(scores: Tensor, group: Tensor) -> float:
    """Of the mean of `scores` [E] whose `group`s [E] are independent.

    This is CR2 (Bell and McCaffrey, 2002): each group's squared sum of deviations is divided by
    one less its share of the episodes, since a large group draws the mean toward itself.
    """
    sums = group.bincount(scores - scores.mean()) / len(scores)
    return float((sums.square() * _leverage_factors(group)).sum())


def t_quantile(scores: Tensor, group: Tensor, level: float) -> float:
    """The quantile at `level` of the mean's error over the root of `cluster_variance`.

    With groups of one size it is Student's. A few large groups make it larger, and it is then
    simulated under normal random effects, the working model of Imbens and Kolesár (2016).
    """
    from scipy.special import stdtrit  # planning alone should not wait for SciPy

    sizes = group.bincount().double()
    student = float(stdtrit(len(sizes) - 1, level))
    if sizes.min() == sizes.max() or not scores.std() > 0:
        return student
    deviations = (scores - scores.mean()) / scores.std()
    products = group.bincount(deviations).square().sum() - deviations.square().sum()
    correlation = (products / (sizes * (sizes - 1)).sum()).clamp(0, 1)
    variances = sizes + correlation * sizes * (sizes - 1)
    ratios = _simulated_ratios(variances, sizes / len(scores), _leverage_factors(group))
    return max(student, float(ratios.abs().quantile(max(0.0, 2 * level - 1))))


def _simulated_ratios(variances: Tensor, shares: Tensor, factors: Tensor) -> Tensor:
    """The largest groups' sums are drawn one by one. The others' squares are at their mean."""
    order = variances.argsort(descending=True)
    large, small = order[:GROUPS_DRAWN], order[GROUPS_DRAWN:]
    noise = _standard_normals()
    sums = noise[:, : len(large)] * variances[large].sqrt()
    total = sums.sum(1) + noise[:, -1] * variances[small].sum().sqrt()
    squares = (sums - shares[large] * total.unsqueeze(-1)).square() @ factors[large]
    return total / (squares + variances[small].sum()).sqrt()


@cache
def _standard_normals() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(RATIOS_DRAWN, GROUPS_DRAWN + 1, generator=generator, dtype=torch.float64)


def _leverage_factors(group: Tensor) -> Tensor:
    others = len(group) - group.bincount().double()
    return len(group) / others.clamp(min=1)
