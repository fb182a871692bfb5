"""Bounds on w . V from bounds on the differences of V, by optimal transport."""

import torch
from torch import Tensor

_TINY = 1e-300
_SHARPNESS = 6.0


class Transport:
    """Couplings of the positive and the negative part of each of `weights` [..., N].

    The weights sum to zero, so if `cost[s, t] >= V(s) - V(t)` then any coupling's cost is at
    least `weights . V`. Sinkhorn `sweeps` look for a cheaper one than the independent coupling.
    A coupling holds for any cost, and a step's cost is much like the last one's, so they are
    renewed ever more rarely, each from the one before.
    """

    def __init__(self, weights: Tensor, sweeps: int) -> None:
        self.shape, self.sweeps, self.calls = weights.shape[:-1], sweeps, 0
        columns = weights.reshape(-1, weights.shape[-1]).T.contiguous()  # long rows are faster
        supply, self.demand = columns.clamp(min=0), columns.neg().clamp_(min=0)
        self.supply, self.right = supply, self.demand
        self.independent = _shares(supply, self.demand), self.demand

    def __call__(self, cost: Tensor) -> Tensor:
        """What the couplings cost [...] at `cost` [N, N]."""
        found = _bilinear(cost, *self.independent)
        if self.sweeps and cost.any():
            self.calls += 1
            if self.calls <= 4 or self.calls.bit_count() == 1:
                self._renew(cost)
            planned = _bilinear(self.affinity * cost, self.left, self.right)
            found = found.fmin(planned + _bilinear(cost, *self.spare))
        return found.view(self.shape)

    def _renew(self, cost: Tensor) -> None:
        self.affinity = affinity = _affinity(cost)
        left = self._scaling(affinity.float())
        self.right = (self.demand / (affinity.T @ left)).nan_to_num_(0, 0)
        # Scale the plan down until it fits both margins, and couple what is left independently.
        sent = affinity @ self.right
        self.left = left = left.minimum(self.supply / (sent + _TINY))
        supply = torch.addcmul(self.supply, left, sent, value=-1).clamp_(min=0)
        demand = torch.addcmul(self.demand, self.right, affinity.T @ left, value=-1).clamp_(min=0)
        self.spare = _shares(supply, demand), demand

    def _scaling(self, affinity: Tensor) -> Tensor:
        """Sinkhorn's scaling of the rows. Any would do, so single precision is enough."""
        supply, demand, right = (x.float() for x in (self.supply, self.demand, self.right))
        left = supply / (affinity @ right)
        for _ in range(self.sweeps - 1):
            torch.div(demand, torch.mm(affinity.T, left, out=right), out=right)
            torch.div(supply, torch.mm(affinity, right, out=left), out=left)
        return left.nan_to_num_(0, 0).double()


def _shares(supply: Tensor, demand: Tensor) -> Tensor:
    return supply / supply.sum(0).maximum(demand.sum(0)).add_(_TINY)


def _bilinear(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return (matrix @ right).mul_(left).sum(0)


def _affinity(cost: Tensor) -> Tensor:
    """exp(-cost), less what no coupling can change: row and column offsets, and the diagonal."""
    contrast = cost
    for _ in range(3):
        contrast = contrast.clone().fill_diagonal_(torch.nan)
        for axis in (0, 1):
            contrast = contrast - contrast.nanmean(axis, keepdim=True)
    contrast = contrast.nan_to_num(0)
    return (-_SHARPNESS * contrast / (contrast.std() + _TINY)).clamp(-30, 30).exp()
