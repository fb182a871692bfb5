"""A zonotope that holds one step's values for all policies of a class. See docs/proofs.md."""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.factors import Factors

RADIUS_ROUNDS = 3
"""One round gives valid radii, and each further one tightens them a little."""


class AnchorValues(NamedTuple):
    """What the anchors' rows expect of V - centre: a shared level, and each one's offset from it.

    Attributes:
        radii: bounds [K+1] on the sizes of the K offsets, and of the level.
        span: a bound on max(V - centre) - min(V - centre).
    """

    radii: Tensor
    span: Tensor

    def bound(self, features: Tensor) -> Tensor:
        """On the size of `features` [..., K+1] times the offsets and the level."""
        return features.abs() @ self.radii


class Zonotope(NamedTuple):
    """Values V = centre + e + shared @ z [S], with |e| <= width and |z| <= 1 in each entry.

    `shared` is [S, K+1]: all states move with the same anchors. Also |V - centre| <= reach.
    """

    centre: Tensor
    width: Tensor
    shared: Tensor
    reach: Tensor

    @classmethod
    def between(cls, ends: Tensor, shared: Tensor, box: Tensor) -> "Zonotope":
        """From upper bounds [2, S] on V - shared @ z and its negative, and on V and -V (`box`)."""
        centre = (ends[0] - ends[1]) / 2
        reach = (box[0] - centre).maximum(box[1] + centre)
        return cls(centre, ends.mean(0).clamp(min=0), shared, reach)

    @classmethod
    def of_box(cls, box: Tensor) -> "Zonotope":
        """The `box` [2, S] itself."""
        return cls.between(box, box.new_zeros(box.shape[1], 1), box)

    def generators(self, rows: Tensor) -> Tensor:
        """Z [K, N], such that `rows` [K, S] @ (V - centre) = Z @ x for some |x| <= 1."""
        return torch.cat([rows * self.width, rows @ self.shared], -1)

    def at_anchors(self, basis: Tensor) -> AnchorValues:
        """What the distributions `basis` [K, S] can expect of these values."""
        generators = self.generators(basis)
        distances = torch.cdist(generators, generators, p=1)
        offsets = torch.zeros_like(distances[0])
        for _ in range(RADIUS_ROUNDS):  # after any round, offsets[k] + offsets[l] >= distances
            offsets = (offsets + (distances - offsets).amax(-1)) / 2
        level = (basis @ self.reach).amax(0, keepdim=True)
        own = self.width + (self.shared - self.shared.mean(0)).abs().sum(-1)
        return AnchorValues(torch.cat([offsets, level]), 2 * own.max().minimum(self.reach.max()))


def with_mass(weights: Tensor) -> Tensor:
    """`weights` [..., K] and their sum, which is the weight of the level: [..., K+1]."""
    return torch.cat([weights, weights.sum(-1, keepdim=True)], -1)


class Step(NamedTuple):
    """A backup from the `later` values, at whose centre the action values are `q` [S, A]."""

    policies: PolicyClass
    number: int
    factors: Factors
    q: Tensor
    later: AnchorValues

    def of_any_policy(self, box: Tensor) -> Zonotope:
        """Every action has at least its state's least weight on an anchor, so that is shared."""
        features = with_mass(self.factors.weights)
        least = -self.policies.largest(-features.permute(2, 0, 1), self.number).T
        slack = self._slack(features, least)
        ends = self.policies.largest(torch.stack([slack + self.q, slack - self.q]), self.number)
        return self._within(ends, least, box)

    def of_the_optimum(self, box: Tensor) -> Zonotope:
        """For any reward in [0, 1]. V* is at least the mean of Q* over actions, which is linear."""
        features = with_mass(self.factors.weights)
        allowed = self.policies.pair.allowed(self.number).to(features)
        uniform = allowed / allowed.sum(-1, keepdim=True)
        mean = torch.einsum("sa,sak->sk", uniform, features)
        upper = self.policies.largest(self.q + self._slack(features, mean), self.number)
        lower = (uniform * (self.q - self.policies.reward_slack - self._rest())).sum(-1)
        return self._within(torch.stack([upper, -lower]), mean, box)

    def _slack(self, features: Tensor, shared: Tensor) -> Tensor:
        """How far Q [S, A] can be from `q` plus what the `shared` features [S, K+1] give."""
        own = self.later.bound(features - shared.unsqueeze(1))
        return self.policies.pair.true.scalar_discount * own + self._rest()

    def _rest(self) -> Tensor:
        """What the terms that are not low-rank can add to Q [S, A]."""
        return self.policies.pair.true.scalar_discount * self.factors.rest * self.later.span

    def _within(self, ends: Tensor, shared: Tensor, box: Tensor) -> Zonotope:
        """The zonotope; or the box if it is narrower, as where the anchors do not mix."""
        discount = self.policies.pair.true.scalar_discount
        found = Zonotope.between(ends, discount * shared * self.later.radii, box)
        return min(found, Zonotope.of_box(box), key=lambda values: float(values.width.sum()))
