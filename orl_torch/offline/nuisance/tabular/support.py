"""The part of a policy's path that the log does not show, and the bounds on its value."""

import math

import torch
from torch import Tensor

from orl_torch.offline.core.results import THIN_ROWS, Support
from orl_torch.offline.nuisance.tabular.availability import SURPRISE
from orl_torch.offline.nuisance.tabular.tables import Tables


def unseen_pairs(fit: Tables) -> Tensor:
    """The pairs [H, S, A] whose reward or outcome matters and is unknown."""
    unseen = (fit.whole.outcomes == 0).expand(fit.task.horizon, -1, -1).clone()
    unseen[-1] = fit.episodes.visits == 0
    unseen |= _out_of_step(fit)
    unseen[-1] &= fit.task.rewards is None  # the last outcome earns nothing
    return unseen


def unsupported_pairs(fit: Tables, visits: Tensor) -> Tensor:
    """The unseen pairs [H, S, A] that a policy `visits` too often for their absence to be luck.

    Even the behavior policy takes pairs that the log happens to lack. Over as many episodes as the
    log has, it does so about as often as the log shows pairs exactly once (Good and Turing). That
    is tested over all pairs, for each action, and for each pair.
    """
    rows, unseen = fit.episodes.visits, unseen_pairs(fit)
    expected = (
        fit.episodes.count
        * (visits * (unseen & ~_out_of_step(fit))).sum(0)
        * ~fit.availability.missed
    )
    singles = ((rows == 1) & (visits.sum(0) > 0)).double()

    def exceeds(found: Tensor, chance: Tensor) -> Tensor:
        return found > chance + SURPRISE * (2 * chance).sqrt()

    alone = expected > SURPRISE + math.log(1 + int((rows > 0).sum()))
    by_action = exceeds(expected.sum(0), singles.sum(0) + 1) | (rows.sum(0) == 0)
    unlucky = (
        alone | by_action | exceeds(expected.sum(), singles.sum())
    ) & ~fit.availability.missed
    return unseen & (unlucky | _out_of_step(fit))


def rare_pairs(fit: Tables) -> Tensor:
    """The pairs [H, S, A] that the log would well lack at the lowest of its logged propensities."""
    rows = fit.episodes.visits
    expected = rows.sum(-1, keepdim=True) * fit.episodes.propensity.min()
    rare = (rows == 0) & (expected <= SURPRISE + math.log(rows.numel())) & rows.any(0)
    return rare & rows.any(-1, keepdim=True) & ~_out_of_step(fit)


def _out_of_step(fit: Tables) -> Tensor:
    """Where other steps' rows say nothing: [H, S, A], or [H, 1, A]."""
    if not fit.per_step:
        return fit.availability.closed
    past_the_log = torch.arange(fit.task.horizon).view(-1, 1, 1) >= len(fit.episodes.by_step)
    return fit.availability.withheld | past_the_log


def unsupported_bounds(
    fit: Tables, unsupported: Tensor, guess: Tensor, value: float
) -> tuple[float, float]:
    """How far `value` falls, and rises, if each `unsupported` visit pays the least and the most."""
    if not fit.task.has_known_range and unsupported[..., fit.episodes.visits.sum(0) == 0].any():
        return math.inf, math.inf
    least, most = fit.range[:, :-1, None, None]
    below, above = (
        max(0.0, min(float((unsupported * gap.clamp(min=0)).sum()), float(room)))
        for gap, room in ((guess - least, value - least[0]), (most - guess, most[0] - value))
    )
    return below, above


def path_support(fit: Tables, policy: Tensor) -> Support:
    """How well the log covers the path of `policy` [H, S, A] in the table."""
    log, rows, path = fit.episodes.log, fit.episodes.visits, fit.whole.occupancy(policy)
    unseen = unseen_pairs(fit) | fit.episodes.lone_states.unsqueeze(-1)
    visits = path.sum(0)
    gain = (visits.square() / ((rows + 1) * (rows + 2))).flatten()
    best = gain.topk(min(10, int((gain > 0).sum()))).indices.tolist()
    wanted = [
        (str(log.state_labels[s]), str(log.action_labels[a]), int(rows[s, a]))
        for s, a in (divmod(pair, rows.shape[1]) for pair in best)
    ]
    shares = (float((path * x).sum() / path.sum()) for x in (unseen, unseen | (rows < THIN_ROWS)))
    return Support(next(shares), next(shares), wanted, visits)
