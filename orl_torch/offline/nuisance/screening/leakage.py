"""Telling columns that were filled in after the decision. A policy cannot see them when it acts."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.data import Log, Observations
from orl_torch.data.ordering import episode_order
from orl_torch.offline.core.diagnosis import Question
from orl_torch.offline.core.probabilities import crossed
from orl_torch.offline.nuisance.screening.states import States

GIVEN_AWAY, NEARLY_EQUAL = 0.1, 0.15
"""Between rows that are neighbours in the column, the most that actions or rewards may still
differ, as a share of how they differ between any rows."""
EQUAL, BALANCE_LEVEL = 0.02, 0.01
"""The same for a reward that is a copy; and the level at which a column differs between actions."""
MIN_DIFFERENCES = 20
LEVEL, ROUNDING = 1e-4, 0.1
"""The chance of a false alarm about propensities, and the share by which they may be off anyway."""
SAMPLED, STAGES, ACTIONS_TESTED = 2**14, 16, 100

_SETTLE = "Leave out what was filled in after the decision, and name the rest in pretreatment."


class Leaks(NamedTuple):
    """`questions` about columns, and whether one that is confirmed contradicts the propensities."""

    questions: tuple[Question, ...]
    wrong_propensities: bool


class _Column(NamedTuple):
    name: str
    values: Tensor
    is_numeric: bool


def leaks(log: Log, states: States, use_propensities: bool) -> Leaks:
    """Test each column of the observations or the state against the actions and the rewards."""
    order = episode_order(log.episode, log.step)
    drawn = torch.randperm(len(log), generator=torch.Generator().manual_seed(0))[:SAMPLED]
    rows, before = order[drawn], order[drawn - 1]
    action, group = log.action[rows], None if log.group is None else log.group_index[rows]
    previous = (log.action[before] + 1) * (log.episode[before] == log.episode[rows]) * (drawn > 0)
    context = previous * STAGES + log.stage[rows].clamp(max=STAGES - 1)
    chance = log.propensity[rows] if use_propensities and log.propensity is not None else None
    several = states.has_several_columns
    one_step = several and log.horizon == 1 and len(log.action_labels) <= ACTIONS_TESTED
    reward = log.reward[rows].double() if one_step and log.reward is not None else None

    columns = list(_tested_columns(states.columns(rows)))
    questions, wrong_propensities = [], False
    for column in columns:
        name = column.name
        contradicts = chance is not None and _contradicts(
            column, action, chance.double(), group, LEVEL / len(columns)
        )
        if name in log.pretreatment:
            wrong_propensities |= contradicts
        elif contradicts:
            text = f"The column {name} foretells the actions more than the propensities allow."
            questions.append(Question(f"{text} {_SETTLE}"))
        elif reward is not None and _nearly_equals(column, action, reward):
            questions.append(Question(f"The column {name} all but equals the reward. {_SETTLE}"))
        elif several and chance is None and _gives_away(column, action, context):
            text = f"The column {name} gives the action away."
            questions.append(Question(f"{text} {_SETTLE}", bias_values=False))
    if reward is not None and not questions:
        names = _terms_of_reward(columns, action, reward)
        if set(names) - log.pretreatment:
            questions.append(
                Question(f"The columns {', '.join(names)} add up to the reward. {_SETTLE}")
            )
    return Leaks(tuple(questions), wrong_propensities)


def _tested_columns(cells: Observations) -> Iterator[_Column]:
    """With infinity for a missing cell."""
    values = cells.values.nan_to_num(torch.inf).T.contiguous()
    for column, own in zip(cells.columns, values, strict=True):
        yield _Column(column.name, own, column.categories is None)


def _ranges(column: _Column) -> Tensor:
    """A number from 0 [n] for each cell's quartile or category. An empty cell has its own."""
    cell = column.values
    if column.is_numeric and (present := cell[cell.isfinite()]).numel():
        edges = present.quantile(present.new_tensor([0.25, 0.5, 0.75]), interpolation="nearest")
        sides = torch.bucketize(cell, edges) + torch.bucketize(cell, edges, right=True)
        cell = sides.masked_fill(cell.isinf(), -1)
    index: Tensor = cell.unique(return_inverse=True)[1]
    return index


def _contradicts(
    column: _Column, action: Tensor, chance: Tensor, group: Tensor | None, level: float
) -> bool:
    """Whether, in some range of the column, an action's rows weighted by 1 / p outnumber all rows.

    For anything known before the decision, E[1{A = a} / p | x] is at most one.
    """
    cell = _ranges(column)
    pair = crossed(cell, action)
    rows = cell.bincount().double()[cell]
    excess = pair.bincount(1 / chance)[pair] - rows
    variance = pair.bincount((1 - chance) / chance.square())[pair]
    if group is not None:  # a whole group may have been given one action
        in_group = crossed(cell, group)
        own_rows = in_group.bincount().double()[in_group]
        own_pair = crossed(pair, group)
        squares = (own_pair.bincount(1 / chance)[own_pair] - 2 * own_rows) / chance
        variance = variance.maximum(pair.bincount(squares)[pair] + cell.bincount(own_rows)[cell])
    errors = -torch.special.ndtri(torch.tensor(level / len(pair.unique())).double())
    return bool(((excess > errors * (variance + 1).sqrt()) & (excess > ROUNDING * rows)).any())


def _gives_away(column: _Column, action: Tensor, context: Tensor) -> bool:
    """Whether the column tells the rows of an action from all others, and `context` does not."""

    def differences(order: Tensor) -> Tensor:
        own = action[order]
        differ = (own.diff() != 0) & (context[order].diff() == 0)
        return torch.cat([own[1:][differ], own[:-1][differ]]).bincount(None, int(action.max()) + 1)

    usual = differences(context.argsort(stable=True))
    left = differences(episode_order(context, column.values))
    common = usual >= MIN_DIFFERENCES
    told = common & (left <= GIVEN_AWAY * usual)
    if told.equal(common):
        return bool(told.any())
    # A rule may fix one action beyond a threshold. A dose is zero or empty on one side instead.
    sides = (action == own for own in told.nonzero()[:, 0])
    return any(_is_constant(column.values[rows]) for side in sides for rows in (side, ~side))


def _is_constant(values: Tensor) -> bool:
    return bool((values != values.mode().values).double().mean() <= GIVEN_AWAY)


def _nearly_equals(column: _Column, action: Tensor, reward: Tensor) -> bool:
    """Whether the reward is all but a function of the column, plus a number for each action.

    Differences between rows that are neighbours in the column remove any such function. A measure
    from before the decision, such as a first weight, may do as well, but no action changes it.
    """
    taken = one_hot(action).double()
    usual = _misfit(taken.diff(dim=0), reward.diff())
    if (usual > 1e-6 * reward.abs().max()).sum() < MIN_DIFFERENCES:
        return False
    order = column.values.argsort(stable=True)
    numbers = column.values if column.is_numeric else torch.zeros_like(reward)
    inputs = torch.cat([numbers.unsqueeze(-1), taken], 1)[order].diff(dim=0).nan_to_num(0, 0, 0)
    changes = reward[order].diff()
    if _misfit(inputs, changes).sum() > NEARLY_EQUAL * usual.sum():
        return False
    is_copy = _misfit(inputs[:, :1], changes).sum() <= EQUAL * usual.sum()
    return bool(is_copy) or _differs_by_action(column, action)


def _terms_of_reward(columns: list[_Column], action: Tensor, reward: Tensor) -> list[str]:
    """The columns of which the reward is a weighted sum, if it is one that the action changes."""
    numeric = [column for column in columns if column.is_numeric]
    taken = one_hot(action).double()
    if len(numeric) < 2 or len(reward) < 2 * (len(numeric) + MIN_DIFFERENCES):
        return []
    x = torch.stack([column.values.nan_to_num(0, 0, 0) for column in numeric], 1)
    inputs, usual = torch.cat([x - x.mean(0), taken], 1), _misfit(taken, reward)
    if (
        usual.max() <= 1e-6 * reward.abs().max()
        or _misfit(inputs, reward).sum() > EQUAL * usual.sum()
    ):
        return []
    terms = (inputs * _coefficients(inputs, reward))[:, : len(numeric)]
    if not _differs_by_action(_Column("", terms.sum(1), True), action):
        return []
    large = (terms.abs().sum(0) > EQUAL * usual.sum()).tolist()
    return [column.name for column, counts in zip(numeric, large, strict=True) if counts]


def _differs_by_action(column: _Column, action: Tensor) -> bool:
    """By Pearson's test of independence."""
    from scipy.stats import chi2_contingency  # planning alone should not wait for SciPy

    cell, own = _ranges(column), action.unique(return_inverse=True)[1]
    table = torch.zeros(int(cell.max()) + 1, int(own.max()) + 1)
    table.index_put_((cell, own), torch.tensor(1.0), accumulate=True)
    return bool(chi2_contingency(table.numpy()).pvalue < BALANCE_LEVEL)


def _misfit(x: Tensor, y: Tensor) -> Tensor:
    """The sizes [n] of the residuals of least squares."""
    return (y - x @ _coefficients(x, y)).abs()


def _coefficients(x: Tensor, y: Tensor) -> Tensor:
    scale = x.square().sum(0).sqrt().clamp(min=1e-300)
    x = x / scale
    scaled: Tensor = torch.linalg.pinv(x.T @ x, 1e-12, hermitian=True) @ (x.T @ y)
    return scaled / scale
