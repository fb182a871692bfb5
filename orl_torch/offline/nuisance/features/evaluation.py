"""Fitted Q evaluation of several policies at once, with each fold left out in turn."""

from torch import Tensor

from orl_torch.offline.core.backward import backward
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.features.regression import RegressionBellman
from orl_torch.offline.nuisance.features.trajectories import Trajectories

ROWS_FITTED = (2**14, 2**17)
ROW_STEPS_FITTED = 2**21
"""The more steps, the fewer rows the regressions take. The weights correct them on all rows."""


def held_out_q(episodes: Trajectories, task: Task, limits: Tensor, chances: Tensor) -> Tensor:
    """Q [2, N, A, P] at each row, for P policies with the `chances` [N, A, P].

    The first is from the fit without the row's fold, and the second from the next fold's.

    The step is an input, so a policy is needed only at each row's own. The first policy's values
    decide the trees' splits. All values stay within the `limits` [2, H+1] of their step.
    """
    q = chances.new_zeros(2, *chances.shape)
    for fold in episodes.folds:
        _fill(q, episodes, task, limits, chances, fold)
    return q


def _fill(
    q: Tensor, episodes: Trajectories, task: Task, limits: Tensor, chances: Tensor, fold: int
) -> None:
    fewest, most = ROWS_FITTED
    training = episodes.training(fold, len(chances))
    training = training[episodes.step[training] < task.horizon]
    training = training[: min(max(ROW_STEPS_FITTED // task.horizon, fewest), most)]
    if episodes.controls:
        training = episodes.deconfounded(training)
    after = (training + 1) % len(chances)
    moved = episodes.follows[after] & (episodes.step[after] < task.horizon)
    data = episodes.steps(training)._replace(moved=moved)
    bellman = RegressionBellman(data, episodes.actions, task)
    next_chances = chances[after]

    def value(step: int, next_q: Tensor) -> Tensor:
        policy = next_chances[bellman.span.before]
        return bellman.by_row((next_q.clamp_(*limits[:, step]) * policy).sum(1))

    shift = (fold - episodes.fold) % len(episodes.folds)
    nothing = chances.new_zeros(data.rows, chances.shape[-1])
    for step, _, _ in backward(range(task.horizon), nothing, bellman.backup, value):
        rows = episodes.at(step)
        for part in rows[shift[rows] < 2].split(2**14):
            x = episodes.x[part]
            values = bellman.regression.q(x, bellman.regression.leaves(x))
            q[shift[part], part] = values.clamp_(*limits[:, step])
