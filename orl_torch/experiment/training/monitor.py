"""The callback that logs each epoch's losses, and goes back to the best epoch."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from orl_torch.data import Transitions
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.models.modes import evaluating
from orl_torch.models.stopping import BestEpoch, check_finite


class Monitor(Callback):
    """Comes first among the callbacks, so that the others can read its tags.

    All are means over transitions. With episodes held out, `training/loss` is that of the epoch's
    batches as they were trained on; the rest are measured at its end.
    """

    def __init__(self) -> None:
        self.best = BestEpoch()
        self.running: Any = 0.0
        self.last: dict[str, float] = {}

    def on_train_start(self, trainer: Trainer, fitting: Any) -> None:
        """Lightning checkpoints an epoch before it steps these, so a resumed fit would miss one."""
        for config in trainer.lr_scheduler_configs:
            scheduler: Any = config.scheduler
            each_epoch = config.reduce_on_plateau and (config.interval, config.frequency) == (
                "epoch",
                1,
            )
            if (
                each_epoch
                and scheduler.last_epoch < trainer.current_epoch
                and config.monitor in self.last
            ):
                scheduler.step(self.last[config.monitor])

    def on_train_batch_end(
        self, trainer: Trainer, fitting: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # Lightning has divided the loss by the number of batches that it accumulates.
        loss = outputs["loss"].double() * trainer.accumulate_grad_batches * fitting.batch_mass
        totals = torch.stack([loss / trainer.world_size, batch.times.double().sum()])
        self.running = totals + (self.running if batch_idx else 0)

    def on_train_epoch_end(self, trainer: Trainer, fitting: Any) -> None:
        fitting.end_epoch()
        held_out = fitting.data.held_out
        if held_out is None:
            values = _measured(fitting, fitting.data.training, "training/")
        else:
            values = _measured(fitting, held_out, "training/held_out_")
            total, mass = trainer.strategy.reduce(self.running, reduce_op="sum")
            values["training/loss"] = float(total / mass)
        values, epoch = trainer.strategy.broadcast(values), trainer.current_epoch + 1
        watched = values[fitting.watched]
        check_finite(watched, epoch, "lower the learning rate, or check the loss and the precision")
        self.last = values
        for tag, value in values.items():
            fitting.log(tag, torch.tensor(value, dtype=torch.float64), logger=False)
        for logger in trainer.loggers:
            logger.log_metrics(values, epoch)
        if held_out is not None:
            self.best.update(fitting, watched)

    def on_train_end(self, trainer: Trainer, fitting: Any) -> None:
        self.best.restore(fitting)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best.loss, "weights": self.best.weights, "last": self.last}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best.loss = state_dict["best"]
        self.best.weights = state_dict["weights"]
        self.last = state_dict["last"]


def _measured(fitting: Fitting, data: Transitions, prefix: str) -> dict[str, float]:
    data = data.to(fitting.device)
    held_out = fitting.data.held_out is not None
    with evaluating(fitting):
        with torch.no_grad():
            loss = nll = float(fitting.model.nll(data))
        if fitting.loss is not None:  # with gradients on, since a loss may take one itself
            totals = (
                fitting.total(batch, held_out).detach()
                for batch in data.split(fitting.data.batch_size)
            )
            loss = sum(map(float, totals)) / float(data.times.sum())
    return {f"{prefix}loss": loss, f"{prefix}nll": nll}
