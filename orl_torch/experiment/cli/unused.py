"""Refusing a setting that the rest of the settings leave without effect."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from orl_torch.checks import InputError
from orl_torch.data.reading.formats import is_decoded
from orl_torch.experiment.choices import defaults, shipped
from orl_torch.experiment.studies.parts import Methods
from orl_torch.experiment.studies.settings import ENV_ONLY, LOG_ONLY, Settings
from orl_torch.offline.learners import Anchors, Blend, Cautious

_TRAINING = ("loss", "optimizer", "scheduler", "fit")
_BY_TABLE = (
    *("rewards", "features", "allowed", "interval", "behavior", "epsilon", "estimate_rewards"),
    *("tasks", "eps_opt", "budget", "metrics", "radius", "min_rows", "design"),
)
_WHERE_TO_TRAIN = ("accelerator", "devices")


def changed_settings(settings: Settings, experiment: str | None, typed: list[str]) -> set[str]:
    """The top-level keys that the user has set, here or in a file, and not a ready `experiment`.

    Where to train does not count as a change of `trainer`: a job may have nothing to train.
    """
    given = asdict(settings)
    given["trainer"] = {k: x for k, x in given["trainer"].items() if k not in _WHERE_TO_TRAIN}
    ready = shipped("experiment", composed=True).get(str(experiment), {})
    usual: dict[str, Any] = defaults() | {"trainer": {}} | {group: {} for group in _TRAINING[:3]}
    changed = {
        key
        for key in usual.keys() & given.keys()
        if _set(given[key]) not in (_set(usual[key]), ready.get(key, usual[key]))
    }
    # These have a default that is a choice in itself, so typing it asks for something.
    return changed | ({"epsilon", "tasks"} & {x.lstrip("+").partition("=")[0] for x in typed})


def check_kind_of_run(settings: Settings, changed: set[str], typed: list[str]) -> None:
    """Refuse a setting of the other kind of run: one that was `changed`, or `typed` at all."""
    given = changed | {re.split(r"[.=@]", override.lstrip("+~"))[0] for override in typed}
    has_log = settings.log is not None
    for key in ENV_ONLY if has_log else LOG_ONLY:
        if key in given:
            raise InputError(f"{key} has no effect {'with' if has_log else 'without'} log=")


def check_effects(settings: Settings, methods: Methods, changed: set[str], observed: bool) -> None:
    """Refuse the first of the `changed` settings that would do nothing in this run."""
    for keys, reason in _idle(settings, methods, observed):
        for key in (key for key in keys if key in changed):
            raise InputError(f"{key} has no effect {reason}")


def check_without_horizon(settings: Settings, methods: Methods, changed: set[str]) -> None:
    """Refuse what has a meaning only for episodes of a given length."""
    asked = {
        "learner=": methods.learner is not None,
        "estimator=": methods.estimator is not None,
        "target=": bool(methods.targets),
        "radius=true": settings.radius,
        "behavior=designed": settings.behavior == "designed",
        "a per-step model": settings.model.get("per_step"),
        "budget=": "budget" in changed and settings.budget,
        "eps_opt=": "eps_opt" in changed,
    }
    for name in (name for name, is_asked in asked.items() if is_asked):
        raise InputError(f"{name} needs a horizon: give a number of steps as horizon=")


def anchor_learners(learner: Any) -> list[Anchors]:
    """The parts of a learner that train a network."""
    if isinstance(learner, Blend):
        return [part for member in learner.members for part in anchor_learners(member)]
    return [learner] if isinstance(learner, Anchors) else []


def _idle(
    settings: Settings, methods: Methods, observed: bool
) -> Iterator[tuple[tuple[str, ...], str]]:
    """The settings that do nothing in this run, with why."""
    has_log = settings.log is not None
    if observed:
        yield (*_TRAINING, *_BY_TABLE), "with observations: it needs a table of states"
        if not _trains(methods.learner):
            yield ("trainer", "callbacks"), "with a learner that trains no network"
    elif has_log and anchor_learners(methods.learner) and "per_step" in settings.model:
        yield (*_TRAINING, "callbacks"), "on this learner's network: only trainer. reaches it"
    if settings.behavior != "epsilon_greedy":
        yield ("epsilon",), "without behavior=epsilon_greedy"
    if settings.rewards is not None:
        yield ("tasks",), "with rewards=, which lists the tasks"
    if not settings.brackets and settings.budget:
        yield ("budget",), "with brackets=false"
    if not (settings.brackets or settings.radius):
        yield ("eps_opt",), "with brackets=false and without radius=true"
    if not (observed or methods.learner or methods.estimator or methods.targets or settings.radius):
        yield ("propensities",), "without learner=, estimator= or target="
    files = [settings.rewards, settings.features, settings.allowed, *_listed(settings.log)]
    if not any(
        map(is_decoded, files + [x.given for x in methods.targets.values() if not x.policy])
    ):
        yield ("encoding",), "without a text file to read"


def _trains(learner: Any) -> bool:
    """With observations, the default learner does."""
    return learner is None or type(learner) is Cautious or bool(anchor_learners(learner))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _set(value: Any) -> Any:
    """Without the keys that are null."""
    if isinstance(value, Mapping):
        return {key: x for key, x in value.items() if x is not None}
    return value
