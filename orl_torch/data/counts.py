"""What a log says about the dynamics, in memory that follows the distinct transitions seen."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data.log import Log
from orl_torch.data.relabelling import NO_STATE
from orl_torch.kernels.axes import ravel


class Transitions(NamedTuple):
    """Distinct transitions [N], in sorted order, and their summed `outcome_weights`.

    `outcome` is the next state, or S where the episode ended outside any terminal state.
    `step` is 0 throughout when steps are pooled.
    """

    step: Tensor
    state: Tensor
    action: Tensor
    outcome: Tensor
    times: Tensor

    def select(self, rows: Tensor | slice) -> "Transitions":
        return Transitions(*(column[rows] for column in self))

    def to(self, device: torch.device) -> "Transitions":
        return Transitions(*(column.to(device) for column in self))

    def split(self, size: int) -> list["Transitions"]:
        return [self.select(slice(i, i + size)) for i in range(0, max(1, len(self.times)), size)]


class Counts(NamedTuple):
    """A log's sufficient statistics.

    Attributes:
        transitions: [4, N], the index columns of `Transitions`.
        times: [N], its last column.
        pairs: [3, M], the step, state and action of each pair that was taken.
        visits: [M], the rows of each pair, whether or not they show an outcome.
        reward_sums: [M], or empty for a reward-free log.
        starts: [S], the episodes that began in each state.
        terminal: [S], the states that only terminating rows enter and no row leaves.
    """

    transitions: Tensor
    times: Tensor
    pairs: Tensor
    visits: Tensor
    reward_sums: Tensor
    starts: Tensor
    terminal: Tensor


def count(log: Log, per_step: bool = False) -> Counts:
    """Count `log`, over all steps together or for each step."""
    terminal = terminal_states(log)
    *index, times = tally(log, terminal, per_step)
    shape, keys = _pair_keys(log, per_step)
    keys, slot, visits = keys.unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(0, dtype=torch.float64, device=keys.device)
    if log.reward is not None:
        sums = sums.new_zeros(len(keys)).scatter_add_(0, slot, log.reward.double())
    pairs = torch.stack(torch.unravel_index(keys, shape))
    starts = log.state[log.is_first].bincount(minlength=len(terminal))
    return Counts(torch.stack(index), times, pairs, visits, sums, starts, terminal)


def tally(log: Log, terminal: Tensor, per_step: bool = False) -> Transitions:
    """The distinct transitions of the rows that show an outcome, given `terminal` states [S]."""
    states, (shape, keys) = len(terminal), _pair_keys(log, per_step)
    outcome, weights = row_outcomes(log, terminal, keys)
    shown = outcome != NO_STATE
    keys, slot = (keys * (states + 1) + outcome)[shown].unique(return_inverse=True)
    times = weights.new_zeros(len(keys)).scatter_add_(0, slot, weights[shown])
    return Transitions._make((*torch.unravel_index(keys, (*shape, states + 1)), times))


def row_outcomes(log: Log, terminal: Tensor, pair: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's outcome [N], as in `Transitions` or else -1, and its `outcome_weights`."""
    unseen = log.next_state == NO_STATE
    ended = log.terminated & (unseen | ~terminal.to(unseen.device)[log.next_state])
    return torch.where(ended, len(terminal), log.next_state), outcome_weights(log, pair)


def outcome_weights(log: Log, pair: Tensor) -> Tensor:
    """How much each row [N] says about what follows its `pair`: one, or zero if it shows nothing.

    A truncated row without a next state still shows that the episode went on. Leaving it out
    would make ending look likelier than it is, so the pair's other rows make up for it.
    """
    hidden = (log.next_state == NO_STATE) & ~log.terminated
    if not (hidden.any() and log.terminated.any()):
        return (~hidden).double()
    slot = pair.unique(return_inverse=True)[1]
    went_on = ~log.terminated & ~hidden
    ends, moves, unknown = (
        slot.bincount(x.double())[slot] for x in (log.terminated, went_on, hidden & log.truncated)
    )
    shown, rows = ends + moves, ends + moves + unknown
    moved = (moves + unknown) * shown / (moves * rows)
    return torch.where(went_on, moved, log.terminated * shown / rows)


def _pair_keys(log: Log, per_step: bool) -> tuple[tuple[int, ...], Tensor]:
    step = log.stage if per_step else log.step.new_zeros(())
    shape = (int(step.max()) + 1, len(log.state_labels), len(log.action_labels))
    if math.prod(shape) * (shape[1] + 1) >= 2**63:
        raise InputError(f"steps, states and actions {list(shape)} are too many to count")
    return shape, ravel((step, log.state, log.action), shape)


def terminal_states(log: Log) -> Tensor:
    """The states [S] that only terminating rows enter and no row leaves."""
    shown = log.next_state != NO_STATE
    terminal = log.terminated.new_zeros(len(log.state_labels))
    terminal[log.next_state[shown & log.terminated]] = True
    terminal[log.next_state[shown & ~log.terminated]] = False
    terminal[log.state] = False
    return terminal
