"""Fitted Q evaluation of several policies at once, with each fold left out in turn."""

import torch
from torch import Tensor

from orl_torch.offline.observed.crossfit import CrossFit
from orl_torch.offline.observed.regression import Boosted, spans

ROWS_FITTED, ROWS_TIMES_STEPS = (2**14, 2**17), 2**21
"""The more steps, the fewer rows the regressions take. The weights correct them on all rows."""


def held_out_q(fit: CrossFit, chances: Tensor) -> Tensor:
    """Q [N, A, P] at each row, for P policies with the `chances` [N, A, P].

    The step is an input, so a policy is needed only at each row's own. The first policy's values
    decide the trees' splits.
    """
    found = torch.zeros_like(chances)
    for fold in range(fit.episodes.folds):
        _fill(found, fit, chances, fold)
    return found


def _fill(found: Tensor, fit: CrossFit, chances: Tensor, fold: int) -> None:
    episodes, task, (fewest, most) = fit.episodes, fit.task, ROWS_FITTED
    training = episodes.training(fold, len(found))
    training = training[episodes.step[training] < task.horizon]
    training = training[: min(max(ROWS_TIMES_STEPS // task.horizon, fewest), most)]
    after, data = (training + 1) % len(found), episodes.steps(training)
    data = data._replace(moved=episodes.follows[after] & (episodes.step[after] < task.horizon))
    later = chances.new_zeros(data.rows, chances.shape[-1])
    for steps, rows, before in spans(data, task.horizon):
        boosted, x = Boosted(data.select(rows), episodes.actions), data.next_x[before]
        leaves, policy = None, chances[after[before]]
        for step in steps:
            boosted.fit((data.reward.unsqueeze(-1) + task.discount * later)[rows])
            later, limits = 0 * later, fit.range[:, step]
            q = boosted.q(x, leaves := leaves or boosted.leaves(x)).clamp_(*limits)
            later[before] = (q * policy).sum(1)
            own = episodes.at(step)
            for part in own[episodes.fold[own] == fold].split(2**14):
                inputs = episodes.x[part]
                found[part] = boosted.q(inputs, boosted.leaves(inputs)).clamp_(*limits)
