"""The variance of a learned policy's scores where agreement among the folds proves nothing.

Noise that makes a choice look good also makes the folds agree on it. So until the gain is clear,
the policy is taken to be noise, however stable it looks. An adaptive behavior policy does the same
at any gain: it carries each fold's outcomes into the other folds' actions.
"""

from statistics import NormalDist

from orl_torch.offline.core import constants
from orl_torch.offline.core.problem import Problem
from orl_torch.offline.inference.scores import NOISY_CHOICE, Scored


def learned_value(fit: Problem, learned: Scored, logged: Scored) -> Scored:
    """The `learned` scores. Only the part that differs from the `logged` ones can be a choice's."""
    if not learned.variance > 0:
        return learned
    gap = learned.minus(logged)
    share = _noise_share(fit, gap) ** 2 * min(1.0, gap.variance / learned.variance)
    return _at_least(learned, 1 + share * (NOISY_CHOICE - 1))


def learned_gain(fit: Problem, learned: Scored, logged: Scored) -> Scored:
    """The difference. A claim of a gain must hold for the best of so many equal actions."""
    gap = learned._replace(variance_factor=None).minus(logged)
    risk = 0.05 * constants.PLANS_RISK
    actions = int(fit.episodes.visits.any(0).sum())
    union_bound = (NormalDist().inv_cdf(risk / actions) / NormalDist().inv_cdf(risk)) ** 2
    factor = max(NOISY_CHOICE, union_bound)
    if fit.diagnosis.adaptive and fit.episodes.is_confounded:
        # Propensities that follow such a policy weigh most the early rows that made its choice.
        factor = max(factor, constants.ADAPTIVE_WEIGHTS)
    return _at_least(gap, 1 + _noise_share(fit, gap) * (factor - 1))


def _noise_share(fit: Problem, gap: Scored) -> float:
    """One until the gain is clear, and from there falling as its standard error does."""
    unclear = constants.CLEAR_GAIN * gap.standard_error()
    if fit.diagnosis.adaptive or abs(gap.value) <= unclear:
        return 1.0
    return unclear / abs(gap.value)


def _at_least(scored: Scored, factor: float) -> Scored:
    return scored._replace(variance_factor=max(factor, scored.cross_fitting_factor()))
