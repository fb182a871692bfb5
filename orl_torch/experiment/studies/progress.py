"""What an unfinished run keeps in its folder, so that the same command can resume it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.experiment.studies import claims
from orl_torch.experiment.training.checkpoints import SCRATCH_SUFFIX, LatestCheckpoint
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.models import checkpoint

TRAINING_VERSION = 2


class Progress(ABC):
    """A record of which of its `sizes` a run is at, and of the `inputs` that it began with.

    Beside that record lies Lightning's checkpoint of the present fit.
    """

    record_name: str

    def __init__(self, folder: Path, sizes: list[int], inputs: Iterable[Tensor]) -> None:
        self.folder = folder
        self.fit_names = [f"fit-{size}.ckpt{end}" for size in sizes for end in ("", SCRATCH_SUFFIX)]
        self.digest = _digest(inputs)
        self.episodes = 0

    @property
    def file_names(self) -> list[str]:
        return [self.record_name, *self.fit_names]

    @property
    def fit_file(self) -> Path:
        """Lightning's checkpoint of the present fit: the optimizer, scheduler and callbacks too."""
        return self.folder / f"fit-{self.episodes}.ckpt"

    def resume(self) -> int:
        """The size that an earlier attempt was at, or 0. Refuses one that had other inputs."""
        if (record := self._read()) is None:
            return 0
        if record["inputs"] != self.digest:
            cause = f"the data changed since the run in {self.folder} began"
            raise InputError(f"{cause}: {claims.ADVICE}")
        self.episodes = int(record["episodes"])
        return self.episodes

    def tidy(self) -> None:
        """Remove what only an unfinished run needs."""
        self._remove_fits()

    @abstractmethod
    def _read(self) -> dict[str, Any] | None:
        """The record of an earlier attempt, if there is one."""

    def _record(self) -> dict[str, Any]:
        return {"episodes": self.episodes, "inputs": self.digest}

    def _remove_fits(self) -> None:
        for name in self.fit_names:
            (self.folder / name).unlink(missing_ok=True)


class TableProgress(Progress):
    """The record is part of the model's file, so `orl.load` opens an unfinished run too."""

    record_name = checkpoint.FILE_NAME
    _trained_alike = False

    def start(self, fitting: Fitting, episodes: int) -> Path | None:
        """Record that the fit to `episodes` has begun. Gives where it stopped, if it had before."""
        if episodes == self.episodes and self._trained_alike and self.fit_file.exists():
            return self.fit_file
        self.episodes = episodes
        self._remove_fits()
        self._save_model(fitting)
        return None

    def callback(self) -> LatestCheckpoint:
        return LatestCheckpoint(self.fit_file, self._save_model)

    def _read(self) -> dict[str, Any] | None:
        if not (self.folder / self.record_name).exists():
            return None
        record: dict[str, Any] | None = checkpoint.read(self.folder)["progress"]
        # The fit of a release that trained in another way starts again.
        self._trained_alike = record is not None and record.get("training") == TRAINING_VERSION
        return record

    def _save_model(self, fitting: Fitting) -> None:
        checkpoint.save(fitting.model, self.folder, self._record() | {"training": TRAINING_VERSION})


class ObservedProgress(Progress):
    """Keeps nothing, so an unfinished run starts again."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, [], [])

    @property
    def file_names(self) -> list[str]:
        return []

    def _read(self) -> None:
        return None


def _digest(inputs: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in inputs:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
