"""The behavior policy's own value: its mean return, with the episodes that were cut made up for."""

import torch

from orl_torch.offline.core import constants
from orl_torch.offline.estimators.weights import doubly_robust, normalised, products
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.representation import Representation


def logged_value(fit: Representation) -> Scored:
    """If a pooled model holds, it finishes the cut episodes. If not, those that went on do."""
    if fit.behavior_scores is None:
        fit.behavior_scores = _finished(fit) if fit.cut_short.any() else _mean_return(fit)
    return fit.behavior_scores


def reported_logged_value(fit: Representation) -> Scored:
    """The same with the controls' effects added back."""
    scored = logged_value(fit)
    if fit.effects is None:
        return scored
    return scored._replace(scores=scored.scores + fit.effects.offset)


def _mean_return(fit: Representation) -> Scored:
    episodes = fit.episodes
    task = fit.task
    paid = task.paid(episodes.log, episodes.step)
    powers = task.discount ** episodes.step.double() * (episodes.step < task.horizon)
    low, high = task.reward_range or map(float, paid.aminmax())
    floor = constants.RARE_OUTCOME * (high - low) / episodes.count
    returns = episodes.episode.bincount(paid * powers)
    return Scored(returns, episodes.group, "mean_return", episodes.count, floor)


def _finished(fit: Representation) -> Scored:
    held_out = fit.behavior_held_out()
    if (pooled := held_out.pooled_scores()) is not None:
        pooled = pooled._replace(effective_size=fit.episodes.count)
        return pooled.widened("unsupported", *held_out.bias_bounds(pooled.value))
    raw = products(fit.episodes, torch.ones_like(held_out.residual), fit.task.horizon)
    residual = held_out.residual + held_out.advantage
    return doubly_robust(held_out, normalised(held_out, raw), "mean_return", residual)
