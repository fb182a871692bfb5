"""The controls' effects on rewards and next values, and rewards that are free of them.

For any potential F of what was known before a decision, the rewards r + discount * F' - F change
every policy's value by the same amount: the mean of F at the start (Ng, Harada and Russell, 1999).
Here F is what a row's controls add to the rest of its episode. So learners and estimators see
rewards that the controls no longer confound, and adding F at the start gives values back exactly.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from orl_torch.offline.core.backward import backward
from orl_torch.offline.core.controls import Control, ControlEffects
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.probabilities import cell_means, crossed
from orl_torch.offline.core.significance import p_value
from orl_torch.offline.core.task import Task
from orl_torch.offline.nuisance.controls.conditional import Conditional

NEXT_STATE_LEVEL = 0.01
ACTIONS_FOLLOWED = 8
MAX_CYCLES = 200
CONVERGED = 1e-3
"""The change in a cycle, over the size of the residuals, at which backfitting stops."""


def shaped_rewards(
    episodes: Episodes, task: Task, controls: Sequence[Control], conditional: Conditional
) -> tuple[Tensor, ControlEffects]:
    """The rewards [N] without the controls' effects, and what puts those back into scores."""
    effects, residuals = backfitted(episodes.paid, controls, conditional.given_action)
    if episodes.follows.any():
        onward = task.discount * next_values(episodes, episodes.paid, controls, conditional)
        left = onward - conditional.given_action(onward)
        levels = (p_value(left, x.level, torch.ones_like(left)) for x in controls)
        if min(levels) < NEXT_STATE_LEVEL:  # or else the next values would only add noise
            targets = episodes.paid + onward
            effects, residuals = backfitted(targets, controls, conditional.given_action)
    rewards = episodes.paid.clone()
    offset = rewards.new_zeros(episodes.count)
    for control, effect in zip(controls, effects, strict=True):
        partial = residuals + effect
        held_out = _from_other_episodes(control, partial, episodes)
        potential, next_potential = _potentials(held_out, partial, episodes, task)
        rewards += task.discount * next_potential - potential
        offset += potential[episodes.first]
    shares, influence = _collinearity(episodes, controls, conditional, residuals)
    return rewards, ControlEffects(offset, shares, influence)


def next_values(
    episodes: Episodes, rewards: Tensor, controls: Sequence[Control], conditional: Conditional
) -> Tensor:
    """The mean return [N] from each row's next state. Where that is not shown, it is expected.

    It is fitted beside the `controls`, for which a state would otherwise stand in.
    """
    to_go = episodes.episode.bincount(rewards)[episodes.episode] - episodes.running(rewards)
    effects, residuals = backfitted(to_go, controls, conditional.given_state)
    value = to_go - sum(effects) - residuals
    expected = (value - conditional.given_state(rewards)) * ~episodes.log.terminated
    return torch.where(episodes.follows.roll(-1), value.roll(-1), expected)


def _collinearity(
    episodes: Episodes, controls: Sequence[Control], conditional: Conditional, residuals: Tensor
) -> tuple[Tensor, Tensor]:
    """The `shares` and the `influence` of `ControlEffects`, by Frisch, Waugh and Lovell."""
    shares, unexplained = [], []
    for action in episodes.commonest(ACTIONS_FOLLOWED):
        taken = (episodes.log.action == action).double()
        habits, left = backfitted(taken, controls, conditional.given_state)
        each = zip(controls, habits, strict=True)
        parts = [_from_other_episodes(control, left + habit, episodes) for control, habit in each]
        shares.append(torch.stack(parts).sum(0))
        unexplained.append(left)
    design = torch.stack(unexplained, 1)
    levels = sum(int(control.level.max()) + 1 for control in controls)
    residuals = residuals * (len(design) / max(1, len(design) - levels)) ** 0.5
    by_row = (design * residuals.unsqueeze(-1)) @ (design.T @ design).pinverse(rcond=1e-4)
    influence = by_row.new_zeros(episodes.count, len(shares))
    influence.index_add_(0, episodes.episode, by_row)
    return torch.stack(shares, 1), influence - influence.mean(0)


def fitted_effect(control: Control, values: Tensor) -> Tensor:
    """The mean [N] of `values` in each level, and for a number a slope within each."""
    return cell_means(values, control.level) + _slope(control, values)


def backfitted(
    values: Tensor, controls: Sequence[Control], given: Callable[[Tensor], Tensor]
) -> tuple[list[Tensor], Tensor]:
    """Each control's effect [N] on `values`, beside what is `given` of a row; and the residuals."""
    effects = [torch.zeros_like(values) for _ in controls]
    total = torch.zeros_like(values)
    for _ in range(MAX_CYCLES):
        before = total
        residuals = values - before - given(values - before)
        for i, control in enumerate(controls):
            partial = residuals + effects[i]
            effects[i] = fitted_effect(control, partial)
            residuals = partial - effects[i]
        total = sum(effects, torch.zeros_like(values))
        if (total - before).norm() <= CONVERGED * residuals.norm():
            break
    return effects, residuals


def _slope(control: Control, values: Tensor) -> Tensor:
    """The linear effect [N] of a number within each of its bins."""
    deviation = control.deviation
    spread = cell_means(deviation.square(), control.level)
    values = values - cell_means(values, control.level)
    return deviation * (cell_means(deviation * values, control.level) / spread).nan_to_num(0)


def _from_other_episodes(control: Control, values: Tensor, episodes: Episodes) -> Tensor:
    """The control's effect [N] on `values`, fitted without each row's own episode.

    The means are not shrunk: what shrinkage left of an effect would still confound.
    """
    slope = _slope(control, values)
    values = values - slope
    level = control.level
    own = crossed(level, episodes.episode)
    others = level.bincount()[level] - own.bincount()[own]
    total = level.bincount(values)[level] - own.bincount(values)[own]
    return slope + torch.where(others > 0, total / others, 0)


def _potentials(
    effect: Tensor, partial: Tensor, episodes: Episodes, task: Task
) -> tuple[Tensor, Tensor]:
    """F [N] at each row, and after it: the `effect` times how often it is yet to be paid.

    Args:
        partial: the residuals [N] that the effect was fitted to.
    """
    steps = min(task.horizon, len(episodes.by_step))
    step = episodes.step
    goes_on = episodes.follows.roll(-1)
    products = effect * effect.roll(-1) * goes_on
    persistence = (products.sum() / (effect.square() * goes_on).sum()).nan_to_num(0).clamp(0, 1)
    staying = 1 - step.bincount(episodes.log.terminated.double()) / step.bincount()
    loadings = _step_loadings(effect, partial, step)

    def backup(h: int, later: Tensor) -> Tensor:
        return loadings[h] + task.discount * staying[h] * persistence * later

    # A row past the horizon stands for itself alone.
    times_paid = torch.cat([loadings, loadings.new_zeros(1)])
    for h, times, _ in backward(range(steps), loadings.new_zeros(()), backup, lambda h, q: q):
        times_paid[h] = times
    potential = effect * times_paid[step]
    expected = persistence * effect * times_paid[step + 1]
    after = torch.where(goes_on, potential.roll(-1), expected)
    return potential, after * (~episodes.log.terminated & (step < steps - 1))


def _step_loadings(effect: Tensor, partial: Tensor, step: Tensor) -> Tensor:
    """How strongly the `effect` acts at each step [T], with a mean of one.

    It may show in the last reward alone. The slopes are shrunk toward one, after James and Stein.
    """
    exposure = step.bincount(effect.square())
    mean = effect @ partial / exposure.sum()
    if not mean > 0:
        return torch.ones_like(exposure)
    departures = (step.bincount(effect * partial) / exposure / mean - 1).nan_to_num(0, 0, 0)
    noise = (partial - mean * effect).var() / mean.square()
    trust = 1 - len(exposure) * noise / (exposure @ departures.square())
    return 1 + trust.nan_to_num(0).clamp(min=0) * departures
