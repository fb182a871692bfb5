"""Telling that a cut-off row's next state is really the next episode's first."""

import torch
from torch import Tensor

from orl_torch.data.log import Log
from orl_torch.data.relabelling import NO_STATE

MIN_ROWS, STANDARD_ERRORS, OTHER_ROWS = 10, 5.0, 2**20


def reset_rows(log: Log) -> Tensor:
    """The truncated rows [N], if their next states are drawn like starts and unlike their pairs'.

    A vector environment that resets itself stores them so. The log must be in order.
    """
    cut, none = log.truncated & (log.next_state != NO_STATE), torch.zeros_like(log.truncated)
    states, first = len(log.state_labels), log.episode != log.episode.roll(1)
    starts = log.state[first].bincount(minlength=states) / first.sum().clamp(min=1)
    if cut.sum() < MIN_ROWS or (starts[log.next_state[cut]] > 0).double().mean() < 0.9:
        return none
    moved = (~log.truncated & ~log.terminated).nonzero()[:OTHER_ROWS, 0]
    if len(moved) < MIN_ROWS:
        return none
    rows = torch.cat([moved, cut.nonzero()[:OTHER_ROWS, 0]])
    usual, following = (torch.arange(len(rows)) < len(moved)).double(), log.next_state[rows]
    pair = (log.state[rows] * len(log.action_labels) + log.action[rows]).unique(
        return_inverse=True
    )[1]
    move = (pair * states + following).unique(return_inverse=True)[1]
    # How much likelier each next state is as a start than by its pair's other rows, in nats.
    as_start = starts[following].double().clamp(min=0.5 / len(log))
    same, total = (x.bincount(usual)[x] - usual for x in (move, pair))
    lean = (as_start * (total + 1) / (same + as_start)).log()
    others, own = lean[: len(moved)], lean[len(moved) :]
    error = (own.var() / len(own) + others.var() / len(others)).sqrt()
    return (
        cut
        if own.mean() > max(0.0, float(others.mean() + STANDARD_ERRORS * error)) + 1e-9
        else none
    )
