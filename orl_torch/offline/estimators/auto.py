"""The default estimator: doubly robust, with the weights that the log can afford.

The fewer assumptions a weight needs, the more episodes it costs. From the full product of ratios
down to marginal weights, this selects the first that is worth its width.
"""

from orl_torch.offline.core import constants
from orl_torch.offline.estimators import weights, windows
from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.doubly_robust import DoublyRobust
from orl_torch.offline.estimators.logged import logged_value
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut


class Auto(CrossFitted):
    """The full product of ratios if it is affordable, and else the marginal weights.

    If history matters, the product covers as many of the last steps as the log can afford.
    """

    sceptical = True
    granted = False
    """Whether a Markov state is assumed anyway, so that doing without it buys nothing."""

    def score(self, held_out: HeldOut) -> Scored:
        fit = held_out.fit
        full = _by(DoublyRobust(), held_out)
        is_usable = full.effective_size >= constants.MIN_EFFECTIVE_SIZE
        if fit.diagnosis.history_matters:
            return full if is_usable else windows.last_steps(held_out)
        markov = _markov_scores(held_out)
        if not is_usable:
            return markov
        trusted = fit.task.horizon <= 2 or fit.episodes.log.propensity is not None
        cheap = _width(full) <= constants.FULL_PRODUCT_PRICE * _width(markov)
        if _disagree(full, markov) or ((trusted or cheap) and not self.granted):
            return full
        return markov


def _by(estimator: CrossFitted, held_out: HeldOut) -> Scored:
    return estimator.score(held_out)._replace(rescore=estimator.score)


def _markov_scores(held_out: HeldOut) -> Scored:
    marginal = _by(MarginalDoublyRobust(), held_out)
    if not held_out.is_smoothed:
        return marginal
    if marginal.estimator == "pooled_dr":
        return _with_smoothing_bias(held_out, marginal, 1)
    return _longest_cheap_window(held_out)


def _longest_cheap_window(held_out: HeldOut) -> Scored:
    """The longest window of exact ratios that costs little, unless a longer one refutes it.

    Marginal weights are a regression's here. Each step of a window leaves less to that.
    """
    usable = windows.usable_windows(held_out)
    each = [weights.doubly_robust(held_out, window, "marginal_dr") for window in usable]
    most = constants.WINDOW_PRICE * each[0].standard_error()
    k = max(k for k, scored in enumerate(each, 1) if k == 1 or scored.standard_error() <= most)
    chosen = windows.window_scores(held_out, k, "marginal_dr")
    if any(_disagree(other, chosen) for other in each):
        return windows.last_steps(held_out)
    return _with_smoothing_bias(held_out, chosen, k)


def _with_smoothing_bias(held_out: HeldOut, scored: Scored, k: int) -> Scored:
    """The values, and the weights before a window of `k`, are smoothed toward the behavior's."""
    correction = abs(scored.value - float(held_out.initial_value.mean()))
    bias_bound = constants.UNCORRECTED * max(0.0, correction - scored.standard_error())
    shortfall = constants.SHORTFALL / k * (scored.value - logged_value(held_out.fit).value)
    return scored.widened("smoothing", bias_bound, bias_bound).reaching("smoothing", shortfall)


def _disagree(first: Scored, second: Scored) -> bool:
    gap = first.minus(second)
    return abs(gap.value) > constants.DISAGREEMENT * gap.standard_error()


def _width(scored: Scored) -> float:
    interval = scored.interval(0.975)
    return interval.upper - interval.lower
