"""The order of a log's rows, and which decision of its episode each row is."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

PUNCTUAL = 0.5
"""With a smaller share of episodes at its first step, a log's steps are taken for a calendar."""
LONGEST_GAP = 2**16


class Stages(NamedTuple):
    """Each row's `stage` [N], and how a new row's step would give it.

    Attributes:
        first_step: the step of stage 0; None if a step does not say which stage it is.
        step_values: the step of each stage, if they do not count in ones.
    """

    stage: Tensor
    first_step: int | None
    step_values: tuple[int, ...] | None = None


def number_stages(episode: Tensor, step: Tensor, state: Tensor, next_state: Tensor) -> Stages:
    """Number the decisions from 0, once for learning, for every model and for new rows.

    Steps that count in ones keep their gaps. Others, such as months 0, 2 and 4, give the order.
    Where most episodes start late, each counts from its own first row.
    """
    order = episode_order(episode, step)
    ordered = step[order]
    goes_on = episode[order].diff() == 0
    strides = ordered.diff()[goes_on]
    if not len(strides):  # single transitions keep their steps, but a lone decision is a first
        return Stages(step, 0) if (next_state >= 0).any() else Stages(torch.zeros_like(step), None)
    first = pad(~goes_on, (1, 0), value=True)
    own_episode = first.cumsum(0) - 1
    lowest = int(step.min())
    if not (strides == 1).all():
        rows = torch.empty_like(step).scatter_(0, order, row_numbers(own_episode))
        schedule = step.new_zeros(int(rows.max()) + 1).scatter_(0, rows, step)
        shared = schedule[rows].equal(step) and bool((schedule.diff() > 0).all())
        unbroken = bool((next_state[order[:-1]] == state[order[1:]])[goes_on].all())
        in_ones = strides.median() == 1 and 1 <= strides.min() <= strides.max() <= LONGEST_GAP
        if shared and (unbroken or not in_ones):
            return Stages(rows, lowest, tuple(schedule.tolist()))
        if not in_ones:
            return Stages(rows, None)
    entries = ordered[first]
    if (entries == lowest).double().mean() >= PUNCTUAL:
        return Stages(step - lowest if lowest else step, lowest)
    return Stages(torch.empty_like(step).scatter_(0, order, ordered - entries[own_episode]), None)


def episode_order(episode: Tensor, step: Tensor) -> Tensor:
    """The rows [N] sorted by episode, then by step."""
    same = episode[1:] == episode[:-1]
    if torch.where(same, step[1:] >= step[:-1], episode[1:] > episode[:-1]).all():
        return torch.arange(len(episode), device=episode.device)
    by_step = step.argsort(stable=True)
    return by_step[episode[by_step].argsort(stable=True)]


def changes_within(episode: Tensor, column: Tensor) -> Tensor:
    """The rows [N] whose value in `column` is not that of their episode's row before."""
    order = episode.argsort(stable=True)
    changed = torch.zeros_like(episode, dtype=torch.bool)
    changed[order[1:]] = (episode[order].diff() == 0) & (column[order].diff() != 0)
    return changed


def row_numbers(episode: Tensor) -> Tensor:
    """Each row's position [N] among the rows of its episode."""
    ids, order = episode.sort(stable=True)
    position = torch.arange(len(ids), device=ids.device) - torch.searchsorted(ids, ids)
    return torch.empty_like(position).scatter_(0, order, position)
