"""Backward regressions on observations, which fitted Q iteration and evaluation share."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.models.observed import Steps
from orl_torch.models.observed.forest import DEPTH, Forest, leaf_sizes, refit, total
from orl_torch.models.observed.ridge import INTERCEPT, Regression, with_intercept
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.features.boosting import DAMPING, MIN_ROWS, RATE, boosted

STAGED = 4
"""Up to so many steps are taken for stages that each have their own law, whatever the tests say."""


class Span(NamedTuple):
    """`steps` that are fitted to the same `rows`, and give next values to the rows `before`."""

    steps: range
    rows: Tensor
    before: Tensor


def _spans(data: Steps, horizon: int, pooled: bool = False) -> Iterator[Span]:
    """Backward. Few steps each have their own rows; more are pooled, with the step as an input.

    Pooled spans start with 1, 2, 4, ... steps left, since values change ever more slowly. With
    `pooled`, few steps are pooled too.
    """
    staged = horizon <= STAGED and bool((data.step.bincount(None, horizon) > 0)[:horizon].all())
    staged &= not pooled
    starts = [horizon - left for left in range(1, horizon + 1) if staged or left.bit_count() == 1]
    usable = _usable(data)
    for start, stop in pairwise([*starts, -1]):
        rows = data.step == start if staged else torch.ones_like(usable)
        rows &= usable | (start == horizon - 1) | ~(rows & usable).any()
        before = data.moved & (data.step == start - 1 if staged else start > 0)
        yield Span(range(start, stop, -1), rows, before)


class Boosted:
    """Regressions on `data`: linear plus trees for what all actions share, then for each one's.

    What they share is often most of a value, and would hide their differences. The splits are
    grown for the first targets, and later ones only refill the leaves.

    Attributes:
        linear, values: of the last fit: [D + 1, A, P], and [T, 16, P] for each of the `forests`.
    """

    def __init__(self, data: Steps, actions: int) -> None:
        own = ((data.action == action).nonzero()[:, 0] for action in range(actions))
        self.data, self._parts = data, [torch.arange(data.rows), *own]
        self._regressions = [Regression(with_intercept(data.x[rows])) for rows in self._parts]
        self.forests, self._leaves = list[Forest](), list[tuple[Tensor, Tensor]]()

    def fit(self, y: Tensor) -> Tensor:
        """The residuals of the targets `y` [N, P]."""
        left, linear, self.values = y - y.mean(0), [], []
        for i, (rows, regression) in enumerate(zip(self._parts, self._regressions, strict=True)):
            coefficients, own = regression.fit(left[rows])
            if i == len(self.forests):
                x, checking = self.data.x[rows], self.data.checking[rows]
                self.forests.append(_grown(x, own[:, 0], checking, 30 if i else 20))
                leaves = self.forests[i].leaves(x)
                self._leaves.append((leaves, RATE / (leaf_sizes(leaves) + DAMPING)))
            values, left[rows] = refit(own, *self._leaves[i])
            linear.append(coefficients)
            self.values.append(values)
        linear[0][-1] += y.mean(0) / INTERCEPT
        self.linear = torch.stack(linear[1:], 1) + linear[0].unsqueeze(1)
        return left

    def leaves(self, x: Tensor) -> list[Tensor]:
        """What `q` needs of inputs that it will see again."""
        return [forest.leaves(x) for forest in self.forests]

    def q(self, x: Tensor, leaves: list[Tensor]) -> Tensor:
        """The last fit's values [N, A, P] at the inputs `x`."""
        shared, *own = map(total, leaves, self.values)
        linear = torch.einsum("nd,dap->nap", with_intercept(x), self.linear)
        return linear + shared.unsqueeze(1) + torch.stack(own, 1)


class RegressionBellman:
    """Backups by regression: Q_h is fitted to r + discount * V_(h+1)(x') on the rows of `data`.

    Call `backup` for each step, from the last to the first.

    Attributes:
        span, regression, residuals: those of the last backup.
    """

    def __init__(self, data: Steps, actions: int, task: Task, pooled: bool = False) -> None:
        self.data = data
        self.actions = actions
        self.discount = task.discount
        self._spans = {span.steps[0]: span for span in _spans(data, task.horizon, pooled)}

    def backup(self, step: int, later: Tensor) -> Tensor:
        """Q [n, A, P] at the next inputs of the span's rows `before`, from `later` [N, P]."""
        starts_span = step in self._spans
        if starts_span:
            self.span = self._spans[step]
            self.regression = Boosted(self.data.select(self.span.rows), self.actions)
            self._next_x = self.data.next_x[self.span.before]
        targets = self.data.reward.unsqueeze(-1) + self.discount * later
        self.residuals = self.regression.fit(targets[self.span.rows])
        if starts_span:
            self._leaves = self.regression.leaves(self._next_x)
        return self.regression.q(self._next_x, self._leaves)

    def by_row(self, values: Tensor) -> Tensor:
        """The `values` [n, P] of the span's rows `before` as [N, P], with zero at the others."""
        later = values.new_zeros(self.data.rows, values.shape[-1])
        later[self.span.before] = values
        return later


def _grown(x: Tensor, y: Tensor, checking: Tensor, leaf: int) -> Forest:
    """A few more trees than were best for part of the rows, since all will fill their leaves."""
    if min(checking.sum(), (~checking).sum()) < MIN_ROWS or not y.std() > 0:
        return Forest.empty()
    options = {"max_depth": DEPTH, "min_samples_leaf": leaf}
    trees, rounds = boosted("Regressor", x, y / y.std(), ~checking, checking, **options)
    return Forest.of(trees, int(1.2 * rounds) + 2)[0]


def _usable(data: Steps) -> Tensor:
    """The rows [N] that show their outcome. Endings are thinned as much as the others were cut."""
    going, shown = (data.step.bincount(x.double()) for x in (~data.ended, data.moved))
    kept = (shown / going).nan_to_num(1)[data.step]
    draws = torch.rand(data.rows, generator=torch.Generator().manual_seed(0))
    return data.moved | (data.ended & (draws < kept))
