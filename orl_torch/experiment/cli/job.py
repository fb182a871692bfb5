"""From a composed config to a finished run."""

from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf

from orl_torch.checks import InputError, check_count, check_horizon
from orl_torch.experiment.cli.targets import build
from orl_torch.experiment.reporting.results import format_table
from orl_torch.experiment.studies.base import Study
from orl_torch.experiment.studies.env import EnvStudy
from orl_torch.experiment.studies.log import LogStudy
from orl_torch.experiment.studies.run import Run
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.training.devices import pick_device
from orl_torch.models import TabularModel, TransitionModel


def run_job(config: DictConfig, folder: Path, title: str) -> None:
    """Run one config into `folder` and print its final table."""
    # Checking after composition also catches typos in users' files and in appended keys.
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), config))
    assert isinstance(settings, Settings)
    torch.manual_seed(check_count("seed", settings.seed, 0))
    if settings.horizon is not None:
        check_horizon(settings.horizon)
    study = _study(settings)
    context = {"horizon": study.horizon, "discount": study.discount, "rewards": study.rewards}
    loss = build("loss", settings.loss, context) if settings.loss else None
    values = Run(study, _model(study, settings), loss, settings, folder)()
    log = study.log
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    sizes = (
        f"{log.episodes:,} episodes, {len(log):,} rows, {len(log.state_labels):,} states, "
        f"{len(log.action_labels):,} actions, horizon {study.horizon}"
    )
    print(title, sizes, "", format_table(values), "", *study.notes, f"Written to {shown}", sep="\n")


def _study(settings: Settings) -> Study:
    device = pick_device(settings.trainer.accelerator, settings.trainer.devices)
    if settings.log is not None:
        return LogStudy(settings.log, settings)
    horizon = {} if settings.horizon is None else {"horizon": settings.horizon}
    return EnvStudy(build("env", settings.env | horizon), settings, device)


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
