"""The chance of each logged choice, fitted from what the logging policy could see."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

import torch
from torch import Tensor
from torch.nn.functional import one_hot

STRENGTHS = 2 ** torch.arange(-4, 13, dtype=torch.float64)
MIN_GAIN = 3.0
"""The log-likelihood, in nats, that a context must add; twice that if it was searched for."""
ROWS_SCORED, MAX_LINKS, BINS = 2**16, 10, 32
TILT_STRENGTHS = (0.5, 2.0, 8.0, 32.0)
TILT_ITERATIONS = 5
_GOLDEN = (math.sqrt(5) - 1) / 2


def fitted_probability(
    choice: Tensor, contexts: Sequence[Tensor], prior: Tensor | None = None
) -> Tensor:
    """The chance [N] of each row's `choice`, from the other rows that share its contexts.

    Counts are shrunk along a chain of ever finer cells: p = (n(cell, choice) + k p') / (n(cell) +
    k), with p' from the cell before. Each link takes the context and the strength k with the best
    leave-one-out likelihood. A context of floats is cut at its best threshold, as often as helps.
    When no context helps alone, each is tried together with one of the first two. The chain starts
    from the chances `prior` [N], or from the choices' shares.
    """
    chance, cell = _sizes(choice) / len(choice) if prior is None else prior, 0 * choice
    left = dict(enumerate(contexts)) if chance.min() < 1 else {}
    for _ in range(MAX_LINKS):
        pairs = [(i, j) for i in left for j in left if i < min(j, 2)]
        for options in ([(i,) for i in left], pairs):
            if link := _best_link(choice, cell, chance, left, options):
                break
        else:
            break
        cell = reduce(crossed, link.values(), cell)
        left = {i: x for i, x in left.items() if i not in link or x.is_floating_point()}
        same, rows = _sizes(crossed(cell, choice)), _sizes(cell)
        k = best_strength(same - 1, rows - 1, chance)[1]
        # A choice that was made once in a cell is no rarer than that.
        chance = ((same - 1 + k * chance) / (rows - 1 + k)).maximum(chance.minimum(1 / rows))
    return chance


def best_strength(same: Tensor, rows: Tensor, prior: Tensor) -> tuple[float, float]:
    """The gain in log-likelihood of (same + k prior) / (rows + k) over `prior`, and the best k."""
    lift, rows, k = (
        (thinned(same) / thinned(prior)).float(),
        thinned(rows).float(),
        STRENGTHS.float(),
    )
    gain, best = (
        ((lift - rows) / (rows + k.unsqueeze(-1))).clamp_(min=1e-7 - 1).log1p_().sum(-1).max(0)
    )
    return float(gain), float(k[best])


def thinned(column: Tensor) -> Tensor:
    """Enough entries to choose by, spread so that they keep to no particular steps."""
    return column if len(column) <= ROWS_SCORED else column[_spread(len(column))]


def crossed(first: Tensor, second: Tensor) -> Tensor:
    """One index [N] for each pair of indices, below 4 N."""
    keys = first * (int(second.max()) + 1) + second
    return keys if keys.max() < 4 * len(keys) else keys.unique(return_inverse=True)[1]


def cell_means(values: Tensor, cell: Tensor) -> Tensor:
    """The mean [N] of the `values` in each row's `cell`."""
    return (cell.bincount(values) / cell.bincount())[cell]


def _best_link(
    choice: Tensor,
    cell: Tensor,
    prior: Tensor,
    contexts: dict[int, Tensor],
    options: Sequence[tuple[int, ...]],
) -> dict[int, Tensor]:
    """The best of the `options`, as the contexts' indices [N]; empty if none gains enough."""
    best, most, choice, prior = dict[int, float | None](), 0.0, thinned(choice), thinned(prior)
    for option in options:
        finer, cuts = thinned(cell), dict[int, float | None]()
        for i in option:
            context = thinned(contexts[i])
            cuts[i] = _threshold(choice, finer, context) if context.is_floating_point() else None
            finer = crossed(finer, _cut(context, cuts[i]))
        gain = best_strength(_sizes(crossed(finer, choice)) - 1, _sizes(finer) - 1, prior)[0]
        gain -= MIN_GAIN * (len(option) + sum(cut is not None for cut in cuts.values()))
        if gain > most:
            best, most = cuts, gain
    return {i: _cut(contexts[i], cut) for i, cut in best.items()}


def _cut(context: Tensor, threshold: float | None) -> Tensor:
    return context if threshold is None else (context > threshold).long()


def _threshold(choice: Tensor, cell: Tensor, values: Tensor) -> float:
    """The cut that best tells the cells' choices apart: among quantiles, then near the best."""
    ordered, cell = values.sort().values, cell.unique(return_inverse=True)[1]
    both = crossed(cell, choice).unique(return_inverse=True)[1]
    low, high = 0, len(values) - 1
    for _ in range(2):
        places = torch.linspace(low, high, BINS + 1).long()
        bins = torch.bucketize(values, ordered[places])
        best = int((_entropy(cell, bins) - _entropy(both, bins)).argmin())
        low, high = int(places[max(best - 1, 0)]), int(places[min(best + 1, BINS)])
    return float(ordered[places[best]])


def _entropy(cell: Tensor, bins: Tensor) -> Tensor:
    """The sum of n log n over the cells' two parts, for a cut after each bin."""
    size = (int(cell.max()) + 1) * (BINS + 2)
    below = (
        (cell * (BINS + 2) + bins).bincount(minlength=size).view(-1, BINS + 2).cumsum(1).double()
    )
    return (below.xlogy(below) + (below[:, -1:] - below).xlogy(below[:, -1:] - below)).sum(0)[:-1]


@lru_cache(maxsize=4)
def _spread(rows: int) -> Tensor:
    places: Tensor = (torch.arange(ROWS_SCORED).double() * _GOLDEN % 1 * rows).long().unique()
    return places


def _sizes(cell: Tensor) -> Tensor:
    return cell.bincount().double()[cell]


def tilted(probabilities: Tensor, choice: Tensor, level: Tensor) -> Tensor:
    """The `probabilities` [N, A] of each choice, with odds of its own for each `level` [N].

    p(a) is proportional to p0(a) * theta(level, a), under a gamma prior on theta. It is fitted by
    minorisation (Caron and Doucet, 2012), and each row then gets the fit to the other rows. The
    prior's strength is the one with the best such likelihood.
    """
    taken = one_hot(choice, probabilities.shape[1]).double()

    def sums(values: Tensor) -> Tensor:
        totals = values.new_zeros(int(level.max()) + 1, values.shape[1])
        return totals.index_add_(0, level, values)[level]

    def likelihood(fitted: Tensor) -> float:
        return float(fitted.gather(1, choice.unsqueeze(-1)).log().sum())

    counts = sums(taken)
    best = probabilities
    for strength in TILT_STRENGTHS:
        odds = torch.ones_like(probabilities)
        for _ in range(TILT_ITERATIONS):
            exposure = probabilities / (probabilities * odds).sum(-1, keepdim=True)
            exposures = sums(exposure)
            odds = (counts + strength) / (exposures + strength)
        fitted = probabilities * (counts - taken + strength) / (exposures - exposure + strength)
        best = max(best, fitted / fitted.sum(-1, keepdim=True), key=likelihood)
    return best
