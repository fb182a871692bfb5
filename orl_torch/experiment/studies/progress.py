"""Checkpoints of an unfinished run. They are written ahead of time, so any exit leaves one."""

import hashlib
import time
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.experiment.reporting import results
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.files import atomic
from orl_torch.models import checkpoint

CONFIG_NAME = "config.yaml"
WORK_PER_SAVE = 20
"""Train at least this many times as long as a checkpoint takes before writing another."""


class Progress(Callback):
    """Claims a run's folder, and keeps its checkpoint up to date."""

    def __init__(self, folder: Path, config: dict[str, Any], inputs: list[Tensor]) -> None:
        self.folder, self.config = folder, config
        digest = hashlib.sha256()
        for tensor in inputs:
            digest.update(tensor.detach().cpu().contiguous().numpy().data)
        self.digest, self.episodes, self.next_save = digest.hexdigest(), 0, 0.0
        self.stored = self._earlier_run()

    def is_done(self, episodes: int) -> bool:
        """Whether an earlier attempt finished the fit to this many episodes."""
        return self.stored is not None and episodes < self.stored["progress"]["episodes"]

    def start(self, fitting: Fitting, episodes: int) -> None:
        """Pick the fit to `episodes` up where it stopped, or else record that it has begun."""
        self.episodes, stored = episodes, self.stored
        self.stored = None
        if stored is not None and stored["progress"]["episodes"] == episodes:
            fitting.model.load_state_dict(stored["state_dict"])
            fitting.restore(stored["progress"]["learner"])
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic(self.folder / CONFIG_NAME) as scratch:
            scratch.write_text(yaml.safe_dump(self.config, sort_keys=False))
        self._save(fitting, {})

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, Fitting)
        if trainer.is_global_zero and time.monotonic() >= self.next_save:
            self._save(pl_module, pl_module.snapshot())

    def _save(self, fitting: Fitting, snapshot: dict[str, Any]) -> None:
        began = time.monotonic()
        progress = {"episodes": self.episodes, "inputs": self.digest, "learner": snapshot}
        checkpoint.save(fitting.model, self.folder, progress)
        self.next_save = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)

    def _earlier_run(self) -> dict[str, Any] | None:
        folder, advice = self.folder, "choose another hydra.run.dir"
        if (folder / results.FILE_NAME).exists():
            raise InputError(f"{folder} holds a finished run: {advice}")
        if not (folder / CONFIG_NAME).exists():
            for name in (checkpoint.FILE_NAME, *results.OTHER_FILES):
                if (folder / name).exists():
                    raise InputError(f"{folder} already holds a {name}: {advice}")
            return None
        if not _agrees(yaml.safe_load((folder / CONFIG_NAME).read_text()), self.config):
            raise InputError(f"{folder} holds a run with other settings: {advice}")
        if not (folder / checkpoint.FILE_NAME).exists():
            return None
        stored = checkpoint.read(folder)
        if stored["progress"] is not None and stored["progress"]["inputs"] != self.digest:
            raise InputError(f"the data changed since the run in {folder} began: {advice}")
        return None if stored["progress"] is None else stored


def _agrees(stored: Any, current: Any) -> bool:
    """Whether the settings are the same. One that the stored run lacks must be null or auto."""
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return bool(stored == current)
    added = (current[key] for key in current.keys() - stored.keys())
    kept = (key in current and _agrees(value, current[key]) for key, value in stored.items())
    return all(kept) and all(value in (None, "auto") for value in added)
