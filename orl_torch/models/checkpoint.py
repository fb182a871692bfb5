"""The stored form of a model: tensors and plain values only, so loading runs no code."""

import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch import nn

from orl_torch.checks import InputError, not_ours
from orl_torch.files import atomic, unpacked_size
from orl_torch.models.anchor import AnchorModel
from orl_torch.models.base import TransitionModel
from orl_torch.models.consistency import check_stored
from orl_torch.models.encoders import FixedWeights
from orl_torch.models.feature_model import FeatureModel
from orl_torch.models.full_rank import FullRankModel
from orl_torch.models.mlp import MLP
from orl_torch.models.tabular import TabularModel

FORMATS = (1, 2, 4)
"""A model is stored in the first format that holds it.

Format 2 adds the shrinkage. Format 4 adds the concentration, learned rewards and full-rank models.
"""
FILE_NAME = "model.ckpt"


def save(
    model: TransitionModel, folder: str | Path, progress: dict[str, Any] | None = None
) -> None:
    """Write `model` to `folder`, for `load`. An unfinished run adds its `progress`.

    The file is model.ckpt, and replaces an earlier one atomically, unless that is not ours. It
    holds the parameters, the labels and the log's counts, as tensors and plain values.
    """
    stored = {"format": _format(model), **_describe(model), "state_dict": model.state_dict()}
    if progress is None:  # a run has checked its folder already
        check_replaceable(Path(folder) / FILE_NAME, {"format", "kind", "state_dict"})
    write_plain(Path(folder) / FILE_NAME, {**stored, "progress": progress})


def load(
    run_folder: str | Path, features: nn.Module | None = None, model: TransitionModel | None = None
) -> TransitionModel:
    """The model of a run, on the CPU, with its labels and dtype.

    A class of your own is never imported: pass an instance of it, as `features` for a feature
    map or as `model` for a whole model, to be filled with the stored values.
    """
    stored = read(run_folder)
    if stored["progress"] is not None:
        warnings.warn(f"{run_folder} holds an unfinished run", stacklevel=2)
    state = stored["state_dict"]
    if features is not None and (model is not None or stored["kind"] in ("tabular", "anchor")):
        raise InputError("features has no effect: no feature map is rebuilt from this run")
    try:
        model = _rebuild(stored, features) if model is None else model
        model.to("cpu", state["reward_sums"].dtype).load_state_dict(state)
    except (RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{run_folder}: {' '.join(str(error).split())}") from error
    return model.eval()


def read(folder: str | Path) -> dict[str, Any]:
    """The contents of the checkpoint in `folder`."""
    stored = read_plain(path := Path(folder) / FILE_NAME, FORMATS)
    try:
        check_stored(stored)
    except (InputError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        cause = str(error) if isinstance(error, InputError) else f"it lacks or garbles {error}"
        raise InputError(f"{path} is damaged: {cause}") from error
    return stored


def write_plain(path: Path, stored: dict[str, Any]) -> None:
    """Write tensors and plain values atomically, with the checksums that `read_plain` tests."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save(stored, file)
    finally:
        torch.serialization.set_crc32_options(with_checksums)


def check_replaceable(path: Path, keys: Collection[str]) -> None:
    """Refuse to replace a file that lacks our `keys`: other programs use the same names."""
    if not path.exists():
        return
    try:
        ours = set(keys) <= torch.load(path, "meta", weights_only=True).keys()
    except Exception:  # a foreign pickle can raise anything
        ours = False
    if not ours:
        raise not_ours(path)


def read_plain(path: Path, versions: tuple[int, ...]) -> dict[str, Any]:
    """A file of tensors and plain values that has one of these format numbers."""
    try:
        if unpacked_size(path) > 2 * path.stat().st_size:  # torch never compresses a checkpoint
            raise ValueError("it expands")
        _check_checksums(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        unread = isinstance(error, OSError) and error.filename and error.strerror
        cause = unread or "damaged, or not a checkpoint"
        raise InputError(f"{path}: {cause}") from error
    if not isinstance(stored, dict) or stored.get("format") not in versions:
        known = " or ".join(map(str, versions))
        raise InputError(f"{path} is not a format-{known} checkpoint: it may need a newer release")
    return stored


def _check_checksums(path: Path) -> None:
    """`torch.load` does not. Where torch was told to write none, all members have the same."""
    with zipfile.ZipFile(path) as archive:
        if len({member.CRC for member in archive.infolist()}) > 1 and archive.testzip():
            raise ValueError("a checksum fails")


def _format(model: TransitionModel) -> int:
    uses_counts = isinstance(model, FeatureModel) and model.concentration is not None
    if uses_counts or isinstance(model, FullRankModel) or model.learned_rewards is not None:
        return 4
    return 2 if isinstance(model, FeatureModel) and model.shrinkage else 1


def _describe(model: TransitionModel) -> dict[str, Any]:
    if type(model) is TabularModel:
        settings = {"unvisited": str(model.unvisited), "per_step": bool(model.per_step)}
        return {"kind": "tabular", "settings": settings}
    if not isinstance(model, FeatureModel) or type(model) not in (AnchorModel, FullRankModel):
        return {"kind": "own_model", "settings": {"class": type(model).__name__}}
    if isinstance(model.encoder, FixedWeights):
        return {"kind": "anchor", "settings": {}}
    rank = {"full_rank": True} if isinstance(model, FullRankModel) else {}
    if type(features := model.encoder.features) is MLP:
        return {"kind": "mlp", "settings": features.sizes, **rank}
    return {"kind": "own_features", "settings": {"class": type(features).__name__}, **rank}


def _rebuild(stored: dict[str, Any], features: nn.Module | None) -> TransitionModel:
    kind, settings, state = stored["kind"], stored["settings"], stored["state_dict"]
    labels = {name: state["_extra_state"][name] for name in ("states", "actions")}
    if kind == "tabular":
        return TabularModel(**labels, **settings)
    if kind == "anchor":
        return AnchorModel(state["encoder.weights"], **labels)
    if kind == "mlp" and features is None:
        features = MLP(**settings)
    if kind == "own_model" or features is None:
        keyword, name = kind.removeprefix("own_"), settings["class"]
        raise InputError(
            f"this run used your own {name}: pass orl.load(..., {keyword}={name}(...))"
        )
    inputs = {name: state.get(f"encoder.{name}") for name in ("state_features", "action_features")}
    make = FullRankModel if stored.get("full_rank") else AnchorModel
    return make(features.to(state["reward_sums"].dtype), **labels, **inputs)
