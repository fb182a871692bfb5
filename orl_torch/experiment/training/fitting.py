"""The LightningModule: one model, its loss and its optimizer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from orl_torch.checks import InputError, name_of
from orl_torch.data import Transitions
from orl_torch.experiment.training.batches import TransitionData
from orl_torch.experiment.training.optimizers import optimization
from orl_torch.experiment.training.recipe import Recipe, network_parameters, row_parameters
from orl_torch.models import AnchorModel, Loss, TransitionModel
from orl_torch.models.feature_model import FeatureModel
from orl_torch.models.losses import takes_log
from orl_torch.models.modes import evaluating
from orl_torch.models.rewards import reward_table


class Fitting(LightningModule):
    """Each epoch seeds itself, so a checkpoint is all that an exact resumption needs."""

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
        self.rows_by_em = recipe.rows_by_em(model, loss is not None)
        self.takes_log = takes_log(loss)

    @property
    def watched(self) -> str:
        """The tag that decides when to stop."""
        return "training/loss" if self.data.held_out is None else "training/held_out_loss"

    @property
    def work(self) -> float:
        """The multiply-adds of a batch: one for each transition and weight or anchor."""
        weights = sum(x.numel() for x in network_parameters(self.model) if not is_lazy(x))
        anchors = len(self.model.rows) if isinstance(self.model, AnchorModel) else 1
        return min(len(self.data.training.times), self.data.batch_size) * (weights + anchors)

    def total(self, batch: Transitions, held_out: bool = False) -> Tensor:
        """The loss that is optimised, summed over a `batch` of training or `held_out` data."""
        context = {"log": self.data.logs[held_out]} if self.takes_log else {}
        total = self.model(batch) if self.loss is None else self.loss(self.model, batch, **context)
        if not isinstance(total, Tensor) or total.numel() != 1:
            found = list(total.shape) if isinstance(total, Tensor) else type(total).__name__
            raise InputError(
                f"the loss {name_of(self.loss)} must return a tensor of one number, "
                f"its sum over the batch, not {found}"
            )
        return total.reshape(())

    @contextmanager
    def rows_frozen(self) -> Iterator[None]:
        """Rows that EM moves get no gradient, and no optimizer sees them."""
        rows = row_parameters(self.model) if self.rows_by_em else []
        try:
            for x in rows:
                x.requires_grad_(False)
            yield
        finally:
            for x in rows:
                x.requires_grad_(True)

    def end_epoch(self) -> None:
        """Every process has all the data, so they all take the same step of EM."""
        if self.rows_by_em and isinstance(self.model, AnchorModel):
            self.model.update_rows(*self.data.parts(self.model.device, self.model.dtype))

    def finish(self) -> None:
        """Choose what the counts are worth, and then let the rows see the held-out episodes too.

        The model also keeps the table of the loss's `reward` module, if it has one.
        """
        model = self.model
        if isinstance(reward := getattr(self.loss, "reward", None), nn.Module):
            table = reward_table(reward, model.states, model.actions)
            model.learned_rewards = table.detach().cpu().clone()
        training, held_out = self.data.parts(model.device, model.dtype)
        if self.recipe.use_counts and isinstance(model, FeatureModel):
            model.use_counts(training, held_out)
        if self.rows_by_em and isinstance(model, AnchorModel) and held_out is not None:
            model.update_rows(training, held_out, whole_log=True)

    def configure_optimizers(self) -> Any:
        return optimization(self, self.recipe, self.watched)

    def on_train_epoch_start(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.current_epoch]).generate_state(1)[0])
        # torch.manual_seed records a stack trace for each kind of device, which outlasts an epoch.
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(seed)
        self.train()

    def training_step(self, batch: Transitions) -> Tensor:
        with self._normalising(len(batch.times)):
            total = self.total(batch)
        if not total.requires_grad:
            raise InputError(f"the loss {name_of(self.loss)} has no gradient in the model")
        return total * self.trainer.world_size / self.batch_mass  # DDP takes the processes' mean

    @contextmanager
    def _normalising(self, rows: int) -> Iterator[None]:
        """One row has no variance, so BatchNorm then uses its running one."""
        layers = [x for x in self.model.modules() if isinstance(x, _BatchNorm)] if rows < 2 else []
        with evaluating(*layers):
            yield
