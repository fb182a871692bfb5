"""The best mix of a state's actions under one linear constraint.

    maximise  sum_a p(a) score(a)   subject to   sum_a p(a) cost(a) <= limit

The optimum mixes a cheap action, whose cost is within the limit, with a dear one. `score` and
`cost` are [..., A] and `limit` is [..., 1]. A masked action has a score of minus infinity and a
finite cost. Some allowed action must be cheap.
"""

import math

import torch
from torch import Tensor


def best_mixture(score: Tensor, cost: Tensor, limit: Tensor) -> Tensor:
    """Probabilities [..., A] that meet the constraint, with a score at or near the optimum."""
    score, cost, _ = torch.broadcast_tensors(score, cost, limit)
    cheap, dear, price = _bridge(score, cost, limit)
    low, high = cost.gather(-1, cheap), cost.gather(-1, dear)
    share = torch.where(price > 0, (limit - low) / (high - low), 0)
    return torch.zeros_like(score).scatter_(-1, cheap, 1 - share).scatter_add_(-1, dear, share)


def mixture_ceiling(score: Tensor, cost: Tensor, limit: Tensor) -> Tensor:
    """An upper bound [...] on the optimum: by weak duality, any price >= 0 gives one."""
    score, cost, _ = torch.broadcast_tensors(score, cost, limit)
    price = _bridge(score, cost, limit)[2]
    return (score - price * (cost - limit)).amax(-1).minimum(score.amax(-1))


def _bridge(score: Tensor, cost: Tensor, limit: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The two actions, and the slope between them, found by taking tangents from each in turn."""
    affordable = cost <= limit

    def slopes(action: Tensor) -> Tensor:
        return (score - score.gather(-1, action)) / (cost - cost.gather(-1, action))

    cheap = score.masked_fill(~affordable, -math.inf).argmax(-1, keepdim=True)
    price, dear = slopes(cheap).masked_fill(affordable, -math.inf).max(-1, keepdim=True)
    better = slopes(dear).masked_fill(~affordable, math.inf).argmin(-1, keepdim=True)
    cheap = torch.where(price > 0, better, cheap)
    price, dear = slopes(cheap).masked_fill(affordable, -math.inf).max(-1, keepdim=True)
    return cheap, dear, price.clamp(min=0)
