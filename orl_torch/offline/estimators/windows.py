"""Doubly robust scores with exact ratios over the last k steps, and marginal weights before."""

import math
from functools import partial
from itertools import islice

from torch import Tensor

from orl_torch.offline.core import constants
from orl_torch.offline.estimators import weights
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.held_out import HeldOut

MAX_WINDOW = 32


def usable_windows(held_out: HeldOut) -> list[weights.Weights]:
    """The marginal weights, and those of each longer window that leaves enough episodes."""
    windows = list[weights.Weights]()
    for raw in islice(weights.windowed(held_out), MAX_WINDOW):
        window = weights.normalised(held_out, raw)
        if windows and window.effective_size < constants.MIN_EFFECTIVE_SIZE:
            break
        windows.append(window)
    return windows


def window_scores(held_out: HeldOut, k: int, name: str, with_older: bool = False) -> Scored:
    """With a window of `k` steps, and perhaps `with_older` ratios to first order."""
    raw = next(islice(weights.windowed(held_out), k - 1, None))
    window = weights.normalised(held_out, raw)
    if with_older:
        marginal = weights.normalised(held_out, held_out.marginals).rows
        window = window._replace(rows=window.rows + marginal * _earlier_excess(held_out, k))
    scored = weights.doubly_robust(held_out, window, name)
    return scored._replace(rescore=partial(window_scores, k=k, name=name, with_older=with_older))


def last_steps(held_out: HeldOut) -> Scored:
    """With the longest window of k steps that is usable, widened by the change since k / 2."""
    k = len(usable_windows(held_out))
    scores = partial(window_scores, held_out, name="last_k_dr")
    best = scores(k, with_older=True)
    older = best.minus(scores(k))._replace(floor=0.0)
    bias_bound = abs(best.value - scores(math.ceil(k / 2), with_older=True).value)
    bias_bound += constants.SECOND_ORDER * max(0.0, abs(older.value) - older.standard_error())
    return best.widened("history", bias_bound, bias_bound)._replace(memory=k)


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
