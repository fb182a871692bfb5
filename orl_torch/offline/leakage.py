"""Telling columns that were filled in after the decision. A policy cannot see them when it acts."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from orl_torch.data import Log
from orl_torch.data.ordering import episode_order
from orl_torch.offline.questions import Question
from orl_torch.policies.table import state_cells

GIVEN_AWAY, NEARLY_EQUAL = 0.1, 0.15
"""Between rows that are neighbours in the column, the most that actions or rewards may still
differ, as a share of how they differ between any rows."""
MIN_DIFFERENCES = 20
LEVEL, ROUNDING = 1e-4, 0.1
"""The chance of a false alarm about propensities, and the share by which they may be off anyway."""
SAMPLED, STAGES, MAX_ACTIONS = 2**14, 16, 100

_SETTLE = "Leave it out if it was filled in after the decision; if before, name it in pretreatment."


class Leaks(NamedTuple):
    """`questions` about columns, and whether one that is confirmed contradicts the propensities."""

    questions: tuple[Question, ...]
    wrong_propensities: bool


class _Column(NamedTuple):
    name: str
    values: Tensor
    is_numeric: bool


def leaks(log: Log, use_propensities: bool) -> Leaks:
    """Test each column of the observations or the state against the actions and the rewards."""
    log = log.to("cpu")
    order = episode_order(log.episode, log.step)
    drawn = torch.randperm(len(log), generator=torch.Generator().manual_seed(0))[:SAMPLED]
    rows, before = order[drawn], order[drawn - 1]
    action, group = log.action[rows], None if log.group is None else log.group[rows]
    previous = (log.action[before] + 1) * (log.episode[before] == log.episode[rows]) * (drawn > 0)
    context = previous * STAGES + log.stage[rows].clamp(max=STAGES - 1)
    chance = log.propensity[rows] if use_propensities and log.propensity is not None else None
    # A table's one label is all that a logger or a reward can go by.
    several = log.observations is not None or len(log.headers.state) > 1
    one_step = several and log.horizon == 1 and len(log.action_labels) <= MAX_ACTIONS
    reward = log.reward[rows].double() if one_step and log.reward is not None else None

    columns = list(_columns(log, rows))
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
    return Leaks(tuple(questions), wrong_propensities)


def _columns(log: Log, rows: Tensor) -> Iterator[_Column]:
    """At these `rows`, with infinity for a missing cell."""
    state = log.state[rows]
    if log.observations is not None:
        values = log.observations.values[state].nan_to_num(torch.inf).T.contiguous()
        for column, own in zip(log.observations.columns, values, strict=True):
            yield _Column(column.name, own, column.categories is None)
        return
    shown, index = state.unique(return_inverse=True)
    labels = tuple(str(log.state_labels[i]) for i in shown.tolist())
    for name, cells in state_cells(labels, log.headers.state).items():
        codes = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
        yield _Column(name, torch.tensor([codes[cell] for cell in cells]).double()[index], False)


def _contradicts(
    column: _Column, action: Tensor, chance: Tensor, group: Tensor | None, level: float
) -> bool:
    """Whether, in some range of the column, an action's rows weighted by 1 / p outnumber all rows.

    For anything known before the decision, E[1{A = a} / p | x] is at most one.
    """
    cell = column.values
    if column.is_numeric and (present := cell[cell.isfinite()]).numel():
        edges = present.quantile(present.new_tensor([0.25, 0.5, 0.75]), interpolation="nearest")
        sides = torch.bucketize(cell, edges) + torch.bucketize(cell, edges, right=True)
        cell = sides.masked_fill(cell.isinf(), -1)
    cell = cell.unique(return_inverse=True)[1]
    pair = _crossed(cell, action)
    rows = cell.bincount().double()[cell]
    excess = pair.bincount(1 / chance)[pair] - rows
    variance = pair.bincount((1 - chance) / chance.square())[pair]
    if group is not None:  # a whole group may have been given one action
        in_group = _crossed(cell, group)
        own_rows = in_group.bincount().double()[in_group]
        own_pair = _crossed(pair, group)
        squares = (own_pair.bincount(1 / chance)[own_pair] - 2 * own_rows) / chance
        variance = variance.maximum(pair.bincount(squares)[pair] + cell.bincount(own_rows)[cell])
    errors = -torch.special.ndtri(torch.tensor(level / (int(pair.max()) + 1)).double())
    return bool(((excess > errors * (variance + 1).sqrt()) & (excess > ROUNDING * rows)).any())


def _gives_away(column: _Column, action: Tensor, context: Tensor) -> bool:
    """Whether the column tells the rows of an action from all others, and `context` does not."""

    def differences(order: Tensor) -> Tensor:
        own = action[order]
        differ = (own.diff() != 0) & (context[order].diff() == 0)
        return torch.cat([own[1:][differ], own[:-1][differ]]).bincount(None, int(action.max()) + 1)

    usual = differences(context.argsort(stable=True))
    left = differences(episode_order(context, column.values))
    return bool(((usual >= MIN_DIFFERENCES) & (left <= GIVEN_AWAY * usual)).any())


def _nearly_equals(column: _Column, action: Tensor, reward: Tensor) -> bool:
    """Whether the reward is all but a function of the column, plus a number for each action.

    Differences between rows that are neighbours in the column remove any such function.
    """
    taken = one_hot(action).double()

    def misfit(order: Tensor, inputs: Tensor) -> Tensor:
        x, y = inputs[order].diff(dim=0).nan_to_num(0, 0, 0), reward[order].diff()
        scale = x.square().sum(0).sqrt().clamp(min=1e-300)
        x = x / scale
        coefficients: Tensor = torch.linalg.pinv(x.T @ x, 1e-12, hermitian=True) @ (x.T @ y)
        return (y - x @ coefficients).abs()

    usual = misfit(torch.arange(len(reward)), taken)
    if (usual > 1e-6 * reward.abs().max()).sum() < MIN_DIFFERENCES:
        return False
    inputs = pad(taken, (0, 1))
    inputs[:, -1] = column.values if column.is_numeric else 0
    return bool(
        misfit(column.values.argsort(stable=True), inputs).sum() <= NEARLY_EQUAL * usual.sum()
    )


def _crossed(first: Tensor, second: Tensor) -> Tensor:
    """A number from 0 for each combination [n]."""
    second = second.unique(return_inverse=True)[1]
    index: Tensor = (first * len(second) + second).unique(return_inverse=True)[1]
    return index
