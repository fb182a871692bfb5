"""Empirical Bayes for a table of means: state effect + action effect + what is the pair's own."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

BACKFITS = 3
CHANCE = 2.0
"""Standard errors within which an estimated variance may be luck."""


class Strengths(NamedTuple):
    """Ratios of variances, each of which counts as that much weight on the prior.

    Attributes:
        noise: the variance within a pair.
        pair: `noise` over the variance of the pairs' own effects; in rows.
        action, state: that variance over the variance of those effects; in fully trusted pairs.
    """

    noise: float = 0.0
    pair: float = 0.0
    action: float = math.inf
    state: float = 0.0


class Shrinkage:
    """The posterior mean of each pair, given the means [S, A] of `counts` [S, A] rows."""

    def __init__(self, counts: Tensor, strengths: Strengths) -> None:
        self.counts, self.strengths = counts, strengths
        self.trust = (counts / (counts + strengths.pair)).nan_to_num(0)
        self.of_state, self.of_action = self.trust.sum(1), self.trust.sum(0)
        self._shares = (counts / counts.sum(1, keepdim=True)).nan_to_num(0)
        self._seen = counts.flatten().nonzero()[:, 0]

    def __call__(self, means: Tensor, peers: Tensor) -> Tensor:
        """[S, A]. A thin state is pulled toward the mean of the states, weighted by `peers` [S]."""
        if not len(self._seen):
            return torch.zeros_like(means)
        action = self.effects(means)[1]
        # By rows, so that a thin pair starts from its state's logged mean and must earn any more.
        state = (self._shares * (means - action)).sum(1)
        peers = peers * (self.of_state > 0)
        peers = peers if peers.any() else self.of_state
        own = (self.of_state / (self.of_state + self.strengths.state)).nan_to_num(0)
        prior = (peers @ state / peers.sum()).lerp(state, own).unsqueeze(-1) + action
        # Effects that add up past every mean would compound over the steps.
        return prior.lerp(means, self.trust).clamp(*means.flatten()[self._seen].aminmax())

    @property
    def variance(self) -> Tensor:
        """The posterior variance [S, A] of each pair's own effect and its action's."""
        noise, pair, action, _ = self.strengths
        shared = noise / max(pair, 1e-300) / (self.of_action + action) * (1 - self.trust).square()
        return noise / (self.counts + pair).clamp(min=1) + shared

    def effects(self, means: Tensor) -> tuple[Tensor, Tensor]:
        """Of the states [S] and of the actions [A], which are compared within states alone."""
        trusted, action = self.trust * means, means.new_zeros(len(self.of_action))
        by_state, by_action = trusted.sum(1), trusted.sum(0)
        weight = self.of_state.clamp(min=1e-300)
        state = by_state / weight
        for _ in range(BACKFITS if math.isfinite(self.strengths.action) else 0):
            action = (by_action - state @ self.trust) / (self.of_action + self.strengths.action)
            state = (by_state - self.trust @ action) / weight
        return state, action


def fit_shrinkage(
    pair: Tensor, values: Tensor, weight: Tensor, shape: torch.Size
) -> tuple[Shrinkage, Tensor]:
    """The strengths that rows [N] suggest, by the method of moments; and their means [S, A].

    The `weight` of a pair's rows adds up to their effective number.
    """
    counts, sums = (pair.bincount(x, shape.numel()).view(shape) for x in (weight, weight * values))
    means, spare = (sums / counts).nan_to_num(0), float(counts.sum() - (counts > 0).sum())
    if spare < 1e-6:  # no pair was tried twice, so all variation may be noise
        return Shrinkage(counts, Strengths(float(values.var(correction=0)), 1.0)), means
    noise = float(weight @ (values - means.flatten()[pair]).square()) / spare
    if noise <= 1e-20 * float(values.square().mean()):
        return Shrinkage(counts, Strengths()), means
    found = Shrinkage(counts, Strengths(noise, _pair_strength(counts, means, noise)))
    if math.isfinite(ridge := _action_strength(found, means)):
        action = Shrinkage(counts, found.strengths._replace(action=ridge)).effects(means)[1]
        strength = _pair_strength(counts, means - action, noise)
        ridge *= found.strengths.pair / strength
        found = Shrinkage(counts, Strengths(noise, strength, ridge))
    found.strengths = found.strengths._replace(state=_state_strength(found, means))
    return found, means


def _pair_strength(counts: Tensor, means: Tensor, noise: float) -> float:
    """By a one-way analysis of variance of the pairs within each state."""
    in_state = counts.sum(-1, keepdim=True).clamp(min=1)
    contrasts = int((counts > 0).sum() - counts.any(-1).sum())
    if contrasts == 0:
        return 1.0
    centred = means - (counts * means).sum(-1, keepdim=True) / in_state
    excess = float((counts * centred.square()).sum()) / noise - contrasts
    # An excess that chance could hide is not told from one of that size.
    size = float((counts - counts.square() / in_state).sum())
    return size / max(excess, CHANCE * math.sqrt(2 * contrasts))


def _action_strength(fit: Shrinkage, means: Tensor) -> float:
    """Infinite, unless the actions' contrasts within states are clearly more than noise."""
    trust, (noise, strength, *_) = fit.trust, fit.strengths
    contrast = (trust * (means - fit.effects(means)[0].unsqueeze(-1))).sum(0)
    size = (trust * (1 - trust / fit.of_state.clamp(min=1e-300).unsqueeze(-1))).sum(0)
    used = size > 1e-9 * fit.of_action
    if (count := int(used.sum())) < 2:
        return math.inf
    explained = float((contrast.square() / size)[used].mean()) * strength / noise
    excess = explained - 1 - CHANCE * math.sqrt(2 / (count - 1))
    return float(size.sum()) / (count - 1) / excess if excess > 0 else math.inf


def _state_strength(fit: Shrinkage, means: Tensor) -> float:
    weight, state = fit.of_state, fit.effects(means)[0]
    if (contrasts := int((weight > 0).sum()) - 1) == 0:
        return 0.0
    between = float(weight @ (state - weight @ state / weight.sum()).square())
    excess = between * fit.strengths.pair / fit.strengths.noise - contrasts
    size = float(weight.sum() - weight @ weight / weight.sum())
    return size / max(excess, math.sqrt(2 * contrasts))


def effective(weight: Tensor, cell: Tensor) -> Tensor:
    """`weight` [N], scaled to add up in each cell to Kish's effective size, (Σw)² / Σw²."""
    return weight * (cell.bincount(weight) / cell.bincount(weight.square()))[cell]
