"""From a composed config to a finished run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf

from orl_torch.checks import InputError, check_count, check_horizon
from orl_torch.experiment.cli.targets import build, deferred, function_of_two
from orl_torch.experiment.reporting.results import Job, format_table
from orl_torch.experiment.studies.base import Study
from orl_torch.experiment.studies.env import EnvStudy
from orl_torch.experiment.studies.log import LogStudy
from orl_torch.experiment.studies.parts import Methods, Training
from orl_torch.experiment.studies.run import Run
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.training.devices import pick_device
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.offline import Estimator, Learner
from orl_torch.planning.backends import repeatable

_NEEDS: dict[Any, str] = {
    Learner: ": it needs a method policy",
    Estimator: ": it needs a method estimate",
}


@repeatable()
def run_job(config: DictConfig, job: Job, folder: Path, title: str) -> None:
    """Run one config into `folder` and print its final table."""
    # Checking after composition also catches typos in users' files and in appended keys.
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), config))
    assert isinstance(settings, Settings)
    torch.manual_seed(check_count("seed", settings.seed, 0))
    if settings.horizon is not None:
        check_horizon(settings.horizon)
    study = _study(settings)
    training = _training(study, settings, folder)
    values = Run(study, _model(study, settings), training, settings, folder)(job)
    log = study.log
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    sizes = (
        f"{log.episodes:,} episodes, {len(log):,} rows, {len(log.state_labels):,} states, "
        f"{len(log.action_labels):,} actions, horizon {study.horizon}"
    )
    print(title, sizes, "", format_table(values), "", *study.notes, f"Written to {shown}", sep="\n")


def _study(settings: Settings) -> Study:
    trainer = settings.trainer
    device = pick_device(trainer.get("accelerator", "auto"), trainer.get("devices", 1))
    methods = _methods(settings)
    if settings.log is not None:
        return LogStudy(settings.log, settings, methods)
    horizon = {} if settings.horizon is None else {"horizon": settings.horizon}
    return EnvStudy(build("env", settings.env | horizon), settings, methods, device)


def _chosen(name: str, node: Any) -> bool:
    """Whether a group names a target. Without one, its other keys would do nothing."""
    if not isinstance(node, dict):
        raise InputError(f"{name} must be a choice of its group, or hold a _target_, not {node!r}")
    advice = f"`- override {name}: NAME` under defaults"
    if node.get("_target_") is None and (keys := sorted(node.keys() - {"_target_"})):
        raise InputError(f"{name}.{keys[0]} has no effect without {name}=, or {advice} in a file")
    return node.get("_target_") is not None


def _instance(name: str, node: Any, kind: Any, context: dict[str, Any] | None = None) -> Any:
    if not _chosen(name, node):
        return None
    if not isinstance(made := build(name, node, context), kind):
        raise InputError(f"{name}: {node['_target_']} is no {kind.__name__}{_NEEDS.get(kind, '')}")
    return made


def _methods(settings: Settings) -> Methods:
    named = {
        name: node for name, node in settings.metrics.items() if _chosen(f"metrics.{name}", node)
    }
    return Methods(
        _instance("learner", settings.learner, Learner),
        _instance("estimator", settings.estimator, Estimator),
        {name: function_of_two(f"metrics.{name}", node) for name, node in named.items()},
    )


def _training(study: Study, settings: Settings, folder: Path) -> Training:
    recipe, loss = replace(settings.fit), None
    for name in ("optimizer", "scheduler"):
        if _chosen(name, node := getattr(settings, name)):
            if getattr(recipe, name) is not None:
                raise InputError(f"give {name}= or fit.{name}=, not both")
            setattr(recipe, name, deferred(name, node, 1))
    if _chosen("loss", settings.loss):
        context = {"horizon": study.horizon, "discount": study.discount, "rewards": study.rewards}
        loss = function_of_two("loss", settings.loss, context)

    def each(group: str, kind: type, **context: Any) -> list[Any]:
        nodes = getattr(settings, group).items()
        made = (_instance(f"{group}.{name}", node, kind, context) for name, node in nodes if node)
        return [x for x in made if x is not None]

    return Training(
        recipe,
        loss,
        lambda checkpoints: each("callbacks", Callback, dirpath=str(checkpoints)),
        lambda: each("logger", Logger, save_dir=str(folder)),
    )


def _model(study: Study, settings: Settings) -> TransitionModel:
    states, actions, table = study.log.state_labels, study.log.action_labels, study.features
    if table is not None and table.ndim == 3 and "features" in settings.model:
        raise InputError("a feature map takes features of states: remove the table's action column")
    context = {
        "states": states,
        "actions": actions,
        "weights": study.weights,
        "table": table,
        "state_features": table,
        "state_dim": len(states) if table is None else table.shape[-1],
        "action_dim": len(actions),
    }
    model = build("model", settings.model, context)
    if not isinstance(model, TransitionModel):
        raise InputError("model._target_ is no TransitionModel: try model.features._target_")
    if settings.features is not None and isinstance(model, TabularModel):
        raise InputError("features= has no effect on a tabular model: add model=neural")
    return model.double()
