"""Empirical likelihood for a mean (Owen, 2001), with room for one value that has not shown."""

import math

from torch import Tensor


def upper_margin(deviations: Tensor, unseen: float, radius: float) -> float:
    """The largest mean of a distribution q on the `deviations` [n] and on the point `unseen`.

    q is held to sum_i log(n q_i) >= -`radius`. By duality that mean is the least, over nu above all
    the points, of nu - exp(mean(log(nu - deviations)) - radius / n). Where no point stands out, it
    is the normal margin for a `radius` of half the squared quantile.
    """
    from scipy.optimize import minimize_scalar  # planning alone should not wait for SciPy

    top = max(float(deviations.max()), unseen)
    if not 0 < top < math.inf:
        return max(0.0, top)
    points = deviations / top

    def bound(log_gap: float) -> float:
        nu = 1 + math.exp(log_gap)
        return -nu * math.expm1(float((-points / nu).log1p().mean()) - radius / len(points))

    least = minimize_scalar(bound, bounds=(-12, 12), method="bounded", options={"xatol": 0.01})
    return top * float(least.fun)
