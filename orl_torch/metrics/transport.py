"""Bounds on w . V from bounds on the differences of V, by optimal transport."""

import torch
from torch import Tensor

_TINY = 1e-300
_SHARPNESS = 4.0


def transport(weights: Tensor, cost: Tensor, sweeps: int) -> Tensor:
    """The cost [...] of one coupling of the positive and the negative part of `weights` [..., N].

    The weights sum to zero, so if `cost[s, t] >= V(s) - V(t)` then any coupling's cost is at
    least `weights . V`. Sinkhorn `sweeps` look for a cheaper one than the independent coupling.
    """
    supply, demand = weights.clamp(min=0), weights.neg().clamp_(min=0)
    independent = _independent(supply, demand, cost)
    if sweeps == 0:
        return independent
    affinity, right = _affinity(cost), demand
    for _ in range(sweeps):
        left = supply / (right @ affinity.T).add_(_TINY)
        right = demand / (left @ affinity).add_(_TINY)
    # Scale the plan down until it fits both margins, and couple what is left independently.
    sent = right @ affinity.T
    left = left.minimum(supply / (sent + _TINY))
    spare = (supply - left * sent).clamp_(min=0), (demand - right * (left @ affinity)).clamp_(min=0)
    planned = (left * (right @ (affinity * cost).T)).sum(-1)
    return torch.fmin(independent, planned + _independent(*spare, cost))


def _independent(supply: Tensor, demand: Tensor, cost: Tensor) -> Tensor:
    return ((supply @ cost) * demand).sum(-1) / supply.sum(-1).maximum(demand.sum(-1)).add_(_TINY)


def _affinity(cost: Tensor) -> Tensor:
    """exp(-cost), less what no coupling can change: row and column offsets, and the diagonal."""
    contrast = cost
    for _ in range(3):
        contrast = contrast.clone().fill_diagonal_(torch.nan)
        for axis in (0, 1):
            contrast = contrast - contrast.nanmean(axis, keepdim=True)
    contrast = contrast.nan_to_num(0)
    return (-_SHARPNESS * contrast / (contrast.std() + _TINY)).clamp(-30, 30).exp()
