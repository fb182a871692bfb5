"""The checkpoint from which a fit resumes. It is written ahead of time, so any exit leaves one."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

SCRATCH_SUFFIX = ".part"
WORK_PER_SAVE = 20
"""Train at least this many times as long as a checkpoint takes before writing another."""


class LatestCheckpoint(Checkpoint):
    """Keeps Lightning's state at the end of a recent epoch in `path`. Lightning calls it last.

    `after_saving` is given the module each time, in the first process only.
    """

    def __init__(self, path: Path, after_saving: Callable[[Any], None] | None = None) -> None:
        self.path = path
        self.after_saving = after_saving
        self.next_save = 0.0

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        began = time.monotonic()
        # A checkpoint does not record a stop, so the last epoch is left to be run again.
        over = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if over or not trainer.strategy.broadcast(began >= self.next_save):
            return
        scratch = self.path.with_name(self.path.name + SCRATCH_SUFFIX)
        trainer.save_checkpoint(scratch)  # every process must take part
        if trainer.is_global_zero:
            scratch.replace(self.path)
            if self.after_saving is not None:
                self.after_saving(pl_module)
        self.next_save = time.monotonic() + WORK_PER_SAVE * (time.monotonic() - began)
