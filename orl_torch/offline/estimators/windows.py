"""Doubly robust scores with exact ratios over the last k steps, and marginal weights before."""

import math
from itertools import islice

from torch import Tensor

from orl_torch.offline.estimators import weights
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut

MIN_EFFECTIVE_SIZE = 25.0
"""Once the weights have died, a small standard error proves nothing."""
MAX_WINDOW = 32
SECOND_ORDER = 0.3
"""The share by which a first-order allowance for older actions may itself be off."""


def usable_windows(held_out: HeldOut) -> list[weights.Weights]:
    """The marginal weights, and those of each longer window that leaves enough episodes."""
    windows = list[weights.Weights]()
    for raw in islice(weights.windowed(held_out), MAX_WINDOW):
        window = weights.normalised(held_out, raw)
        if windows and window.effective_size < MIN_EFFECTIVE_SIZE:
            break
        windows.append(window)
    return windows


def last_steps(held_out: HeldOut) -> Scored:
    """With the longest window of k steps that is usable, widened by the change since k / 2."""
    windows = usable_windows(held_out)

    def scored(k: int, older: bool = True) -> Scored:
        rows = windows[k - 1].rows + older * windows[0].rows * _earlier_excess(held_out, k)
        return weights.doubly_robust(held_out, windows[k - 1]._replace(rows=rows), "last_k_dr")

    best = scored(k := len(windows))
    older = best.minus(scored(k, older=False))._replace(floor=0.0)
    bias_bound = abs(best.value - scored(math.ceil(k / 2)).value)
    bias_bound += SECOND_ORDER * max(0.0, abs(older.value) - older.standard_error())
    return best.widened(bias_bound, bias_bound)._replace(memory=k)


def _earlier_excess(held_out: HeldOut, k: int) -> Tensor:
    """The sum [N] of ratio - 1 over the steps before each row's window of k.

    The product of those ratios is one plus this, to first order. So effects that last longer than
    the window still count, as far as they add up.
    """
    episodes = held_out.fit.episodes
    mean = episodes.step.bincount(held_out.ratio) / episodes.step.bincount()
    before = episodes.running(held_out.ratio - mean[episodes.step])
    return (
        before.roll(k - 1)
        * (episodes.episode.roll(k - 1) == episodes.episode)
        * (episodes.step >= k)
    )
