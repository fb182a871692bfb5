"""The logging policy whose next episodes teach most."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice, check_count, check_range
from orl_torch.data import Log
from orl_torch.kernels.axes import as_tasks
from orl_torch.modes import ordinary_mode
from orl_torch.offline import selection
from orl_torch.offline.core.episodes import MIN_EPISODES
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.task import Task, check_lone_axis, checked_tasks, widened
from orl_torch.offline.inference.intervals import bounded
from orl_torch.offline.learners import Cautious, Cloning
from orl_torch.offline.nuisance.representation import Request
from orl_torch.offline.nuisance.screening.time_limit import without_time_limit
from orl_torch.offline.nuisance.tabular.policies import extended
from orl_torch.offline.nuisance.tabular.representation import Tabular, prepare
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.offline.uniform.exploring import Explorer, Floor
from orl_torch.offline.uniform.radius import supported_pairs

BOLDNESS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
"""The shares of exploring decisions that are tried in turn, until one may break the floor."""


@ordinary_mode()
def design(
    log: Log,
    horizon: int,
    episodes: int,
    tasks: Any = None,
    allowed: Any = None,
    floor: float | None = None,
    rewards: Any = None,
    discount: float = 1.0,
    reward_range: tuple[float, float] | None = None,
    per_step: bool = False,
    seed: int = 0,
) -> Tensor:
    """The logging policy [H, S, A] for the next `episodes`.

    Its occupancy d minimises sum_(s, a) w / sqrt(n + `episodes` * d + 1), where the log has n rows.
    It is planned in the counts' model, in which a pair without rows leads everywhere. The weight w
    is 1, for the uniform error; or how often the best policies of `tasks` may take the pair.

    Args:
        tasks: rewards [S, A] or [tasks, T, S, A]; or "own", for `rewards` or else the log's.
        allowed: bool [S, A] or [H, S, A]; the policy takes no other action.
        floor: the policy's value, from `rewards` or else the log's, is at least this, by a
            one-sided 95% bound from held-out episodes. Raises `InputError` if none is shown to be.
            It then takes no untried action, unless `rewards` or `reward_range` bound its pay.
        per_step: each step has counts of its own, and a lone leading axis of a table holds steps.
    """
    log.require_states("a design")
    if own := isinstance(tasks, str):
        check_choice("tasks, if no table,", tasks, ["own"])
    if rewards is not None and floor is None and not own:
        raise InputError("rewards has no effect without floor= or tasks='own': pass them as tasks=")
    tables, device = {"rewards": rewards, "tasks": None if own else tasks}, log.state.device
    for name, table in tables.items():
        check_lone_axis(name, table, per_step)
    log = widened(log, allowed, *tables.values()).to("cpu")

    def checked(table: Any) -> list[Task]:
        return checked_tasks(log, horizon, table, discount, reward_range, allowed, per_step)

    (frame,) = checked(torch.zeros(log.pair_counts().shape))
    aims = [] if tasks is None else checked(rewards if own else tasks)
    explorer = Explorer(frame, aims, check_count("episodes", episodes), per_step, seed)
    if floor is None:
        return explorer(without_time_limit(log, log.state)[0]).to(device)
    paid, *others = checked(rewards)
    if others:
        raise InputError("a floor is on one value, so rewards must be one task")
    (ordered, known), paid = prepare(log, seed=seed), _keeping_to_tried(log, paid)
    fit = Tabular(log, ordered, paid, known, Request(horizon))
    policy = _above(fit, explorer, check_range("floor", floor, -torch.inf))
    return extended(policy, horizon, paid.allowed).to(device)


def _keeping_to_tried(log: Log, task: Task) -> Task:
    """Unless rewards are bounded, an untried action could pay anything."""
    if task.has_known_range:
        return task
    allowed = True if task.allowed is None else task.allowed
    return replace(task, allowed=as_tasks(supported_pairs(log.pair_counts(), 1, allowed))[0])


def _above(fit: Tabular, explorer: Explorer, floor: float) -> Tensor:
    """The boldest mix of a safe policy and an exploring one that held-out episodes vouch for."""
    if fit.episodes.too_few:
        raise InputError(f"a floor cannot be checked on fewer than {MIN_EPISODES} episodes")
    for question in (x for x in fit.diagnosis.questions if x.bias_values):
        raise InputError(f"a floor cannot be checked yet. {question.text}")
    rivals = [fit.candidates(learner)[""] for learner in (Cautious(), Cloning())]
    most, safe = max(
        ((_lower_bound(fit, x, len(rivals)), x) for x in rivals), key=lambda pair: pair[0]
    )
    if most < floor:
        raise InputError(f"the log shows no policy to be worth {floor:g}: the most is {most:.4g}")
    frame = replace(explorer.frame.within(fit.task.horizon), allowed=fit.task.allowed)
    explorer = replace(explorer, frame=frame)

    def explore(fold: int | None) -> Tensor:
        table = fit.table(fold)
        return explorer(table.episodes.log, _in_model(fit, table, floor))

    bold = fit.cross_fit(explore)
    found = safe
    for share in BOLDNESS:
        by_fold = [x.lerp(y, share) for x, y in zip(safe.by_fold, bold.by_fold, strict=True)]
        mixed = Candidate(safe.policy.lerp(bold.policy, share), by_fold)
        if _lower_bound(fit, mixed, len(rivals)) < floor:
            break
        found = mixed
    policy: Tensor = found.policy
    return policy


def _lower_bound(fit: Tabular, candidate: Candidate, tried: int) -> float:
    scored = selection.scored_choice(fit, candidate).reported()
    return bounded(fit, scored, 0.05 / tried).lower


def _in_model(fit: Tabular, table: Table, floor: float) -> Floor:
    """The table's rewards, less all that could be lost after a pair that it has not seen."""
    rewards = torch.stack([table.rewards(step) for step in range(fit.task.horizon)])
    at_stake = fit.range.diff(dim=0)[0, :-1].view(-1, 1, 1)
    rewards = rewards - at_stake * (table.episodes.visits == 0)
    return Floor(rewards * fit.task.powers.view(-1, 1, 1), floor)
