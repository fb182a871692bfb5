"""The part of a policy's path that the log does not show, and what is at stake there."""

import math

from torch import Tensor

from orl_torch.offline.problem import Sample, Task

SURPRISE = 3.5
"""Standard deviations by which unseen visits must exceed chance to count as unsupported."""


def unseen_visits(sample: Sample, task: Task, visits: Tensor) -> Tensor:
    """The part of `visits` [H, S, A] on pairs whose reward or outcome matters and is unknown."""
    unseen = (sample.outcomes == 0).expand_as(visits).clone()
    unseen[-1] = (sample.visits == 0) & (task.rewards is None)  # the last outcome earns nothing
    return visits * unseen


def beyond_chance(sample: Sample, visits: Tensor, unseen: Tensor) -> Tensor:
    """The pairs [S, A] that the policy takes too often for their absence to be luck.

    Even the logging policy takes pairs that the log happens to lack. Over as many episodes as the
    log has, it does so about as often as the log shows pairs exactly once (Good and Turing). That
    is tested over all pairs, for each action, and for each pair.
    """
    expected = sample.episodes * unseen.sum(0)
    singles = ((sample.visits == 1) & (visits.sum(0) > 0)).double()

    def exceeds(found: Tensor, chance: Tensor) -> Tensor:
        return found > chance + SURPRISE * (2 * chance).sqrt()

    alone = expected > SURPRISE + math.log(1 + int((sample.visits > 0).sum()))
    by_action = exceeds(expected.sum(0), singles.sum(0) + 1) | (sample.visits.sum(0) == 0)
    return alone | by_action | exceeds(expected.sum(), singles.sum())


def return_range(sample: Sample, task: Task) -> Tensor:
    """The least and the most [2, H+1] that can be earned from each step on.

    Rewards are the task's, or within `reward_range`, or else within those that the log shows:
    separately for the rows that end an episode and for those that do not.
    """
    log = sample.log
    if task.rewards is not None:
        going = ending = task.rewards
    elif task.reward_range is not None:
        going = ending = sample.visits.new_tensor(task.reward_range)
    else:
        paid = task.paid(log, log.step)
        going, ending = (
            paid[rows] if rows.any() else paid for rows in (~log.terminated, log.terminated)
        )
    bounds = []
    for sign in (-1, 1):
        go, end, most = float((sign * going).max()), float((sign * ending).max()), [0.0]
        for _ in range(task.horizon):
            most.append(max(end, go + task.discount * most[-1]))
        bounds.append([sign * value for value in reversed(most)])
    return sample.visits.new_tensor(bounds)
