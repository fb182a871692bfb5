"""The estimators, on a log of observations."""

from dataclasses import replace

import torch

from orl_torch.checks import InputError, name_of
from orl_torch.offline import estimators
from orl_torch.offline.estimators import ladder, weights
from orl_torch.offline.estimators.base import bounded
from orl_torch.offline.findings import Estimate
from orl_torch.offline.observed.crossfit import CrossFit
from orl_torch.offline.observed.evaluation import held_out_q
from orl_torch.offline.observed.residuals import Residuals
from orl_torch.offline.scores import RARE_OUTCOME, Scored

WORTH_PAYING = 2.0
"""How much wider than with marginal weights an interval may be, to rest less on their fit."""
UNCORRECTED, SHORTFALL = 0.5, 0.05
"""What smoothing may still hide: shares of the weights' correction, and of the gain."""


def score(estimator: estimators.CrossFitted, found: Residuals) -> Scored:
    if isinstance(estimator, estimators.Auto):
        return ladder.climb(found, lambda: _affordable(found), estimator.granted)
    if isinstance(estimator, estimators.DoublyRobust | estimators.ImportanceSampling):
        return estimator.score(found)
    marginal = _marginal(found)
    if isinstance(estimator, estimators.Direct):
        # Regressions shrink, so the interval also spans what the weights would correct.
        shift = marginal.value - float(found.opening.mean())
        direct = marginal._replace(scores=marginal.scores - shift, estimator="fitted_q_evaluation")
        return direct.widened(max(0.0, -shift), max(0.0, shift))
    if not isinstance(estimator, estimators.MarginalDoublyRobust):
        raise InputError(f"the estimator {name_of(estimator)} needs a log of states")
    return marginal


def summarised(found: Residuals, scored: Scored, inflation: float, risk: float = 0.025) -> Estimate:
    """As `bounded`, with the overlap, and a word on that where it is poor."""
    # An estimate past what the logged rewards allow is noise. The interval keeps its width.
    excess = scored.value - float(scored.scores.mean().clamp(*found.fit.range[:, 0]))
    scored = scored._replace(scores=scored.scores - excess)
    plain, overlap = bounded(found.fit, scored, inflation, risk), found.overlap()
    return replace(plain, support=overlap, diagnosis=f"{plain.diagnosis} {overlap.fault}".strip())


def logged_value(fit: CrossFit) -> Scored:
    """The logging policy's mean return. Episodes that went on make up for those cut short."""
    if fit.logged is None:
        fit.logged = _mean_return(fit)
    return fit.logged


def _mean_return(fit: CrossFit) -> Scored:
    episodes, task = fit.episodes, fit.task
    paid, within = task.paid(episodes.log, episodes.step), episodes.step < task.horizon - 1
    if not (within & ~episodes.log.terminated & ~episodes.follows.roll(-1)).any():
        powers = task.discount ** episodes.step.double() * (episodes.step < task.horizon)
        low, high = task.reward_range or map(float, paid.aminmax())
        floor, earned = RARE_OUTCOME * (high - low) / episodes.count, paid * powers
        returns = episodes.episode.bincount(earned)
        return Scored(returns, episodes.group, "mean_return", episodes.count, floor)
    q = held_out_q(fit, episodes.chances.unsqueeze(-1))[..., 0]
    found = Residuals(fit, episodes.chances, q, logged=True)
    raw = weights.normalised(found, weights.products(episodes, torch.ones_like(paid), task.horizon))
    return weights.doubly_robust(found, raw, "mean_return", found.error + found.advantage)


def _marginal(found: Residuals) -> Scored:
    return weights.doubly_robust(found, weights.normalised(found, found.marginals), "marginal_dr")


def _affordable(found: Residuals) -> Scored:
    """The longest window of exact ratios that costs little, unless a longer one refutes it.

    Marginal weights are a regression's here. Each step of a window leaves less to that.
    """
    windows = ladder.open_windows(found)
    each = [weights.doubly_robust(found, window, "marginal_dr") for window in windows]
    most = WORTH_PAYING * each[0].standard_error()
    k, chosen = [pair for pair in enumerate(each, 1) if pair[1].standard_error() <= most][-1]
    gaps = (one.minus(chosen) for one in each)
    if any(abs(gap.value) > ladder.DISAGREEMENT * gap.standard_error() for gap in gaps):
        return ladder.last_steps(found)
    # Both the values and the weights are smoothed toward the logger's.
    correction = abs(chosen.value - float(found.opening.mean()))
    doubt = UNCORRECTED * max(0.0, correction - chosen.standard_error())
    short = SHORTFALL / k * (chosen.value - logged_value(found.fit).value)
    return chosen.widened(doubt + max(0.0, -short), doubt + max(0.0, short))
