"""Guards against logs that depend on the time, which a model pooled over steps would misread."""

import copy

import torch

from orl_torch.data import NO_STATE, Log
from orl_torch.offline.estimators.pooled import Prefix
from orl_torch.offline.shrinkage import ShrunkModel
from orl_torch.planning import evaluate

MIN_AT_LIMIT, SIGNIFICANCE = 5, 1e-3
MISFIT_ERRORS = 4.0


def without_time_limit(log: Log) -> tuple[Log, int | None]:
    """The log without the endings that only a time limit explains, and that limit.

    Many logs flag an episode's last allowed step as terminated. Pooled, that would read as a chance
    of ending at every step. Such rows are left to say nothing about what follows their pairs.
    """
    episode = log.episode_index
    lengths = episode.bincount()
    at_limit = log.terminated & (lengths == lengths.max())[episode]
    if at_limit.sum() < max(MIN_AT_LIMIT, int((lengths == lengths.max()).sum())):
        return log, None
    pair = (log.state * len(log.action_labels) + log.action).unique(return_inverse=True)[1]
    hazard = pair.bincount(log.terminated.double()) / pair.bincount()
    if hazard[pair[at_limit]].prod() > SIGNIFICANCE:  # the pairs themselves explain these endings
        return log, None
    limited = copy.copy(log)
    limited.terminated, limited.truncated = log.terminated & ~at_limit, log.truncated & ~at_limit
    limited.next_state = log.next_state.masked_fill(at_limit, NO_STATE)
    return limited, int(lengths.max())


def misfit(model: ShrunkModel) -> float:
    """By how much the counts miss the log's own mean return, if by more than luck; else zero.

    If the state is Markov, taking each step's logged shares of actions earns what the log did.
    """
    sample, task, mdp = model.sample, model.task, model.plain
    log, logged = sample.log, Prefix.at_cut(sample.log, task)
    early = log.step < task.horizon
    taken = sample.visits.new_zeros(task.horizon, *sample.visits.shape)
    taken.index_put_(
        (log.step[early], log.state[early], log.action[early]), taken.new_ones(()), True
    )
    rows = taken.sum(-1, keepdim=True)
    replay = evaluate(mdp, torch.where(rows > 0, taken / rows, sample.behavior))
    rest = task.discount ** logged.step.double() * replay.v[logged.step, logged.state]
    returns = logged.earned + rest
    missed = abs(float(replay.value - returns.mean()))
    luck = (
        MISFIT_ERRORS * returns.std(correction=0) / len(returns) ** 0.5 + 1e-9 * returns.abs().max()
    )
    return missed if missed > luck else 0.0
