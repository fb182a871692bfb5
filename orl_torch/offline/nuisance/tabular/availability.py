"""Which actions were available, where and when: an absence is either a rule or bad luck."""

import math
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.offline.core.episodes import Episodes

SURPRISE = 3.5
"""In nats for one absence, and in standard deviations for a count of them."""
FEW = 1.5
"""Expected rows, below which an absence says nothing."""
RARE = 0.25
"""Of an even share. A rarer action is absent from most states whether it was available or not."""
CHANGE_OF_HABIT = 10
"""The factor by which an available action may be used less at some step."""


class Availability:
    """What the absences in a log say about the actions that could be taken."""

    def __init__(self, episodes: Episodes, horizon: int) -> None:
        self.episodes, self.horizon = episodes, horizon
        self.seen = episodes.visits > 0
        cells = episodes.step.clamp(max=horizon) * episodes.actions + episodes.log.action
        taken = cells.bincount(minlength=(horizon + 1) * episodes.actions)
        self._taken = taken.view(horizon + 1, -1).double()  # the last row holds all later steps

    @cached_property
    def closed(self) -> Tensor:
        """The actions [H, 1, A] that a step lacks, though its states would have shown them."""
        return ~self._used & _ruled_out(self._expected().sum(1, keepdim=True))

    @property
    def staged(self) -> bool:
        """Whether an action is so plainly closed at a step that no change of habit explains it."""
        return bool(
            (~self._used & _ruled_out(self._expected().sum(1, True) / CHANGE_OF_HABIT)).any()
        )

    @cached_property
    def withheld(self) -> Tensor:
        """The pairs [H, S, A] that the log shows, but that were unavailable at that step."""
        withheld = (self.episodes.step_visits(self.horizon) == 0) & _ruled_out(self._expected())
        if self.closed.any():  # then a rare action's absence is likely a rule too
            withheld |= ~self._used & self._used.any(-1, keepdim=True)
        return withheld & self.seen

    @cached_property
    def doubtful(self) -> Tensor:
        """The pairs [H, S, A] that a plan avoids. A mistake costs little, so a hint will do."""
        absent, expected = self.episodes.step_visits(self.horizon) == 0, self._expected()
        chance = (-expected).exp() * (expected > FEW)
        excess = float((absent & (expected > FEW)).sum() - chance.sum())
        ruled = excess > SURPRISE * (float(chance.sum()) + 1) ** 0.5  # more gaps than luck leaves
        unused = ~self._used & (expected.sum(1, keepdim=True) > FEW)
        doubtful: Tensor = self.withheld | unused | (absent & (expected > FEW) & ruled)
        return doubtful

    @cached_property
    def missed(self) -> Tensor:
        """The pairs [S, A] that the log lacks by luck.

        Their action is missing from no more states than a policy that ignores the state would miss.
        """
        episodes, shares = self.episodes, self._shares(self._taken)
        cells = episodes.log.state * (self.horizon + 1) + episodes.step.clamp(max=self.horizon)
        rows = cells.bincount(minlength=episodes.states * (self.horizon + 1)).double()
        nats = -rows.view(episodes.states, -1) @ (1 - shares).clamp(min=1e-300).log()
        chance = (-nats).exp()
        excess = ((~self.seen).double() - chance).sum(0)
        blind = excess <= SURPRISE * (chance * (1 - chance)).sum(0).sqrt() + 1e-9
        offered = (nats > 0) | ~self.seen.any(-1, keepdim=True)
        return ~self.seen & offered & blind & (nats <= SURPRISE) & self.seen.any(0)

    @cached_property
    def shares(self) -> Tensor:
        """How to act [H, 1, A] in a new state: as the log does, among the actions of that step."""
        used = torch.where(self._used.any(-1, keepdim=True), self._used, True)
        return self._shares(self._taken.sum(0) * used)

    def permitted(self, allowed: Tensor | None, generalise: bool = False) -> Tensor:
        """What a plan may take [H, S, A]. Where that leaves nothing, the rule is eased in turn."""
        shown, current = self.seen & ~self.doubtful, self.shares > 0
        common = self.episodes.visits.sum(0) >= RARE * self.episodes.visits.sum(0).mean()
        shown |= self.missed & self._used & common & generalise
        options = shown, self.seen & ~self.withheld, current, self.seen, True
        permitted = torch.zeros_like(shown)
        for option in options:
            option = option if allowed is None else option & allowed
            permitted = torch.where(permitted.any(-1, keepdim=True), permitted, option)
        return permitted

    @property
    def _used(self) -> Tensor:
        """The actions [H, 1, A] that each step shows."""
        return self._taken[:-1].unsqueeze(1) > 0

    def _expected(self) -> Tensor:
        """The rows [H, S, A] that each step would show if the logging policy ignored the step."""
        return (
            self.episodes.step_visits(self.horizon).sum(-1, keepdim=True) * self.episodes.behavior
        )

    @staticmethod
    def _shares(counts: Tensor) -> Tensor:
        return counts / counts.sum(-1, keepdim=True).clamp(min=1)


def _ruled_out(expected: Tensor) -> Tensor:
    """Where seeing none of the `expected` rows is too unlikely, given how many places there are."""
    return expected > SURPRISE + math.log(1 + int((expected > 1).sum()))
