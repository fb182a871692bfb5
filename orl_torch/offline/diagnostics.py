"""Tests of the pooled Markov table: does the step, or the past, add to the state and action?"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.data import NO_STATE, Log
from orl_torch.data.ordering import PUNCTUAL
from orl_torch.offline.behavior import crossed
from orl_torch.offline.episodes import MIN_EPISODES, Episodes
from orl_torch.offline.questions import Question
from orl_torch.offline.significance import p_value
from orl_torch.offline.table import Table

STEP_LEVEL, HISTORY_LEVEL = 0.005, 0.001
"""The chances of a false alarm. One about history can make an interval twenty times as wide."""
CHEAP_STEP_LEVEL = 0.03
"""In a log with as many episodes as pairs times steps, a false alarm about steps costs little."""
MIN_AT_LIMIT, LIMIT_LEVEL = 5, 1e-3
PROPENSITY_ERRORS, PROPENSITY_ROUNDING = 6.0, 1.1


class Diagnosis(NamedTuple):
    """What a log showed to be wrong with one table for all steps.

    Attributes:
        steps_differ: outcomes, or the actions on offer, depend on the step.
        history_matters: outcomes depend on the episode's past.
        time_limit: the number of steps after which every episode was ended.
        wrong_propensities: the logged ones cannot be the chances of the actions taken.
        late: how many episodes start after the log's first step.
        left_out: those are left out, as the logged step matters and not the time since entry.
        questions: what the user must settle before any gain is claimed.
        unused: columns of text that no policy can go by.
    """

    steps_differ: bool = False
    history_matters: bool = False
    time_limit: int | None = None
    wrong_propensities: bool = False
    late: int = 0
    left_out: bool = False
    questions: tuple[Question, ...] = ()
    unused: tuple[str, ...] = ()

    @property
    def per_step(self) -> bool:
        return self.steps_differ or self.history_matters


class Outcome(NamedTuple):
    """`values` [N] of the rows that count, which have a `used` [N] of one."""

    values: Tensor
    used: Tensor

    def residuals(self, cell: Tensor) -> Tensor:
        means = cell.bincount(self.values * self.used) / cell.bincount(self.used).clamp(min=1)
        residuals = (self.values - means[cell]) * self.used
        return residuals * (residuals.abs() > 1e-9 * self.values.abs().max())  # not rounding


def diagnose(pooled: Table, known: Diagnosis) -> Diagnosis:
    """Test whether the step adds to the pair, and then whether the past adds to both."""
    episodes, outcomes = pooled.episodes, _outcomes(pooled)
    cheap = episodes.count >= int((episodes.visits > 0).sum()) * pooled.task.horizon
    steps_differ = pooled.offers.staged or _rejects(
        outcomes, episodes.pair, list(_times(episodes)), CHEAP_STEP_LEVEL if cheap else STEP_LEVEL
    )
    cell = crossed(episodes.pair, episodes.step) if steps_differ else episodes.pair
    history = _history_matters(episodes, outcomes, cell)
    return known._replace(steps_differ=steps_differ, history_matters=history)


def table_fault(pooled: Table, known: Diagnosis, per_step: bool) -> str | None:
    """Why the plain counts, pooled or `per_step`, are no model of the log; None if they may be."""
    episodes, outcomes = pooled.episodes, _outcomes(pooled)
    cell = crossed(episodes.pair, episodes.step) if per_step else episodes.pair
    if episodes.log.group is not None and episodes.too_few:
        return f"the log has fewer than {MIN_EPISODES} groups"
    for question in (x for x in known.questions if x.bias_values):
        return f"the log leaves a question open. {question.text.removesuffix('.')}"
    if not per_step and known.time_limit:
        return "a time limit ends the episodes, which pooled steps mistake: try per-step counts"
    if not per_step and (
        _rejects(outcomes, cell, list(_times(episodes)), STEP_LEVEL) or follows_logged_steps(pooled)
    ):
        return "the steps differ: try per-step counts"
    if _history_matters(episodes, outcomes, cell):
        return "history matters beyond the state"
    if (chance := episodes.log.propensity) is not None:
        above = Outcome(chance.double(), torch.ones_like(chance).double()).residuals(cell) > 0
        if _rejects(outcomes, cell, [above.long()], HISTORY_LEVEL):
            return "the propensities foretell outcomes: the logger knew more than the state"
    return None


def follows_logged_steps(pooled: Table) -> bool:
    """Whether, among episodes that enter late, the logged step adds to the time since entry."""
    episodes = pooled.episodes
    punctual = int((episodes.first & ~episodes.late).sum())
    if not max(MIN_EPISODES, PUNCTUAL * episodes.count) <= punctual < episodes.count:
        return False
    cell, entry = crossed(episodes.pair, episodes.step), episodes.log.step[episodes.first]
    features = [episodes.late.long(), entry.unique(return_inverse=True)[1][episodes.episode]]
    return _rejects(_outcomes(pooled), cell, features, STEP_LEVEL)


def has_wrong_propensities(log: Log) -> bool:
    """Whether the actions' frequencies belie them, as with a score for one fixed action.

    Weighted by 1 / p, no action can stand for more than all the rows. And each row with p above a
    half leaves (1 - p) / p rows to be expected with p below it.
    """
    if (chance := log.propensity) is None:
        return False

    def exceeds(terms: Tensor, cell: Tensor, most: float) -> bool:
        luck = PROPENSITY_ERRORS * cell.bincount(terms.square().maximum(terms)).sqrt()
        return bool((cell.bincount(terms) - luck > PROPENSITY_ROUNDING * most).any())

    others = (1 / chance - 1) * (chance > 0.5)
    rare = float((chance <= 0.5).sum())
    return exceeds(1 / chance, log.action, len(log)) or exceeds(others, 0 * log.action, rare + 1)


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
    state = log.state * (log.observations is None)  # no two observations need be alike
    pair = (state * len(log.action_labels) + log.action).unique(return_inverse=True)[1]
    hazard = pair.bincount(log.terminated.double()) / pair.bincount()
    if hazard[pair[at_limit]].prod() > LIMIT_LEVEL:  # the pairs themselves explain these endings
        return log, None
    limited = copy.copy(log)
    limited.terminated, limited.truncated = log.terminated & ~at_limit, log.truncated & ~at_limit
    limited.next_state = log.next_state.masked_fill(at_limit, NO_STATE)
    return limited, int(lengths.max())


def _history_matters(episodes: Episodes, outcomes: Sequence[Outcome], cell: Tensor) -> bool:
    later = [Outcome(values, used * ~episodes.first) for values, used in outcomes]
    return bool(episodes.follows.any()) and _rejects(
        later, cell, _past(episodes, outcomes, cell), HISTORY_LEVEL
    )


def _rejects(
    outcomes: Sequence[Outcome], cell: Tensor, features: Sequence[Tensor], level: float
) -> bool:
    """Whether a feature moves an outcome within cells: alike in all of them, or each in its way."""
    centred = [(x.residuals(cell), x.used, cell.bincount(x.used)[cell]) for x in outcomes]
    centred = [one for one in centred if one[0].any()]
    for feature in features:
        within = crossed(cell, feature)
        for residuals, used, rows in centred:
            free = used * (rows - within.bincount(used)[within]) / (rows - 1).clamp(min=1)
            least = min(p_value(residuals, group, free) for group in (feature, within))
            if least < level / (2 * len(features) * len(centred)):
                return True
    return False


def _outcomes(pooled: Table) -> list[Outcome]:
    """The whole target first, then its parts: the next state's value, ending and the reward."""
    episodes, log = pooled.episodes, pooled.episodes.log
    used = _independent(episodes).double()
    onward = _typical_values(pooled)[log.next_state]
    parts = [
        Outcome(onward, used * episodes.moved),
        Outcome(log.terminated.double(), used * (episodes.moved | log.terminated | log.truncated)),
    ]
    if pooled.task.rewards is not None:
        return parts
    whole = Outcome(pooled.paid + pooled.task.discount * onward, parts[0].used)
    return [whole, *parts, Outcome(pooled.paid, used)]


def _typical_values(pooled: Table) -> Tensor:
    """One value [S] for all steps, halfway between the behavior policy's and the greedy one's."""
    episodes, later = pooled.episodes, torch.zeros_like(pooled.starts)
    total = torch.zeros_like(later)
    for step in reversed(range(pooled.task.horizon)):
        q = pooled.backup(step, later)[0]
        greedy = q.masked_fill(episodes.behavior == 0, -math.inf).amax(-1)
        later = (greedy + (episodes.behavior * q).sum(-1)) / 2
        total += later
    return total / pooled.task.horizon


def _independent(episodes: Episodes) -> Tensor:
    """The rows [N] to test. That a thin pair recurs in an episode already tells its outcome."""
    visit = crossed(episodes.episode, episodes.pair)
    row = torch.arange(len(visit))
    earliest = row.new_zeros(int(visit.max()) + 1)
    earliest.scatter_reduce_(0, visit, row, "amin", include_self=False)
    return (row == earliest[visit]) | (episodes.visits.flatten()[episodes.pair] ** 2 >= len(row))


def _times(episodes: Episodes) -> Iterator[Tensor]:
    """The step, and for a slow drift, whether it is early or late."""
    yield episodes.step
    if episodes.step.max() > 2:
        yield (episodes.step > episodes.step.median()).long()


def _past(episodes: Episodes, outcomes: Sequence[Outcome], cell: Tensor) -> list[Tensor]:
    """The last row, the first row, and the luck and the actions of all the rows so far."""
    log, common = episodes.log, episodes.visits.sum(0).argmax()
    luck = outcomes[0].residuals(cell)
    excess = (log.action == common).double() - episodes.behavior[log.state, common]
    return [
        *(episodes.previous(x) for x in (log.action, log.state, (luck > 0).long())),
        *(x[episodes.first][episodes.episode] for x in (log.action, log.state)),
        *((episodes.running(x) > 1e-9 * x.abs().max()).long() for x in (luck, excess)),
    ]
