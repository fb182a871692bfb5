"""The default estimator: doubly robust, with the weights that the log can afford.

The fewer assumptions a weight needs, the more episodes it costs. From the full product of ratios
down to marginal weights, this selects the first that is worth its width.
"""

from orl_torch.offline.estimators import weights, windows
from orl_torch.offline.estimators.base import CrossFitted
from orl_torch.offline.estimators.doubly_robust import DoublyRobust
from orl_torch.offline.estimators.logged import logged_value
from orl_torch.offline.estimators.marginal import MarginalDoublyRobust
from orl_torch.offline.inference.intervals import Inflation
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut

FULL_PRODUCT_PRICE = 1.25
"""How much wider an interval may be if it needs no Markov state."""
WINDOW_PRICE = 2.0
"""How much wider than with marginal weights an interval may be, to rest less on their fit."""
DISAGREEMENT = 3.0
"""Standard errors by which two estimates must differ to refute the one that assumes more."""
UNCORRECTED, SHORTFALL = 0.5, 0.05
"""What smoothing may still hide: shares of the weights' correction, and of the gain."""


class Auto(CrossFitted):
    """The full product of ratios if it is affordable, and else the marginal weights.

    If history matters, the product covers as many of the last steps as the log can afford.
    """

    sceptical = True
    granted = False
    """Whether a Markov state is assumed anyway, so that doing without it buys nothing."""

    def score(self, held_out: HeldOut) -> Scored:
        fit = held_out.fit
        full = DoublyRobust().score(held_out)
        is_usable = full.effective_size >= windows.MIN_EFFECTIVE_SIZE
        if fit.diagnosis.history_matters:
            return full if is_usable else windows.last_steps(held_out)
        markov = _markov_scores(held_out)
        if not is_usable:
            return markov
        trusted = fit.task.horizon <= 2 or fit.episodes.log.propensity is not None
        cheap = _width(full) <= FULL_PRODUCT_PRICE * _width(markov)
        if _disagree(full, markov) or ((trusted or cheap) and not self.granted):
            return full
        return markov


def _markov_scores(held_out: HeldOut) -> Scored:
    if held_out.is_smoothed:
        return _longest_cheap_window(held_out)
    return MarginalDoublyRobust().score(held_out)


def _longest_cheap_window(held_out: HeldOut) -> Scored:
    """The longest window of exact ratios that costs little, unless a longer one refutes it.

    Marginal weights are a regression's here. Each step of a window leaves less to that.
    """
    usable = windows.usable_windows(held_out)
    each = [weights.doubly_robust(held_out, window, "marginal_dr") for window in usable]
    most = WINDOW_PRICE * each[0].standard_error()
    k, chosen = [pair for pair in enumerate(each, 1) if pair[1].standard_error() <= most][-1]
    if any(_disagree(other, chosen) for other in each):
        return windows.last_steps(held_out)
    # Both the values and the weights are smoothed toward the behavior policy's.
    correction = abs(chosen.value - float(held_out.initial_value.mean()))
    bias_bound = UNCORRECTED * max(0.0, correction - chosen.standard_error())
    short = SHORTFALL / k * (chosen.value - logged_value(held_out.fit).value)
    return chosen.widened(bias_bound + max(0.0, -short), bias_bound + max(0.0, short))


def _disagree(first: Scored, second: Scored) -> bool:
    gap = first.minus(second)
    return abs(gap.value) > DISAGREEMENT * gap.standard_error()


def _width(scored: Scored) -> float:
    lower, upper = scored.interval(0.975, Inflation.of(scored).given)
    return upper - lower
