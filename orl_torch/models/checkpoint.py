"""The stored form of a fitted model: tensors and plain values only."""

from pathlib import Path
from typing import Any

import torch

from orl_torch.checks import InputError
from orl_torch.files import atomic
from orl_torch.models.base import TransitionModel
from orl_torch.models.tabular import TabularModel

FORMAT = 1
FILE_NAME = "model.ckpt"


def save(model: TransitionModel, folder: str | Path) -> None:
    """Write `model` to `folder`, for `load`."""
    assert isinstance(model, TabularModel)
    settings = {"unvisited": model.unvisited, "per_step": model.per_step}
    stored = {"format": FORMAT, "kind": "tabular", "settings": settings}
    with atomic(Path(folder) / FILE_NAME) as scratch:
        torch.save({**stored, "state_dict": model.state_dict()}, scratch)


def load(run_folder: str | Path) -> TransitionModel:
    """The model of a run, on the CPU, with its labels and dtype."""
    stored = _read(Path(run_folder) / FILE_NAME)
    state = stored["state_dict"]
    model = TabularModel(**state["_extra_state"], **stored["settings"])
    model.to(state["reward_sums"].dtype).load_state_dict(state)
    return model


def _read(path: Path) -> dict[str, Any]:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        cause = error.strerror if isinstance(error, OSError) else "damaged, or not a checkpoint"
        raise InputError(f"{path}: {cause}") from error
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f"{path} is not a format-{FORMAT} checkpoint: it may need a newer release")
    return stored
