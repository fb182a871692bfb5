"""The LightningModule: one model, its loss, its optimizer and when to stop."""

import copy
import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import Transitions
from orl_torch.experiment.training.batches import TransitionData
from orl_torch.experiment.training.recipe import Recipe, network_parameters, row_parameters
from orl_torch.models import Loss, Multiplicative, TransitionModel
from orl_torch.models.anchor import EM_TOLERANCE


class Fitting(LightningModule):
    """Trains until the watched likelihood stops improving, then goes back to its best epoch.

    Each epoch seeds itself, so `snapshot` is all that an exact resumption needs.
    """

    def __init__(
        self,
        model: TransitionModel,
        data: TransitionData,
        recipe: Recipe,
        loss: Loss | None,
        seed: int,
    ) -> None:
        super().__init__()
        self.model, self.data, self.recipe, self.loss, self.seed = model, data, recipe, loss, seed
        self.batch_mass = float(data.training.times.sum()) / max(1, len(data))
        self.epoch, self.best_epoch, self.best_nll = 0, 0, math.inf
        self.best_state: dict[str, Tensor] = {}
        self.optimizer_state: dict[int, Any] = {}

    def snapshot(self) -> dict[str, Any]:
        """Everything but the model's own state, as of the end of an epoch."""
        self.optimizer_state = self.trainer.optimizers[0].state_dict()["state"]
        names = ("epoch", "best_epoch", "best_nll", "best_state", "optimizer_state")
        return {name: getattr(self, name) for name in names}

    def restore(self, snapshot: dict[str, Any]) -> None:
        vars(self).update(snapshot)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.recipe.optimizer == "multiplicative":
            return Multiplicative(self.model)
        optimizer = torch.optim.Adam(
            [
                {"params": row_parameters(self.model), "lr": self.recipe.logit_learning_rate},
                {"params": network_parameters(self.model), "lr": self.recipe.learning_rate},
            ]
        )
        optimizer.load_state_dict(
            optimizer.state_dict() | {"state": copy.deepcopy(self.optimizer_state)}
        )
        return optimizer

    def on_train_epoch_start(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.epoch]).generate_state(1)[0])
        # torch.manual_seed records a stack trace for each kind of device, which outlasts an epoch.
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
        self.model.train()

    def training_step(self, batch: Transitions) -> Tensor:
        total: Tensor = self.model(batch) if self.loss is None else self.loss(self.model, batch)
        return total / self.batch_mass

    @torch.no_grad()
    def on_train_epoch_end(self) -> None:
        self.epoch += 1
        watched = self.data.monitored.to(self.device)
        nll = self.trainer.strategy.broadcast(float(self.model.eval().nll(watched)))
        if math.isnan(nll):
            raise InputError(f"training diverged in epoch {self.epoch}: lower the learning rate")
        if self.logger is not None:
            held_out = self.data.monitored is not self.data.training
            self.logger.log_metrics({f"training/{'held_out_' * held_out}nll": nll}, self.epoch)
        if nll < self.best_nll - EM_TOLERANCE:
            self.best_epoch, self.best_nll = self.epoch, nll
            if self.recipe.held_out:
                self.best_state = {name: x.clone() for name, x in self._trained().items()}
        patience = self.recipe.patience if self.recipe.optimizer == "adam" else 1
        self.trainer.should_stop = self.epoch - self.best_epoch >= patience

    @torch.no_grad()
    def on_train_end(self) -> None:
        for name, tensor in self._trained().items():
            tensor.copy_(self.best_state.get(name, tensor))

    def _trained(self) -> dict[str, Tensor]:
        """The parameters, and the running statistics of any normalisation layers."""
        running = {name: x for name, x in self.model.named_buffers() if ".running_" in name}
        return dict(self.model.named_parameters()) | running
