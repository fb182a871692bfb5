"""Which data a run collects: a known MDP's log, or the policy for a user's next episodes."""

from typing import Any

from torch import Tensor

from orl_torch.checks import InputError, check_choice
from orl_torch.data import Log, sample
from orl_torch.envs import Environment, collect, logging_policy
from orl_torch.envs.environment import BEHAVIORS
from orl_torch.experiment.studies.given import horizon_and_discount
from orl_torch.experiment.studies.settings import Design, Settings
from orl_torch.offline import design


def drawn_log(env: Environment, settings: Settings, tasks: Tensor) -> tuple[Log, Tensor]:
    """The log and its policy: if that was designed, one with the occupancy of all rounds."""
    check_choice("behavior", settings.behavior, (*BEHAVIORS, "designed"))
    true, asked = env.mdp, settings.design
    if asked.floor is not None:
        raise InputError("design.floor has no effect without log=")
    if settings.behavior == "designed":
        aims = tasks if asked.for_tasks else None
        sizes, per_step = (settings.episodes, asked.episodes), bool(settings.model.get("per_step"))
        log, behavior = collect(true, *sizes, settings.seed, aims, per_step)
    elif asked != Design():
        raise InputError("design has no effect without log= or behavior=designed")
    else:
        epsilon = settings.epsilon if settings.behavior == "epsilon_greedy" else None
        behavior = logging_policy(env, settings.behavior, epsilon)
        log = sample(true, behavior, settings.episodes, settings.seed)
        chances = true.as_policy(behavior).expand(true.horizon or log.horizon, -1, -1)
        log.propensity = chances[log.step, log.state, log.action].double()
    log.propensity = log.propensity if settings.propensities else None
    return log, behavior


def next_policy(
    log: Log, settings: Settings, tasks: Tensor | None, allowed: Tensor | None
) -> Tensor | None:
    """The design, if asked for. Its floor is on the one task's value, or else on the log's own."""
    asked = settings.design
    if asked.episodes is None:
        if asked != Design():
            raise InputError("design has no effect without design.episodes")
        return None
    is_one_value = asked.floor is not None and tasks is not None and len(tasks) == 1
    rewards = tasks if is_one_value else None
    if asked.floor is not None and rewards is None and log.reward is None:
        raise InputError("design.floor needs one value: a reward column, or one task")
    horizon, discount = horizon_and_discount(log, settings)
    options: dict[str, Any] = {name: getattr(settings, name) for name in ("reward_range", "seed")}
    options |= {"discount": discount, "per_step": bool(settings.model.get("per_step"))}
    aims = ("own" if tasks is None else tasks) if asked.for_tasks else None
    return design(log, horizon, asked.episodes, aims, allowed, asked.floor, rewards, **options)
