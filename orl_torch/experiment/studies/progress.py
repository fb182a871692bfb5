"""Checkpoints of an unfinished run. They are written ahead of time, so any exit leaves one."""

import hashlib
import time
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.experiment.reporting import results
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.files import atomic
from orl_torch.models import checkpoint

WORK_PER_SAVE = 20
"""Train at least this many times as long as a checkpoint takes before writing another."""


class Progress(Checkpoint):
    """Claims a run's folder, and keeps its checkpoint up to date. Lightning calls it last."""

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

    @property
    def trainer_file(self) -> Path:
        """Lightning's checkpoint of the present fit: the optimizer, scheduler and callbacks too."""
        return self.folder / f"fit-{self.episodes}.ckpt"

    def start(self, fitting: Fitting, episodes: int) -> Path | None:
        """Record that the fit to `episodes` has begun. Gives where it stopped, if it had before."""
        self.episodes, stored = episodes, self.stored
        self.stored = None
        self.folder.mkdir(parents=True, exist_ok=True)
        if stored is not None and self.trainer_file.exists():
            return self.trainer_file
        with atomic(self.folder / results.CONFIG_FILE) as scratch:
            scratch.write_text(yaml.safe_dump(self.config, sort_keys=False))
        self._save_model(fitting)
        self.tidy()
        return None

    def tidy(self) -> None:
        """Remove the checkpoints of fits that are over."""
        for path in self.folder.glob("fit-[0-9]*.ckpt*"):
            path.unlink()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        began = time.monotonic()
        # A checkpoint does not record a stop, so the last epoch is left to be run again.
        over = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if over or not trainer.strategy.broadcast(began >= self.next_save):
            return
        scratch = self.trainer_file.with_suffix(".ckpt.part")
        trainer.save_checkpoint(scratch)  # every process must take part
        if trainer.is_global_zero:
            scratch.replace(self.trainer_file)
            self._save_model(pl_module)
        self.next_save = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)

    def _save_model(self, fitting: Any) -> None:
        progress = {"episodes": self.episodes, "inputs": self.digest}
        checkpoint.save(fitting.model, self.folder, progress)

    def _earlier_run(self) -> dict[str, Any] | None:
        folder, advice = self.folder, "choose another hydra.run.dir"
        if (folder / results.FILE_NAME).exists():
            raise InputError(f"{folder} holds a finished run: {advice}")
        if not (folder / results.CONFIG_FILE).exists():
            for name in (checkpoint.FILE_NAME, *results.OTHER_FILES):
                if (folder / name).exists():
                    raise InputError(f"{folder} already holds a {name}: {advice}")
            return None
        if not _agrees(yaml.safe_load((folder / results.CONFIG_FILE).read_text()), self.config):
            raise InputError(f"{folder} holds a run with other settings: {advice}")
        if not (folder / checkpoint.FILE_NAME).exists():
            return None
        stored = checkpoint.read(folder)
        if stored["progress"] is not None and stored["progress"]["inputs"] != self.digest:
            raise InputError(f"the data changed since the run in {folder} began: {advice}")
        return None if stored["progress"] is None else stored


def _agrees(stored: Any, current: Any) -> bool:
    """Whether the settings are the same. One that the stored run lacks must not have been set."""
    if isinstance(stored, str) and isinstance(current, dict):
        return True  # release 0.1.0 stored a learner by name; its fits did not depend on it
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return bool(stored == current)
    added = (current[key] for key in current.keys() - stored.keys())
    kept = (key in current and _agrees(value, current[key]) for key, value in stored.items())
    return all(kept) and all(map(_is_default, added))


def _is_default(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_default, value.values()))
    return isinstance(value, bool) or value in (None, "auto")
