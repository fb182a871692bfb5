"""From a composed config to a finished run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf

from orl_torch.checks import InputError, check_count, check_horizon
from orl_torch.data import Log
from orl_torch.determinism import deterministic
from orl_torch.devices import accelerator_for, pick_device
from orl_torch.envs import Environment, Simulator
from orl_torch.experiment.choices import defaults
from orl_torch.experiment.cli.methods import chosen_methods, instance_of, is_chosen
from orl_torch.experiment.cli.observed import observed_methods
from orl_torch.experiment.cli.targets import build, deferred, function_of_two
from orl_torch.experiment.cli.unused import (
    anchor_learners,
    changed_settings,
    check_effects,
    check_kind_of_run,
    check_without_horizon,
)
from orl_torch.experiment.reporting.results import Job, format_table
from orl_torch.experiment.studies.base import Study
from orl_torch.experiment.studies.env import EnvStudy
from orl_torch.experiment.studies.given import given_log
from orl_torch.experiment.studies.log import LogStudy
from orl_torch.experiment.studies.observed import ObservedAnalysis
from orl_torch.experiment.studies.parts import Methods, Training
from orl_torch.experiment.studies.radii import check_radius
from orl_torch.experiment.studies.run import Analysis, Run
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.studies.table import TableAnalysis
from orl_torch.experiment.training.observed import UnderLightning
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.offline.learners.approximate import Approximate
from orl_torch.planning.backends import repeatable
from orl_torch.planning.backends.sizes import sparse_work, step_work

TYPICAL_BATCH = 32
"""The tasks, or a search's candidates, that a run plans for at once."""


@repeatable()
def run_job(
    config: DictConfig,
    job: Job,
    folder: Path,
    title: str,
    overrides: list[str],
    experiment: str | None,
) -> None:
    """Run one config into `folder` and print its final table.

    `overrides` are as they were typed, and `experiment` is the ready study that was chosen, if any.
    """
    # Checking after composition also catches typos in users' files and in appended keys.
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), config))
    assert isinstance(settings, Settings)
    changed = changed_settings(settings, experiment, overrides)
    check_kind_of_run(settings, changed, overrides)
    torch.manual_seed(check_count("seed", settings.seed, 0))
    if settings.horizon not in (None, "auto"):
        check_horizon(settings.horizon)
    methods = chosen_methods(settings)
    source = _source(settings, methods)
    observed = isinstance(source, Simulator) or getattr(source, "observations", None) is not None
    check_effects(settings, methods, changed, observed)
    if isinstance(source, Environment) and source.mdp.horizon is None:
        check_without_horizon(settings, methods, changed)
    planned_on = _planning_device(source, settings)
    with deterministic(planned_on):
        if observed:
            analysis = _observed_analysis(source, settings, methods, folder)
        else:
            analysis = _table_analysis(source, settings, methods, folder, planned_on)
        values = Run(analysis)(job)
    log = analysis.log
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    horizon = "no last step" if analysis.horizon is None else f"horizon {analysis.horizon}"
    sizes = f"{log.episodes:,} episodes, {len(log):,} rows, {log.sizes}, {horizon}"
    notes = list(analysis.notes)
    if settings.trainer.get("accelerator") in (None, "auto"):
        notes.append(_device_note(analysis.trained_on, planned_on))
    print(title, sizes, "", format_table(values), "", *notes, f"Written to {shown}", sep="\n")


def _source(settings: Settings, methods: Methods) -> Any:
    """A log, an `Environment` or a `Simulator`."""
    if settings.log is not None:
        return given_log(settings, methods)
    if settings.horizon not in (None, "auto"):
        return build("env", settings.env | {"horizon": settings.horizon})
    source = build("env", settings.env)
    if settings.horizon == "auto":
        return source
    if not isinstance(source, Environment):
        raise InputError("a simulator needs a horizon: give a number of steps as horizon=")
    return replace(source, mdp=source.mdp.with_horizon(None))


def _planning_device(source: Any, settings: Settings) -> torch.device:
    """That of the metrics and the radius. Learning from a log plans on the CPU."""
    if isinstance(source, Environment):
        work = step_work(source.mdp.kernel)
    elif isinstance(source, Log) and source.observations is None and settings.radius:
        states = len(source.state_labels)
        pairs = states * len(source.action_labels)
        work = sparse_work(pairs, entries=min(len(source), pairs * states))
    else:
        return torch.device("cpu")
    accelerator = settings.trainer.get("accelerator") or "auto"
    devices = settings.trainer.get("devices", 1)
    return pick_device(accelerator_for(TYPICAL_BATCH * work, accelerator), devices)


def _device_note(trained_on: torch.device | None, planned_on: torch.device) -> str:
    """What `accelerator=auto` took. A run may train nothing."""
    training = "CPU" if (trained_on or planned_on).type == "cpu" else "GPU"
    planning = "CPU" if planned_on.type == "cpu" else "GPU"
    if training == planning:
        return f"accelerator=auto took the {training}."
    return f"accelerator=auto took the {training} for training and the {planning} for planning."


def _observed_analysis(
    source: Log | Simulator, settings: Settings, methods: Methods, folder: Path
) -> Analysis:
    methods = observed_methods(settings, methods)
    return ObservedAnalysis(source, methods, _training(settings, folder), settings, folder)


def _table_analysis(
    source: Log | Environment,
    settings: Settings,
    methods: Methods,
    folder: Path,
    device: torch.device,
) -> Analysis:
    if settings.trainer != defaults()["trainer"]:
        for member in anchor_learners(methods.learner):
            member.trainer = member.trainer or UnderLightning(settings.trainer)
    study = _study(source, settings, methods, device)
    training = _training(settings, folder, study)
    return TableAnalysis(study, _model(study, settings), training, settings, folder)


def _study(
    source: Log | Environment, settings: Settings, methods: Methods, device: torch.device
) -> Study:
    study = (
        LogStudy(source, settings, methods, device)
        if isinstance(source, Log)
        else EnvStudy(source, settings, methods, device)
    )
    if isinstance(methods.learner, Approximate) and getattr(study.features, "ndim", 0) == 2:
        methods.learner.state_features = study.features
    return study


def _training(settings: Settings, folder: Path, study: Study | None = None) -> Training:
    recipe, loss = replace(settings.fit), None
    for name in ("optimizer", "scheduler"):
        if is_chosen(name, node := getattr(settings, name)):
            if getattr(recipe, name) is not None:
                raise InputError(f"give {name}= or fit.{name}=, not both")
            setattr(recipe, name, deferred(name, node, 1))
    if is_chosen("loss", settings.loss) and study is not None:
        task = {
            name: getattr(study, name) for name in ("horizon", "discount", "rewards", "allowed")
        }
        loss = function_of_two("loss", settings.loss, _sizes(study) | task)
        loss = loss.double() if isinstance(loss, torch.nn.Module) else loss

    def each(group: str, kind: type, **context: Any) -> list[Any]:
        nodes = getattr(settings, group).items()
        made = (instance_of(f"{group}.{name}", node, kind, context) for name, node in nodes if node)
        return [x for x in made if x is not None]

    return Training(
        recipe,
        loss,
        lambda checkpoints: each("callbacks", Callback, dirpath=str(checkpoints)),
        lambda: each("logger", Logger, save_dir=str(folder)),
    )


def _sizes(study: Study) -> dict[str, Any]:
    """What a model, a feature map or a reward module gets if its constructor names it."""
    states, actions, table = study.log.state_labels, study.log.action_labels, study.features
    features = table if study.state_features is None else study.state_features
    return {
        "states": states,
        "actions": actions,
        "weights": study.weights,
        "table": table,
        "state_features": features,
        "state_dim": len(states) if table is None else table.shape[-1],
        "state_shape": (len(states),) if features is None else tuple(features.shape[1:]),
        "action_dim": len(actions),
    }


def _model(study: Study, settings: Settings) -> TransitionModel:
    of_pairs = study.features is not None and study.features.ndim == 3
    if of_pairs and ("features" in settings.model or "hidden" in settings.model):
        raise InputError("a feature map takes features of states: remove the table's action column")
    model = build("model", settings.model, _sizes(study))
    if not isinstance(model, TransitionModel):
        raise InputError("model._target_ is no TransitionModel: try model.features._target_")
    unused = isinstance(model, TabularModel) and "reward" not in settings.loss
    if settings.features is not None and unused:
        raise InputError("features= has no effect on a tabular model: add model=neural")
    check_radius(settings, model)
    return model.double()
