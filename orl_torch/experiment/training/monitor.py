"""The callback that logs each epoch's losses, and goes back to the best epoch."""

import math
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import Transitions
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.models.modes import evaluating


class Monitor(Callback):
    """Comes first among the callbacks, so that the others can read its tags.

    All are means over transitions. With episodes held out, `training/loss` is that of the epoch's
    batches as they were trained on; the rest are measured at its end.
    """

    def __init__(self) -> None:
        self.best, self.weights = math.inf, dict[str, Tensor]()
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
        held_out = fitting.data.held_out
        if held_out is None:
            values = _measured(fitting, fitting.data.training, "training/")
        else:
            values = _measured(fitting, held_out, "training/held_out_")
            total, mass = trainer.strategy.reduce(self.running, reduce_op="sum")
            values["training/loss"] = float(total / mass)
        values, epoch = trainer.strategy.broadcast(values), trainer.current_epoch + 1
        if not math.isfinite(watched := values[fitting.watched]):
            advice = "lower the learning rate, or check the loss and the precision"
            raise InputError(
                f"training diverged in epoch {epoch}, to a loss of {watched}: {advice}"
            )
        self.last = values
        for tag, value in values.items():
            fitting.log(tag, torch.tensor(value, dtype=torch.float64), logger=False)
        for logger in trainer.loggers:
            logger.log_metrics(values, epoch)
        if held_out is not None and watched < self.best:
            self.best, self.weights = (
                watched,
                {n: x.detach().clone() for n, x in _trained(fitting).items()},
            )

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, fitting: Any) -> None:
        for name, tensor in _trained(fitting).items():
            tensor.copy_(self.weights.get(name, tensor))

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "weights": self.weights, "last": self.last}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


def _measured(fitting: Fitting, data: Transitions, prefix: str) -> dict[str, float]:
    data = data.to(fitting.device)
    with evaluating(fitting.model):
        with torch.no_grad():
            loss = nll = float(fitting.model.nll(data))
        if fitting.loss is not None:  # with gradients on, since a loss may take one itself
            totals = (
                fitting.total(batch).detach() for batch in data.split(fitting.data.batch_size)
            )
            loss = sum(map(float, totals)) / float(data.times.sum())
    return {f"{prefix}loss": loss, f"{prefix}nll": nll}


def _trained(fitting: Fitting) -> dict[str, Tensor]:
    """The parameters, and the running statistics of any normalisation layers."""
    running = {name: x for name, x in fitting.model.named_buffers() if ".running_" in name}
    return dict(fitting.model.named_parameters()) | running
