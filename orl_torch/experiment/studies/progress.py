"""Checkpoints of an unfinished run. They are written ahead of time, so any exit leaves one."""

import hashlib
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.experiment.studies import claims
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.models import checkpoint

TRAINING_VERSION = 2
WORK_PER_SAVE = 20
"""Train at least this many times as long as a checkpoint takes before writing another."""


class Progress(Checkpoint):
    """Claims a run's folder, and keeps its checkpoint up to date. Lightning calls it last."""

    def __init__(
        self, folder: Path, config: dict[str, Any], inputs: list[Tensor], sizes: list[int]
    ) -> None:
        self.folder, self.config = folder, config
        self.own_files = [f"fit-{size}.ckpt{end}" for size in sizes for end in ("", ".part")]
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
        # The fit of a release that trained in another way starts again.
        same_way = stored is not None and stored["progress"].get("training") == TRAINING_VERSION
        if same_way and self.trainer_file.exists():
            return self.trainer_file
        claims.claim(self.folder, self.config)
        self._save_model(fitting)
        self.tidy()
        return None

    def tidy(self) -> None:
        """Remove the checkpoints of fits that are over."""
        for name in self.own_files:
            (self.folder / name).unlink(missing_ok=True)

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
        progress = {"episodes": self.episodes, "inputs": self.digest, "training": TRAINING_VERSION}
        checkpoint.save(fitting.model, self.folder, progress)

    def _earlier_run(self) -> dict[str, Any] | None:
        folder = self.folder
        claims.check_folder(folder, self.config, [checkpoint.FILE_NAME, *self.own_files])
        if not (folder / checkpoint.FILE_NAME).exists():
            return None
        stored = checkpoint.read(folder)
        if stored["progress"] is not None and stored["progress"]["inputs"] != self.digest:
            raise InputError(f"the data changed since the run in {folder} began: {claims.ADVICE}")
        return None if stored["progress"] is None else stored
