"""Whether the named group, or the order of the rows, drives both the actions and the outcomes."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.offline.core.controls import Control
from orl_torch.offline.core.episodes import MIN_EPISODES, Episodes
from orl_torch.offline.core.probabilities import cell_means, crossed
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.controls.conditional import Conditional
from orl_torch.offline.nuisance.controls.effects import backfitted, next_values

GROUP, ORDER = "the named group", "the order of the rows"
ACTION_LEVEL, OUTCOME_LEVEL = 0.005, 0.05
"""Both tests must reject. Even a weak effect on outcomes biases a gain, and adjusting is cheap."""
STRICT_LEVEL = 0.001
"""For the outcomes of a file whose actions come in runs, since it may just be sorted by them."""
SORTED = 0.25
"""Of the rises, or the falls, between neighbouring episodes that a shuffled log would have."""
LONG_RUNS = 0.9
"""Of the runs of one action, the share that last over two episodes if they come in blocks."""
ALIKE_ACTIONS = 0.15
"""A control fixes the action if rows that share a level differ under this share as often."""
COMMONEST_TESTED, COARSE_ERAS = 8, 3


class Confounding:
    """Tests of variables that are constant within an episode, on sums over each episode's rows."""

    def __init__(
        self, episodes: Episodes, task: Task, conditional: Conditional, named: Sequence[Control]
    ) -> None:
        self.episodes = episodes
        self.task = task
        self.conditional = conditional
        self.named = named

    def group(self) -> Control | None:
        """The named group, if it is a confounder."""
        episodes = self.episodes
        if episodes.log.group is None or int(episodes.group.max()) + 1 == episodes.count:
            return None
        levels = [episodes.group]
        each = torch.arange(episodes.count)
        drives_actions = self._drives_actions(self._habits, levels, each)
        if drives_actions and _differ(self._outcomes, levels, each, OUTCOME_LEVEL):
            return Control.of_categories(GROUP, episodes.group[episodes.episode])
        return None

    def order(self) -> Control | None:
        """The order of the episodes, in the source or else by id, if it is a confounder."""
        for order, eras, levels in self._driving_orders:
            in_runs = _is_sorted(self.episodes.log.action[self.episodes.first][order])
            level = STRICT_LEVEL if in_runs else OUTCOME_LEVEL
            if _differ(self._also_within_groups(self._outcomes), levels, self._units(order), level):
                return eras
        return None

    @property
    def is_adaptive(self) -> bool:
        """Whether the behavior policy changed along the log, as one that learns does."""
        return bool(self._driving_orders)

    @cached_property
    def _driving_orders(self) -> list[tuple[Tensor, Control, list[Tensor]]]:
        """Each order [E] that the actions go by, with its eras, and those fine and coarse [E]."""
        episodes = self.episodes
        driving = []
        for order in self._orders():
            rank = order.argsort()
            eras = Control.of_numbers(ORDER, rank.double()[episodes.episode], episodes.count)
            levels = [eras.level[episodes.first], rank * COARSE_ERAS // episodes.count]
            habits = self._also_within_groups(self._habits)
            drives_actions = self._drives_actions(habits, levels, self._units(order))
            if drives_actions and not self._follows_outcomes(order, levels):
                driving.append((order, eras, levels))
        return driving

    def _orders(self) -> Iterator[Tensor]:
        by_id = torch.arange(self.episodes.count)
        if (position := self.episodes.log.position) is not None:
            in_source = position[self.episodes.first].argsort()
            if not in_source.equal(by_id):
                yield in_source
        yield by_id

    def _units(self, order: Tensor) -> Tensor:
        """What is independent [E] in a test of the `order`: the groups, or long runs in turn.

        A trial that is sorted by site and then by arm has such runs, which keep the actions in
        balance all along the file. Those of a stepped wedge do not.
        """
        action = self.episodes.log.action[self.episodes.first][order]
        _, run, lengths = action.unique_consecutive(return_inverse=True, return_counts=True)
        is_first_action = (action == action[0]).double()
        lead = (is_first_action - is_first_action.mean()).cumsum(0).abs().max()
        in_blocks = len(lengths) >= MIN_EPISODES and (lengths > 2).double().mean() > LONG_RUNS
        if in_blocks and lead <= 2 * len(action) / len(lengths):
            runs: Tensor = run[order.argsort()]
            return runs
        return self.episodes.group

    def _also_within_groups(self, residuals: list[Tensor]) -> list[Tensor]:
        """The differences between groups would hide a drift that they all share."""
        if self.episodes.log.group is None:
            return residuals
        return [*residuals, *(x - cell_means(x, self.episodes.group) for x in residuals)]

    def _drives_actions(self, habits: list[Tensor], levels: Sequence[Tensor], unit: Tensor) -> bool:
        """`levels` [E] are ways to cut one variable. A habit may also differ by the first state."""
        by_state = crossed(levels[0], self.conditional.cell[self.episodes.first])
        return _differ(habits, [*levels, by_state], unit, ACTION_LEVEL)

    def _follows_outcomes(self, order: Tensor, levels: Sequence[Tensor]) -> bool:
        """Whether the log was sorted afterwards. To adjust for that order would remove the effect.

        Right propensities also balance any order that was there before the decisions.
        """
        episodes = self.episodes
        paid = episodes.paid
        last = episodes.first.roll(-1)
        keys = [key[order] for key in (self._sums(paid), paid[episodes.first], paid[last])]
        # Only episodes that ended count: a last day of follow-up sorts the others by length.
        keys.append(episodes.step[last][order][episodes.log.terminated[last][order]])
        if any(map(_is_sorted, keys)):
            return True
        if (propensity := episodes.log.propensity) is None:
            return False
        weights = [self._sums(taken / propensity - 1) for taken in self._taken()]
        return _differ([x - x.mean() for x in weights], levels, episodes.group, STRICT_LEVEL)

    def _taken(self) -> Iterator[Tensor]:
        for action in self.episodes.commonest(COMMONEST_TESTED):
            yield (self.episodes.log.action == action).double()

    @cached_property
    def _habits(self) -> list[Tensor]:
        """How much more often each episode took each action than its states explain."""
        taken = list(self._taken())
        taken = taken[:1] if len(taken) == 2 else taken
        return [self._unexplained(x, self.conditional.given_state(x)) for x in taken]

    @cached_property
    def _outcomes(self) -> list[Tensor]:
        """The same for rewards and next states' values, given the actions and named controls."""
        episodes = self.episodes
        paid = self.task.paid(episodes.log, episodes.step)
        outcomes = [paid] if self.task.rewards is None else []
        if episodes.follows.any():
            outcomes.append(next_values(episodes, paid, self.named, self.conditional))
        fits = (backfitted(x, self.named, self.conditional.given_action) for x in outcomes)
        return [self._unexplained(x, x - left) for x, (_, left) in zip(outcomes, fits, strict=True)]

    def _unexplained(self, values: Tensor, fitted: Tensor) -> Tensor:
        sums = self._sums(values - fitted)
        return sums * (sums.abs() > 1e-9 * values.abs().max())  # not rounding

    def _sums(self, values: Tensor) -> Tensor:
        return self.episodes.episode.bincount(values)


def fixes_actions(control: Control, episodes: Episodes, context: Tensor) -> bool:
    """Whether rows that share a `context` [N] and a level of the `control` all but act alike."""

    def differing(cell: Tensor) -> float:
        sizes = cell.bincount().double()
        alike = crossed(cell, episodes.log.action).bincount().double()
        return float(1 - (alike @ (alike - 1)) / (sizes @ (sizes - 1)))

    within = differing(crossed(control.level, context))
    return within < ALIKE_ACTIONS * differing(context)


def _differ(
    residuals: Sequence[Tensor], levels: Sequence[Tensor], unit: Tensor, risk: float
) -> bool:
    """Whether any of the `residuals` [E] has a mean that differs between any of the `levels` [E].

    The episodes of one `unit` [E] are dependent, so within a level they count as one.
    """
    tests = len(residuals) * len(levels)
    for level in levels:
        block = crossed(unit, level).unique(return_inverse=True)[1]
        of_block = level.new_zeros(int(block.max()) + 1).scatter_(0, block, level)
        for sums in (block.bincount(x) for x in residuals):
            if p_value(sums, of_block, torch.ones_like(sums)) < risk / tests:
                return True
    return False


def _is_sorted(values: Tensor) -> bool:
    """Whether `values` [E] seldom rise, or seldom fall, from one to the next."""
    if len(values) < 2:
        return False
    shares = values.unique(return_counts=True)[1] / len(values)
    expected = len(values) * (1 - float(shares @ shares)) / 2
    changes = values.diff()
    return min(int((changes > 0).sum()), int((changes < 0).sum())) < SORTED * expected
