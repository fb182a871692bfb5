"""A policy's held-out residuals on a log of observations, and how far its weights reach."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from orl_torch.models.observed.ridge import Regression
from orl_torch.offline.core import constants
from orl_torch.offline.core.results import Overlap
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.features.basis import basis
from orl_torch.offline.nuisance.features.pooled import pooled_weights
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.positivity import ratios_account_for

if TYPE_CHECKING:
    from orl_torch.offline.nuisance.features.representation import Features


class Beyond(NamedTuple):
    """Discounted: the chance of getting past the reach, the most it may be, and the value there."""

    mass: float = 0.0
    most: float = 0.0
    guess: float = 0.0


class FeatureHeldOut(HeldOut):
    """For a policy with the `chances` [N, A] and the held-out action values `q` [N, A].

    Attributes:
        reach: the steps up to which the weights are alive. The log says nothing of later ones.
        visits: the policy's discounted chance [N] of being at each row, within that reach.
    """

    fit: "Features"
    is_smoothed = True

    def __init__(
        self,
        fit: "Features",
        chances: Tensor,
        q: Tensor,
        swap: Callable[[], "FeatureHeldOut"] | None = None,
        logged: bool = False,
    ) -> None:
        self.fit = fit
        self.chances = chances
        self.q = q
        self._swap = swap
        episodes, task, action = fit.episodes, fit.task, fit.episodes.log.action.unsqueeze(-1)
        self.off, self._behavior = self._closed()
        self.taken = episodes.propensity if logged else (chances - self.off).gather(1, action)[:, 0]
        self.v, expected = (chances * q).sum(-1), q.gather(1, action)[:, 0]
        self.initial_value, self.advantage = self.v[episodes.first], expected - self.v
        final = episodes.log.terminated | (episodes.step == task.horizon - 1)
        onward = task.discount * self.v.roll(-1) * ~final
        # The rows that the record goes on from make up for those where it breaks off.
        counted = torch.where(final, 1, episodes.continuation_weight.roll(-1)) * (
            episodes.step < task.horizon
        )
        self.residual = counted * (task.paid(episodes.log, episodes.step) + onward - expected)
        self._beyond = Beyond()
        self.reach = task.horizon
        self._pooled = None if logged else pooled_weights(fit, self.ratio, self.off.sum(-1))
        if self._pooled is None:
            self._follow()
        else:
            self.visits = self._pooled.visits

    @cached_property
    def swapped(self) -> "FeatureHeldOut":
        return self._swap() if self._swap else self

    @property
    def marginals(self) -> Tensor:
        return self.visits * self.ratio

    @property
    def supported_share(self) -> Tensor:
        mass = self._by_step(self.visits)
        share = (1 - self._by_step(self.visits * self.off.sum(-1)) / mass).nan_to_num(1)
        return share.clamp(min=0) * (torch.arange(len(mass)) < self.reach)

    @property
    def unsupported_mass(self) -> Tensor:
        beyond = (torch.arange(self.fit.task.horizon) == self.reach) * self._beyond.mass
        return self._by_step(self.visits * self.off.sum(-1)) + beyond

    @property
    def q_range(self) -> Tensor:
        step, most = self._step, self.q.new_zeros(self.fit.task.horizon + 1)
        high, low = (
            most.scatter_reduce(0, step, x, how, include_self=False)
            for x, how in ((self.q.amax(-1), "amax"), (self.q.amin(-1), "amin"))
        )
        return (high - low)[:-1]

    def bias_bounds(self, value: float) -> tuple[float, float]:
        least, most = self.fit.range[:, self._step, None]
        off = self.visits.unsqueeze(-1) * self.off
        below, above = (
            float((off * x.clamp(min=0)).sum()) for x in (self.q - least, most - self.q)
        )
        *masses, guess = self._beyond
        ends = [x * y for x in masses for y in self.fit.range[:, self.reach].tolist()]
        return below + max(0, guess - min(ends)), above + max(0, max(ends) - guess)

    def plug_in(self) -> tuple[float, str]:
        return float(self.initial_value.mean()), "fitted_q_evaluation"

    def pooled_scores(self) -> Scored | None:
        if self._pooled is None:
            return None
        episodes = self.fit.episodes
        weights = self._pooled.rows
        corrections = episodes.episode.bincount(weights * self.residual)
        size = min(float(weights.sum() / weights.square().sum()), episodes.count)
        low, high = self.fit.task.reward_range or (0.0, 0.0)
        floor = constants.RARE_OUTCOME * max(float(self.residual.abs().max()), high - low) / size
        scores = self.initial_value + episodes.count * corrections
        return Scored(scores, episodes.group, "pooled_dr", size, floor)

    @cached_property
    def support(self) -> Overlap:
        weights = self.visits if self.reach else self.fit.episodes.first.double()
        visits = (weights.unsqueeze(-1) * self.chances).flatten()
        reach = self.reach if self._beyond.mass else None
        return Overlap.of(self._behavior.flatten(), visits, reach)

    def _closed(self) -> tuple[Tensor, Tensor]:
        """The policy's probabilities [N, A] of unavailable actions, and the behavior's of all."""
        episodes = self.fit.episodes
        floor = episodes.behavior_policy(None).floor
        off = self.chances * ((episodes.chances == 0) & (self.chances > constants.UNLIKE * floor))
        if episodes.log.propensity is not None:
            taken = off.gather(1, episodes.log.action.unsqueeze(-1))[:, 0]
            if ratios_account_for(off.sum(-1), taken / episodes.propensity):  # they are only rare
                return torch.zeros_like(off), episodes.chances.clamp(min=floor)
        return off, episodes.chances

    def _follow(self) -> None:
        """The weight that arrives at a step's rows is shared among those that are alike."""
        episodes, task = self.fit.episodes, self.fit.task
        self.visits = torch.zeros_like(self.v)
        mass, logged, arriving = 1.0, 1.0, episodes.first.double()
        for step in range(task.horizon):
            rows, power = episodes.at(step), task.discount**step
            after, going = (rows + 1) % len(arriving), (~episodes.log.terminated[rows]).double()
            here = _scaled(_shared(episodes.x[rows], arriving[rows]), mass)
            supported = max(0.0, mass - float(here @ self.off[rows].sum(-1)))
            weights = _scaled(here * self.ratio[rows], supported)
            effective = supported**2 / float(weights.square().sum()) if weights.any() else 1.0
            # Smoothing pulls toward the logging policy, so one that outlasts it may do so by more.
            outlasts = supported > constants.OUTLASTS * logged
            at_stake = 1.0 if outlasts else supported
            arriving[after], next_mass = (
                weights * episodes.continuation_weight[after],
                float(weights @ going),
            )
            blind = step < task.horizon - 1 and next_mass > 0 and not arriving[after].any()
            if blind or effective < min(constants.DEAD_WEIGHTS, episodes.count / 4) * at_stake:
                most = 1.0 if outlasts else min(1.0, constants.OUTLASTS * mass)
                found = mass, most, float(here @ self.v[rows])
                self.reach, self._beyond = step, Beyond(*(power * x for x in found))
                return
            self.visits[rows], mass, logged = power * here, next_mass, logged * float(going.mean())
            if mass == 0:
                return

    @property
    def _step(self) -> Tensor:
        return self.fit.episodes.step.clamp(max=self.fit.task.horizon)

    def _by_step(self, values: Tensor) -> Tensor:
        return self._step.bincount(values, self.fit.task.horizon + 1)[:-1]


def _shared(x: Tensor, arriving: Tensor) -> Tensor:
    """E[`arriving` | x] at each row [n], up to a factor."""
    if not arriving.any() or arriving.std(correction=0) <= 1e-9 * arriving.mean():
        return arriving
    excess = arriving / arriving.mean() - 1
    return (1 + excess - Regression(basis(x)).fit(excess, constants.EASING)[1]).clamp(min=0)


def _scaled(weights: Tensor, mass: float) -> Tensor:
    return mass * (weights / weights.sum()).nan_to_num(0)
