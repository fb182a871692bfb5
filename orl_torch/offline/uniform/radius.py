"""How far the count table can be off for any policy, from the log alone."""

import heapq
import math
import statistics
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_flags, by_number, check_count, check_range
from orl_torch.data import Log
from orl_torch.determinism import deterministic
from orl_torch.mdp import MDP
from orl_torch.metrics.budget import DEFAULT_BUDGET, Budget
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.policy_search import PolicySearch
from orl_torch.models import TabularModel
from orl_torch.modes import ordinary_mode
from orl_torch.offline.core.task import Task, check_lone_axis, checked_tasks, has_tasks, widened
from orl_torch.offline.nuisance.tabular.diagnostics import table_fault
from orl_torch.offline.nuisance.tabular.representation import prepare
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.offline.uniform.resampling import Resampler
from orl_torch.planning.backends import repeatable

DRAWS = 39
"""One more draw would pass the mean of their two largest errors with a chance of 2.5% to 5%."""
SCREENING, FINALISTS = 5e8, 5
"""A short search ranks the draws. Alone it would find too little, so the worst get the full one."""
LEAST_MARGIN = 1.15
"""Over the median. With many pairs the draws differ by less than the bootstrap's own bias."""


@ordinary_mode()
@repeatable()
def uniform_radius(
    log: Log,
    horizon: int,
    rewards: Any = None,
    per_step: bool = False,
    eps_opt: float | None = None,
    min_rows: int | None = None,
    discount: float = 1.0,
    allowed: Any = None,
    reward_range: tuple[float, float] | None = None,
    unvisited: str = "pooled",
    seed: int = 0,
    device: torch.device | str | None = None,
) -> Any:
    """A bootstrap estimate of the 95% quantile of the table's largest error: a float, not a proof.

    That error is sup_pi of max |Q^_1 - Q_1| or, if larger, of the error of the value from the start
    distribution, which is itself estimated.
    Q^ is that of `TabularModel(S, A, unvisited, per_step).fit(log).mdp(horizon, rewards)`. It holds
    for all policies at once, so also for one that was chosen by looking at that model. Where the
    log's diagnostics reject the model it is inf, with a warning that gives the reason.

    Args:
        rewards: [S, A], or [H, S, A] with `per_step`, known exactly; if None, the log's are
            estimated. Tasks [tasks, T, S, A] give a list with one radius each.
        eps_opt: only the policies within this much of the model's optimum, at every step and state.
        min_rows: only the policies that keep to `supported_pairs`, the first pair included.
        allowed: bool [S, A] or [H, S, A]; only the policies that keep to it.
        reward_range: the lowest and highest reward that a pair can pay; by default, the log's.
        device: where the searches run; by default, the log's. The draws do not depend on it.
    """
    device = log.state.device if device is None else torch.device(device)
    log = widened(log, rewards, allowed).to("cpu")
    log.require_states("the uniform radius")
    check_lone_axis("rewards", rewards, per_step)
    eps_opt = None if eps_opt is None else check_range("eps_opt", eps_opt, 0)
    tasks = checked_tasks(log, horizon, rewards, discount, reward_range, allowed, per_step)
    model = TabularModel(log.state_labels, log.action_labels, unvisited, per_step).fit(log)
    (episodes, known), radii = prepare(log), []
    for task in tasks:
        fitted = model.mdp(horizon, task.rewards, task.discount, task.allowed, per_step=True)
        fitted, first = _restricted(fitted, model.visit_counts(horizon), min_rows)
        fault = table_fault(Table(episodes, task), known, per_step)
        if not task.has_known_range and episodes.paid.min() == episodes.paid.max():
            fault = "all logged rewards are equal: give reward_range"
        if fault:
            warnings.warn(f"no uniform radius, since {fault}", stacklevel=4)
        resampler = Resampler(log, fitted, per_step, check_count("seed", seed, 0))
        radii.append(math.inf if fault else _quantile(resampler, task, first, eps_opt, device))
    return radii if has_tasks(rewards) else radii[0]


def supported_pairs(visits: Tensor, min_rows: int, allowed: Any = True) -> Tensor:
    """The `allowed` pairs with at least `min_rows` of `visits` [..., S, A], as a mask.

    A state that has none keeps those of its allowed actions that have the most rows.
    """
    visits = torch.where(
        as_flags("allowed", by_number("allowed", allowed)).to(visits.device), visits, -1
    )
    return visits >= visits.amax(-1, keepdim=True).clamp(0, check_count("min_rows", min_rows))


def _restricted(fitted: MDP, visits: Tensor, min_rows: int | None) -> tuple[MDP, Tensor | None]:
    """The MDP of the class's policies, and the first pairs [S, A] if not all count."""
    if min_rows is None:
        return fitted, None
    fitted = fitted.with_allowed(supported_pairs(visits, min_rows, fitted.allowed))
    first = (fitted.allowed & (visits >= min_rows)).reshape(-1, *visits.shape[-2:])[0]
    if not first.any():
        raise InputError(f"no pair that an episode could start with has {min_rows} rows")
    return fitted, first


def _quantile(
    resampler: Resampler,
    task: Task,
    first: Tensor | None,
    eps_opt: float | None,
    device: torch.device,
) -> float:
    def error(budget: float, pair: Comparison) -> float:
        search = PolicySearch(pair, eps_opt)
        return max(float(pair.error(search.run(Budget(budget)))), search.value_error())

    def screened(pair: Comparison) -> float:
        errors.append(error(SCREENING, pair))
        return errors[-1]

    errors: list[float] = []
    draws = (resampler.draw(task, (-1) ** number) for number in range(DRAWS))
    fitted = resampler.fitted.to(device)
    first = None if first is None else first.to(device)
    pairs = (Comparison(drawn.to(device), fitted, first) for drawn in draws)
    with deterministic(device):
        worst = heapq.nlargest(FINALISTS, pairs, key=screened)
        margin = LEAST_MARGIN * statistics.median(errors) / max(_top(errors), 1e-300)
        return max(1, margin) * _top(error(DEFAULT_BUDGET, pair) for pair in worst)


def _top(errors: Iterable[float]) -> float:
    return statistics.fmean(heapq.nlargest(2, errors))
