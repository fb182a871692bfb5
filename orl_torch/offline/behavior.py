"""The chance of each logged choice, fitted from what the logger could see."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

STRENGTHS = [2.0**power for power in range(-4, 13)]
MIN_GAIN = 3.0
"""The log-likelihood, in nats, that a context must add."""
ROWS_SCORED = 2**16


def fitted_chance(choice: Tensor, contexts: Sequence[Tensor]) -> Tensor:
    """The chance [N] of each row's `choice`, from the other rows that share its contexts.

    Counts are shrunk along a chain of ever finer cells: p = (n(cell, choice) + k p') / (n(cell) +
    k), with p' from the cell before. Each link takes the context and the strength k with the best
    leave-one-out likelihood, and the chain ends when no context adds to it.
    """
    chance = _sizes(choice) / len(choice)
    cell, left = torch.zeros_like(choice), list(contexts) if chance.min() < 1 else []
    while left:
        finer = [crossed(cell, context) for context in left]
        links = [_link(choice, one, chance) for one in finer]
        best = max(range(len(links)), key=lambda i: links[i][0])
        if links[best][0] < MIN_GAIN:
            break
        cell, chance = finer[best], links[best][1]
        del left[best]
    return chance


def best_strength(same: Tensor, rows: Tensor, prior: Tensor) -> tuple[float, float]:
    """The gain in log-likelihood of (same + k prior) / (rows + k) over `prior`, and the best k."""
    lift, rows = thinned(same) / thinned(prior), thinned(rows)
    return max((float(((lift + k) / (rows + k)).log().sum()), k) for k in STRENGTHS)


def thinned(column: Tensor) -> Tensor:
    """Evenly spaced entries, which are enough to choose a strength by."""
    return column[:: math.ceil(len(column) / ROWS_SCORED)]


def crossed(first: Tensor, second: Tensor) -> Tensor:
    """One index [N] for each pair of indices, below 4 N."""
    keys = first * (int(second.max()) + 1) + second
    return keys if keys.max() < 4 * len(keys) else keys.unique(return_inverse=True)[1]


def _link(choice: Tensor, cell: Tensor, prior: Tensor) -> tuple[float, Tensor]:
    same, rows = _sizes(crossed(cell, choice)), _sizes(cell)
    gain, k = best_strength(same - 1, rows - 1, prior)
    # A choice that was made once in a cell is no rarer than that.
    return gain, ((same - 1 + k * prior) / (rows - 1 + k)).maximum(prior.minimum(1 / rows))


def _sizes(cell: Tensor) -> Tensor:
    return cell.bincount().double()[cell]
