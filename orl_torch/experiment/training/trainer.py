"""Fitting a model to a log with Lightning."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.parameter import is_lazy

from orl_torch.checks import InputError, check_count
from orl_torch.data import Log
from orl_torch.determinism import repeatable_training
from orl_torch.devices import accelerator_for, pick_device
from orl_torch.experiment.training.batches import TransitionData
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.monitor import Monitor
from orl_torch.experiment.training.recipe import Recipe, has_learned_anchors
from orl_torch.experiment.training.signal_handling import honest_exits, quiet
from orl_torch.models import AnchorModel, Loss, MaxCausalEntropy, TransitionModel
from orl_torch.models.anchor import EM_TOLERANCE
from orl_torch.modes import ordinary_mode

Model = TypeVar("Model", bound=TransitionModel)

GRADIENT_EPOCHS = 500
HELD_OUT_TOLERANCE = 1e-3
"""In nats a transition: a smaller gain in the held-out likelihood counts as none."""
TRAINER_OPTIONS = frozenset(inspect.signature(Trainer).parameters)
_BY_GRADIENT = (
    "gradient_clip_val",
    "accumulate_grad_batches",
    "limit_train_batches",
    "overfit_batches",
    "fast_dev_run",
)


def train(model: Model, log: Log, loss: Loss | None = None, seed: int = 0, **options: Any) -> Model:
    """Minimise the sum of `loss(model, batch)` over `log`, and give `model` back in eval mode.

    Its probability rows start afresh; a feature map starts as it is. Under the likelihood, a
    trained network then becomes the prior of the counts: see `use_counts` in `Recipe`.

    Training stops when the loss has stopped falling, unless the callbacks hold an `EarlyStopping`
    of your own. With episodes held out, it is their loss that counts, and the model goes back to
    its best epoch.

    A GPU is used if the steps are large enough to gain from it, or `accelerator` asks for it. It
    then runs torch's deterministic algorithms, unless you pass `deterministic=False`.

    Args:
        loss: by default, the negative log-likelihood. If it names `log`, it is also given the
            episodes that the batch comes from. If it is a module, it is trained too.
        seed: draws the held-out episodes, the batches and any dropout.
        options: the fields of `Recipe`, such as `optimizer` and `scheduler`; any argument of
            Lightning's `Trainer`; and `ckpt_path`, to resume from a `ModelCheckpoint`.
    """
    own = {field.name: options.pop(field.name) for field in fields(Recipe) if field.name in options}
    if any(x.is_inference() for x in (*model.parameters(), *model.buffers()) if not is_lazy(x)):
        raise InputError("a model that was built in inference mode cannot be trained")
    with ordinary_mode(), torch.enable_grad():
        fit(prepare(model, log, Recipe(**own), loss, seed), **options)
    return model


def prepare(
    model: TransitionModel, log: Log, recipe: Recipe, loss: Loss | None, seed: int
) -> Fitting:
    """Show `log` to `model` and set up its training."""
    recipe, seed = recipe.complete(model, loss), check_count("seed", seed, 0)
    by_em = recipe.multiplicative or recipe.rows_by_em(model, loss is not None)
    model.eval().observe(log, logits=not by_em)
    data = TransitionData(model, log, recipe.batch_size or 1, recipe.held_out or 0, seed)
    if isinstance(model, AnchorModel) and has_learned_anchors(model) and len(data) > 0:
        model.start_rows(data.training, seed)
    if isinstance(loss, MaxCausalEntropy):
        loss.start(model, data.logs[0])
    return Fitting(model, data, recipe, loss, seed)


def fit(fitting: Fitting, ckpt_path: str | Path | None = None, **options: Any) -> torch.device:
    """Train, and leave the model on its own device and in its own dtype, in eval mode.

    Gives the device that the training ran on.
    """
    device = training_device(fitting.work, options)
    with repeatable_training(device):  # from before the `Trainer`, which changes global settings
        trainer = make_trainer(fitting, **options)
        if len(fitting.data) > 0:  # one-step episodes without next states show only rewards
            _fit(fitting, trainer, ckpt_path, options.get("precision") is not None)
    return device


def training_device(work: float, options: dict[str, Any]) -> torch.device:
    """For steps of this much `work`, given these arguments of Lightning's `Trainer`."""
    devices = 1 if options.get("devices") is None else options["devices"]
    return pick_device(
        accelerator_for(work, options.get("accelerator") or "auto", devices), devices
    )


def _fit(fitting: Fitting, trainer: Trainer, ckpt_path: str | Path | None, casts: bool) -> None:
    single = casts and trainer.precision.endswith(("32-true", "mixed"))
    with quiet(), honest_exits(), ExitStack() as stack:
        for part in fitting.children():  # the model, and a loss that is a module
            stack.enter_context(_borrowed(part, single))
        stack.enter_context(fitting.rows_frozen())
        trainer.fit(fitting, datamodule=fitting.data, ckpt_path=ckpt_path, weights_only=True)
    fitting.finish()


def make_trainer(
    fitting: Fitting, start_method: Literal["popen", "spawn"] = "popen", **given: Any
) -> Trainer:
    """Lightning's `Trainer` with the `given` arguments, of which None means our default."""
    if whole_epochs := fitting.recipe.multiplicative:
        _check_multiplicative(given)
    options: dict[str, Any] = {
        "max_epochs": fitting.model.max_rounds if whole_epochs else GRADIENT_EPOCHS,
        "accumulate_grad_batches": max(1, len(fitting.data)) if whole_epochs else 1,
    }
    devices = check_count("devices", 1 if given.get("devices") is None else given["devices"])
    if devices > 1:  # every process holds the same counts and features, so none need sending
        options["strategy"] = DDPStrategy(start_method=start_method, broadcast_buffers=False)
    callbacks = _callbacks(fitting, given.get("callbacks") or [])
    return assembled(options, given | {"callbacks": callbacks}, fitting.work)


def assembled(ours: dict[str, Any], given: dict[str, Any], work: float) -> Trainer:
    """A quiet `Trainer` with `ours` as its defaults, or a message on what is wrong with `given`.

    `work` counts the multiply-adds of a step, for `accelerator="auto"`.
    """
    if unknown := sorted(given.keys() - TRAINER_OPTIONS):
        raise InputError(f"{unknown[0]} is no argument of Lightning's Trainer")
    given = {k: x for k, x in given.items() if x is not None}
    devices, callbacks = given.get("devices", 1), given.get("callbacks", [])
    callbacks = [callbacks] if isinstance(callbacks, Callback) else callbacks
    options: dict[str, Any] = {
        "devices": devices,
        "use_distributed_sampler": False,
        "logger": False,
        "enable_checkpointing": any(isinstance(x, Checkpoint) for x in callbacks),
        "enable_progress_bar": any(isinstance(x, ProgressBar) for x in callbacks),
        "enable_model_summary": False,
    }
    accelerator = training_device(work, given).type
    if given.get("max_epochs", -1) != -1:  # which is Lightning's "no limit"
        check_count("max_epochs", given["max_epochs"])
    if "strategy" not in given and given.get("num_nodes", 1) == 1:
        options["plugins"] = [LightningEnvironment()]  # a Slurm job is no sign of a cluster fit
    options |= ours | given
    options["accelerator"] = accelerator
    try:
        with quiet():
            return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {error}") from error


def _check_multiplicative(given: dict[str, Any]) -> None:
    """Its step needs the exact gradient of all the data."""
    spoilers = [name for name in _BY_GRADIENT if given.get(name)]
    if spoilers := spoilers + ["16-bit precision"] * ("16" in str(given.get("precision"))):
        raise InputError(f"{spoilers[0]} needs a gradient optimizer, such as optimizer=adam")


def _callbacks(fitting: Fitting, given: Any) -> list[Callback]:
    recipe, callbacks = fitting.recipe, [given] if isinstance(given, Callback) else list(given)
    if any(isinstance(x, EarlyStopping) for x in callbacks):
        if recipe.patience not in (None, Recipe.patience):
            raise InputError("patience has no effect beside an EarlyStopping of your own")
    elif recipe.patience is not None:
        gain = EM_TOLERANCE if fitting.data.held_out is None else HELD_OUT_TOLERANCE
        if fitting.loss is not None:  # it has its own scale
            gain = 0.0
        callbacks.append(
            EarlyStopping(fitting.watched, gain, 1 if recipe.multiplicative else recipe.patience)
        )
    return [Monitor(), *callbacks]


@contextmanager
def _borrowed(model: nn.Module, single: bool) -> Iterator[None]:
    """Lightning moves and converts a model. Counts and features must not come back rounded.

    It leaves float64 alone under `single` and mixed precision, which would then do nothing.
    """
    buffers = dict(model.named_buffers())
    tensors = (*model.parameters(), *buffers.values(), torch.zeros(0))
    like = next(x for x in tensors if x.is_floating_point())
    device, dtype = like.device, like.dtype
    model.to(torch.float32 if single else dtype)
    try:
        yield
    finally:
        kept = [name for name, x in model.named_buffers() if x.equal(buffers[name].to(x))]
        model.to(device, dtype).eval().zero_grad()
        for name in kept:
            model.get_buffer(name).copy_(buffers[name])
