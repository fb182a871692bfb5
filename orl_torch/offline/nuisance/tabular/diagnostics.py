"""Tests of the pooled Markov table: does the step, or the past, add to the state and action?"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.data.ordering import PUNCTUAL
from orl_torch.offline.core.backward import backward
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.episodes import MIN_EPISODES, Episodes
from orl_torch.offline.core.probabilities import crossed
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.nuisance.controls.adjustment import adjusted
from orl_torch.offline.nuisance.tabular.conditional import CellMeans
from orl_torch.offline.nuisance.tabular.table import Table

STEP_LEVEL, HISTORY_LEVEL = 0.005, 0.001
"""The chances of a false alarm. One about history can make an interval twenty times as wide."""
CHEAP_STEP_LEVEL = 0.03
"""In a log with as many episodes as pairs times steps, a false alarm about steps costs little."""


class Outcome(NamedTuple):
    """`values` [N] of the rows that count, which have a `used` [N] of one."""

    values: Tensor
    used: Tensor

    def residuals(self, cell: Tensor) -> Tensor:
        means = cell.bincount(self.values * self.used) / cell.bincount(self.used).clamp(min=1)
        residuals = (self.values - means[cell]) * self.used
        return residuals * (residuals.abs() > 1e-9 * self.values.abs().max())  # not rounding


def diagnose_table(pooled: Table, known: Diagnosis) -> Diagnosis:
    """Test whether the step adds to the pair, and then whether the past adds to both."""
    episodes, outcomes = pooled.episodes, _outcomes(pooled)
    cheap = episodes.count >= int((episodes.visits > 0).sum()) * pooled.task.horizon
    steps_differ = pooled.availability.staged or _rejects(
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
    known = adjusted(episodes, pooled.task, CellMeans(episodes), known).diagnosis
    for name in (*known.controls, *known.confounders):
        return f"the plain counts do not adjust for {name}"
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
            return "the propensities foretell outcomes: the logging policy knew more than the state"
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
    behavior = pooled.episodes.behavior

    def halfway(step: int, q: Tensor) -> Tensor:
        greedy = q.masked_fill(behavior == 0, -math.inf).amax(-1)
        return (greedy + (behavior * q).sum(-1)) / 2

    total = torch.zeros_like(pooled.starts)
    for _, _, v in backward(pooled.steps, total.clone(), pooled.q, halfway):
        total += v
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
