"""Fitting a model to a log with Lightning."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from orl_torch.checks import InputError, check_choice, check_count, check_range
from orl_torch.data import Log, Transitions
from orl_torch.models import Multiplicative, TransitionModel

Model = TypeVar("Model", bound=TransitionModel)

EPOCHS = {"multiplicative": 1, "adam": 500}


def train(
    model: Model,
    log: Log,
    optimizer: str = "multiplicative",
    learning_rate: float = 0.05,
    batch_size: int = 2**20,
    max_epochs: int | None = None,
    accelerator: str = "auto",
    **trainer: Any,
) -> Model:
    """Train `model` on the likelihood of `log`, from scratch. Other keywords go to `Trainer`."""
    check_choice("optimizer", optimizer, tuple(EPOCHS))
    model.observe(log, logits=optimizer == "adam")
    data = TransitionData(model.seen, check_count("batch_size", batch_size))
    module = Likelihood(model, optimizer, check_range("learning_rate", learning_rate, 0))
    options: dict[str, Any] = {
        "accelerator": pick_device(accelerator).type,
        "devices": 1,
        "max_epochs": EPOCHS[optimizer]
        if max_epochs is None
        else check_count("max_epochs", max_epochs),
        "accumulate_grad_batches": max(1, len(data.batches)),
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    home = model.device
    with quiet():
        Trainer(**options | trainer).fit(module, data)
    return model.to(home)


def pick_device(accelerator: str) -> torch.device:
    """ "auto" is CUDA or the CPU; Apple's GPUs have no float64."""
    check_choice("accelerator", accelerator, ("auto", "cpu", "cuda", "gpu"))
    if accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise InputError(f"accelerator={accelerator}, but torch finds no CUDA device")
    return torch.device("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")


class TransitionData(LightningDataModule):
    """Batches of distinct transitions with their counts: an epoch's cost ignores repeats."""

    def __init__(self, seen: Transitions, batch_size: int) -> None:
        super().__init__()
        if len(seen.times) == 0:
            raise InputError("the log shows no transition to learn from")
        starts = range(0, len(seen.times), batch_size)
        self.batches = [seen.select(slice(start, start + batch_size)) for start in starts]

    def train_dataloader(self) -> DataLoader[Transitions]:
        return DataLoader(self.batches, batch_size=None)  # type: ignore[arg-type]


class Likelihood(LightningModule):
    """Minimises a model's negative log-likelihood."""

    def __init__(self, model: TransitionModel, optimizer: str, learning_rate: float) -> None:
        super().__init__()
        self.model, self.optimizer, self.learning_rate = model, optimizer, learning_rate
        self.transitions = int(model.seen.times.sum())

    def training_step(self, batch: Transitions) -> Tensor:
        loss: Tensor = self.model(batch) / self.transitions
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        if self.optimizer == "multiplicative":
            return Multiplicative(self.model)
        return torch.optim.Adam(self.model.parameters(), self.learning_rate)


@contextmanager
def quiet() -> Iterator[None]:
    """Without Lightning's device lines, adverts and tuning hints."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
