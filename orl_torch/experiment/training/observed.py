"""Training the anchor model over observations with Lightning."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from tqdm import tqdm

from orl_torch.checks import InputError
from orl_torch.determinism import repeatable_training
from orl_torch.experiment.training.checkpoints import LatestCheckpoint
from orl_torch.experiment.training.signal_handling import honest_exits, quiet
from orl_torch.experiment.training.trainer import assembled, training_device
from orl_torch.models.observed import Schedule

PRECISIONS = (None, 32, "32", "32-true", "bf16-mixed")
_WHOLE_LOG_ONLY = ("logger", "callbacks")


@dataclass
class UnderLightning:
    """A `trainer` for `learners.Anchors`. `options` are arguments of Lightning's `Trainer`.

    The folds' models train in one batch with the whole log's, or before it if the log is large. A
    `logger` and `callbacks` see only the losses of the whole log's: each epoch has `training/loss`,
    and `training/held_out_loss` with its parts.
    """

    options: dict[str, Any] = field(default_factory=dict)
    device: torch.device | None = field(default=None, init=False)  # of the last fit
    # A run sets this: the file that the next fit keeps up to date, and resumes from if it exists.
    checkpoint: Path | None = field(default=None, init=False)

    def __call__(self, schedule: Schedule, whole: bool) -> None:
        self.device = training_device(schedule.work, self.options)
        with repeatable_training(self.device):
            self._fit(schedule, whole)

    def _fit(self, schedule: Schedule, whole: bool) -> None:
        trainer = self.trainer(schedule.epochs, whole, schedule.work)
        name = "anchor model" if whole else "anchor model, a fold"
        bar = tqdm(desc=name, total=trainer.max_epochs, unit="epoch", leave=False, disable=None)
        resumed = self.checkpoint if self.checkpoint and self.checkpoint.exists() else None
        with quiet(), honest_exits(), bar:
            trainer.fit(_Following(schedule, bar), schedule, ckpt_path=resumed, weights_only=True)
        schedule.end_round()  # if something stopped it within a round

    def trainer(self, epochs: int = 1, whole: bool = True, work: float = 0) -> Trainer:
        """Lightning's, or a message on what is wrong with the options."""
        given = {k: x for k, x in self.options.items() if whole or k not in _WHOLE_LOG_ONLY}
        if given.get("devices", 1) != 1 or given.get("precision") not in PRECISIONS:
            raise InputError("observations are trained on one device, in 32-true or bf16-mixed")
        # Lightning refuses any checkpoint callback under these two options.
        may_save = given.get("enable_checkpointing") is not False and not given.get("barebones")
        if self.checkpoint is not None and may_save:
            callbacks = given.get("callbacks") or []
            given["callbacks"] = [*callbacks, LatestCheckpoint(self.checkpoint)]
        return assembled({"max_epochs": epochs}, given, work)


class _Following(LightningModule):
    def __init__(self, schedule: Schedule, bar: "tqdm[Any]") -> None:
        super().__init__()
        self.model = schedule.model
        self.schedule = schedule
        self.bar = bar
        self.losses: list[Tensor] = []

    def configure_optimizers(self) -> Any:
        optimizer, scheduler = self.schedule.optimization()
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["schedule"] = self.schedule.snapshot()
        # A user's feature map may draw random numbers, as dropout does.
        checkpoint["rng"] = torch.get_rng_state()
        if self.device.type == "cuda":
            checkpoint["gpu_rng"] = torch.cuda.get_rng_state(self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.schedule.restore(checkpoint["schedule"])
        self.bar.update(self.schedule.epoch)
        torch.set_rng_state(checkpoint["rng"])
        device = self.trainer.strategy.root_device  # the module has not been moved there yet
        if device.type == "cuda" and "gpu_rng" in checkpoint:
            torch.cuda.set_rng_state(checkpoint["gpu_rng"], device)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        losses = self.schedule.losses(*batch)
        self.losses.append(losses[-1].detach())
        return losses.sum()

    def on_train_epoch_end(self) -> None:
        values = {f"training/held_out_{name}": x for name, x in self.schedule.end_epoch().items()}
        values["training/loss"], self.losses = float(sum(self.losses) / len(self.losses)), []
        self.log_dict(values, logger=False)
        for logger in self.trainer.loggers:
            logger.log_metrics(values, self.schedule.epoch)
        self.bar.update()
        self.trainer.should_stop |= self.schedule.finished
