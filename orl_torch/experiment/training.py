"""Fitting a model to a log with Lightning."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, Literal, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException

from orl_torch.checks import InputError, check_choice, check_count
from orl_torch.data import Log
from orl_torch.experiment.batches import TransitionData
from orl_torch.experiment.fitting import Fitting
from orl_torch.experiment.recipe import Recipe
from orl_torch.models import AnchorModel, Loss, TabularModel, TransitionModel

Model = TypeVar("Model", bound=TransitionModel)

ADAM_EPOCHS = 500


def train(model: Model, log: Log, loss: Loss | None = None, seed: int = 0, **options: Any) -> Model:
    """Train `model` on `log`. Its probability rows start afresh; a feature map starts as it is.

    `loss` replaces the likelihood. `options` are the fields of `Recipe`, and Lightning's
    `Trainer` arguments such as `max_epochs`, `accelerator` and `devices`.
    """
    own = {field.name: options.pop(field.name) for field in fields(Recipe) if field.name in options}
    fit(prepare(model, log, Recipe(**own), loss, seed), **options)
    return model


def prepare(
    model: TransitionModel, log: Log, recipe: Recipe, loss: Loss | None, seed: int
) -> Fitting:
    """Show `log` to `model` and set up its training."""
    recipe, seed = recipe.complete(model, loss is not None), check_count("seed", seed, 0)
    model.eval().observe(log, logits=recipe.optimizer == "adam")
    data = TransitionData(model, log, recipe.batch_size or 1, recipe.held_out or 0, seed)
    return Fitting(model, data, recipe, loss, seed)


def fit(
    fitting: Fitting,
    max_epochs: int | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    start_method: Literal["popen", "spawn"] = "popen",
    **trainer: Any,
) -> None:
    """Run the epochs that `fitting` has left, and leave its model where it was, in eval mode."""
    epochs = _epochs(fitting) if max_epochs is None else check_count("max_epochs", max_epochs)
    if len(fitting.data) == 0:  # one-step episodes without next states show only rewards
        return
    whole_epochs = fitting.recipe.optimizer == "multiplicative"
    options: dict[str, Any] = {
        "accelerator": pick_device(accelerator, devices).type,
        "devices": devices,
        "max_epochs": epochs - fitting.epoch,
        "accumulate_grad_batches": len(fitting.data) if whole_epochs else 1,
        "use_distributed_sampler": False,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    if devices > 1:  # every process holds the same counts and features, so none need sending
        options["strategy"] = DDPStrategy(start_method=start_method, broadcast_buffers=False)
    if "strategy" not in trainer and trainer.get("num_nodes", 1) == 1:
        options["plugins"] = [LightningEnvironment()]  # a Slurm job is no sign of a cluster fit
    home = fitting.model.device
    gpus = range(_usable_gpus() if options["accelerator"] == "cuda" else 0)
    with _quiet(), _honest_exits(), torch.random.fork_rng(gpus):
        Trainer(**options | trainer).fit(fitting, datamodule=fitting.data)
    fitting.model.to(home).eval().zero_grad()


def pick_device(accelerator: str, devices: int = 1) -> torch.device:
    """With "auto", CUDA or the CPU: Apple's GPUs have no float64."""
    check_choice("accelerator", accelerator, ("auto", "cpu", "cuda", "gpu"))
    devices, found = check_count("devices", devices), 0 if accelerator == "cpu" else _usable_gpus()
    if accelerator == "cpu" or (accelerator == "auto" and not found):
        return torch.device("cpu")
    if found < devices:
        raise InputError(
            f"accelerator={accelerator} devices={devices}, but torch finds {found} GPUs that work"
        )
    return torch.device("cuda")


def _usable_gpus() -> int:
    """torch also counts a GPU whose driver is too old, or that it has no code for."""
    with warnings.catch_warnings(action="ignore"):
        try:
            works = torch.cuda.is_available() and bool(torch.ones(1, device="cuda").sum())
        except (RuntimeError, AssertionError):
            return 0
    return torch.cuda.device_count() if works else 0


def _epochs(fitting: Fitting) -> int:
    if fitting.recipe.optimizer == "multiplicative":
        if isinstance(fitting.model, TabularModel):
            return 1
        if isinstance(fitting.model, AnchorModel):
            return fitting.model.max_rounds
    return ADAM_EPOCHS


@contextmanager
def _honest_exits() -> Iterator[None]:
    """Lightning answers SIGTERM with status 0, and Ctrl-C by exiting even a notebook."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _quiet() -> Iterator[None]:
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
