"""The two per-step estimators of a policy's value in [T]."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import check_count, check_range
from orl_torch.data import Log
from orl_torch.models import TabularModel
from orl_torch.planning import evaluate


@torch.no_grad()
def opema_estimate(log: Log, policy: Any, horizon: int) -> Tensor:
    """Algorithm 1: the value [...] in the per-step count model, where unvisited pairs get zero.

    That is sum_h sum_(s, a) d^_h(s, a) r^_h(s, a), with d^ the occupancy of `policy`, [S, A] or
    [..., T, S, A], under the counts of each step.
    """
    model = TabularModel(log.state_labels, log.action_labels, "zero", per_step=True)
    return evaluate(model.to(log.state.device).fit(log).mdp(horizon), policy).value


def split_estimate(log: Log, policy: Any, horizon: int, folds: int, seed: int = 0) -> Tensor:
    """Algorithm 2 (TMIS): the mean of OPEMA over `folds` random, even shares of the episodes.

    `policy` is [S, A] or [..., T, S, A], and the result is [...]. `seed` draws the shares, each
    of whole groups.
    """
    check_range("folds", check_count("folds", folds), 1, int(log.group_index.max()) + 1)
    fold = log.folds(folds, seed)
    shares = (log.select(fold == number) for number in range(folds))
    return torch.stack([opema_estimate(share, policy, horizon) for share in shares]).mean(0)
