"""Training the anchor model over observations with Lightning."""

from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from tqdm import tqdm

from orl_torch.checks import InputError
from orl_torch.determinism import repeatable_training
from orl_torch.experiment.training.manners import honest_exits, quiet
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

    def __call__(self, schedule: Schedule, whole: bool) -> None:
        self.device = training_device(schedule.work, self.options)
        with repeatable_training(self.device):
            self._fit(schedule, whole)

    def _fit(self, schedule: Schedule, whole: bool) -> None:
        trainer = self.trainer(schedule.epochs, whole, schedule.work)
        name = "anchor model" if whole else "anchor model, a fold"
        bar = tqdm(desc=name, total=trainer.max_epochs, unit="epoch", leave=False, disable=None)
        with quiet(), honest_exits(), bar:
            trainer.fit(_Following(schedule, bar), schedule)
        schedule.end_round()  # if something stopped it within a round

    def trainer(self, epochs: int = 1, whole: bool = True, work: float = 0) -> Trainer:
        """Lightning's, or a message on what is wrong with the options."""
        given = {k: x for k, x in self.options.items() if whole or k not in _WHOLE_LOG_ONLY}
        if given.get("devices", 1) != 1 or given.get("precision") not in PRECISIONS:
            raise InputError("observations are trained on one device, in 32-true or bf16-mixed")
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
