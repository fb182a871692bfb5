"""The ladder of weights: the fewer assumptions a rung needs, the more episodes it costs."""

import math
from collections.abc import Callable
from itertools import islice

from torch import Tensor

from orl_torch.offline.estimators import weights
from orl_torch.offline.estimators.base import Inflation
from orl_torch.offline.estimators.doubly_robust import DoublyRobust
from orl_torch.offline.estimators.held_out import HeldOut
from orl_torch.offline.scores import Scored

MIN_EFFECTIVE_SIZE = 25.0
"""Once the weights have died, a small standard error proves nothing."""
WORTH_PAYING = 1.25
"""How much wider an interval may be if it needs no Markov state."""
MAX_WINDOW = 32
SECOND_ORDER = 0.3
"""The share by which a first-order allowance for older actions may itself be off."""
DISAGREEMENT = 3.0
"""Standard errors by which two estimates must differ to refute the one that assumes more."""


def climb(found: HeldOut, markov: Callable[[], Scored], granted: bool = False) -> Scored:
    """The scores of the highest rung that is worth its width. `markov` gives the lowest's.

    If a Markov state is `granted`, the lowest is left only where the log speaks against it.
    """
    fit, full = found.fit, DoublyRobust().score(found)
    is_open = full.effective_size >= MIN_EFFECTIVE_SIZE
    if fit.diagnosis.history_matters:
        return full if is_open else last_steps(found)
    narrow = markov()
    if not is_open:
        return narrow
    trusted = fit.task.horizon <= 2 or fit.episodes.log.propensity is not None
    gap = full.minus(narrow)
    refuted = abs(gap.value) > DISAGREEMENT * gap.standard_error()
    cheap = _width(full) <= WORTH_PAYING * _width(narrow)
    return full if refuted or ((trusted or cheap) and not granted) else narrow


def _width(scored: Scored) -> float:
    lower, upper = scored.interval(0.975, Inflation.of(scored).given)
    return upper - lower


def open_windows(found: HeldOut) -> list[weights.Weights]:
    """The marginal weights, and those of each longer window that leaves enough episodes."""
    windows = list[weights.Weights]()
    for raw in islice(weights.windows(found), MAX_WINDOW):
        window = weights.normalised(found, raw)
        if windows and window.effective_size < MIN_EFFECTIVE_SIZE:
            break
        windows.append(window)
    return windows


def last_steps(found: HeldOut) -> Scored:
    """With the longest window of k steps that is open, widened by the change since k / 2."""
    windows = open_windows(found)

    def scored(k: int, older: bool = True) -> Scored:
        rows = windows[k - 1].rows + older * windows[0].rows * _earlier_excess(found, k)
        return weights.doubly_robust(found, windows[k - 1]._replace(rows=rows), "last_k_dr")

    best = scored(k := len(windows))
    older = best.minus(scored(k, older=False))._replace(floor=0.0)
    doubt = abs(best.value - scored(math.ceil(k / 2)).value)
    doubt += SECOND_ORDER * max(0.0, abs(older.value) - older.standard_error())
    return best.widened(doubt, doubt)._replace(memory=k)


def _earlier_excess(found: HeldOut, k: int) -> Tensor:
    """The sum [N] of ratio - 1 over the steps before each row's window of k.

    The product of those ratios is one plus this, to first order. So effects that last longer than
    the window still count, as far as they add up.
    """
    episodes = found.fit.episodes
    mean = episodes.step.bincount(found.ratio) / episodes.step.bincount()
    before = episodes.running(found.ratio - mean[episodes.step])
    return (
        before.roll(k - 1)
        * (episodes.episode.roll(k - 1) == episodes.episode)
        * (episodes.step >= k)
    )
