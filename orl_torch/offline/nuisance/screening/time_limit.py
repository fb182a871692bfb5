"""Telling episodes that a time limit ended from those that ended by themselves."""

import copy

from torch import Tensor

from orl_torch.data import NO_STATE, Log

MIN_AT_LIMIT, LIMIT_LEVEL = 5, 1e-3


def without_time_limit(log: Log, cell: Tensor) -> tuple[Log, int | None]:
    """The log without the endings that only a time limit explains, and that limit.

    Many logs flag an episode's last allowed step as terminated. Pooled, that would read as a chance
    of ending at every step. Such rows are left to say nothing about what follows their pairs.
    Rows of one `cell` [N] and action share their probability of ending.
    """
    episode = log.episode_index
    lengths = episode.bincount()
    at_limit = log.terminated & (lengths == lengths.max())[episode]
    if at_limit.sum() < max(MIN_AT_LIMIT, int((lengths == lengths.max()).sum())):
        return log, None
    pair = (cell * len(log.action_labels) + log.action).unique(return_inverse=True)[1]
    hazard = pair.bincount(log.terminated.double()) / pair.bincount()
    if hazard[pair[at_limit]].prod() > LIMIT_LEVEL:  # the pairs themselves explain these endings
        return log, None
    limited = copy.copy(log)
    limited.terminated, limited.truncated = log.terminated & ~at_limit, log.truncated & ~at_limit
    limited.next_state = log.next_state.masked_fill(at_limit, NO_STATE)
    return limited, int(lengths.max())
