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
from orl_torch.models.observed import Course

PRECISIONS = (None, 32, "32", "32-true", "bf16-mixed")
_WHOLE_LOG_ONLY = ("logger", "callbacks")


@dataclass
class UnderLightning:
    """A `trainer` for `learners.Anchors`. `options` are arguments of Lightning's `Trainer`.

    A `logger` and `callbacks` among them see only the fit to the whole log, not those of the folds.
    Each epoch logs `training/loss`, and `training/held_out_loss` with its parts.
    """

    options: dict[str, Any] = field(default_factory=dict)
    device: torch.device | None = field(default=None, init=False)  # of the last fit

    def __call__(self, course: Course, whole: bool) -> None:
        self.device = training_device(course.work, self.options)
        with repeatable_training(self.device):
            self._fit(course, whole)

    def _fit(self, course: Course, whole: bool) -> None:
        trainer = self.trainer(course.epochs, whole, course.work)
        name = "anchor model" if whole else "anchor model, a fold"
        bar = tqdm(desc=name, total=trainer.max_epochs, unit="epoch", leave=False, disable=None)
        with quiet(), honest_exits(), bar:
            trainer.fit(_Following(course, bar), course)
        course.keep_best()  # if something stopped it within a round

    def trainer(self, epochs: int = 1, whole: bool = True, work: float = 0) -> Trainer:
        """Lightning's, or a message on what is wrong with the options."""
        given = {k: x for k, x in self.options.items() if whole or k not in _WHOLE_LOG_ONLY}
        if given.get("devices", 1) != 1 or given.get("precision") not in PRECISIONS:
            raise InputError("observations are trained on one device, in 32-true or bf16-mixed")
        return assembled({"max_epochs": epochs}, given, work)


class _Following(LightningModule):
    def __init__(self, course: Course, bar: "tqdm[Any]") -> None:
        super().__init__()
        self.model, self.course, self.bar, self.losses = course.model, course, bar, list[Tensor]()

    def configure_optimizers(self) -> Any:
        optimizer, scheduler = self.course.optimization()
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def training_step(self, rows: Tensor) -> Tensor:
        self.losses.append((loss := self.course.loss(rows)).detach())
        return loss

    def on_train_epoch_end(self) -> None:
        values = {f"training/held_out_{name}": x for name, x in self.course.end_epoch().items()}
        values["training/loss"], self.losses = float(sum(self.losses) / len(self.losses)), []
        self.log_dict(values, logger=False)
        for logger in self.trainer.loggers:
            logger.log_metrics(values, self.course.epoch)
        self.bar.update()
