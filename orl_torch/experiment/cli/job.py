"""From a composed config to a finished run."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from orl_torch.experiment.cli.targets import build
from orl_torch.experiment.env_study import EnvStudy
from orl_torch.experiment.log_study import LogStudy
from orl_torch.experiment.results import format_table
from orl_torch.experiment.run import run
from orl_torch.experiment.settings import Settings
from orl_torch.experiment.study import Study
from orl_torch.experiment.training import pick_device


def run_job(config: DictConfig, folder: Path, overrides: list[str]) -> None:
    """Run one config into `folder` and print its final table."""
    # Checking after composition also catches typos in users' files and in appended keys.
    settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(Settings), config))
    assert isinstance(settings, Settings)
    study = _study(settings)
    log = study.log
    model = build("model", settings.model, states=log.state_labels, actions=log.action_labels)
    values = run(study, model, settings, folder)
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    print(" ".join(["orl", *overrides]))
    print(
        f"{log.episodes:,} episodes, {len(log):,} rows, {len(log.state_labels):,} states, "
        f"{len(log.action_labels):,} actions, horizon {study.horizon}"
    )
    print("", format_table(values), "", *study.notes, f"Written to {shown}", sep="\n")


def _study(settings: Settings) -> Study:
    device = pick_device(settings.trainer.accelerator)
    if settings.log is not None:
        return LogStudy(settings.log, settings)
    horizon = {} if settings.horizon is None else {"horizon": settings.horizon}
    return EnvStudy(build("env", settings.env, **horizon), settings, device)
