"""What an unfinished run keeps in its folder, so that the same command can resume it."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from orl_torch.checks import InputError, not_ours
from orl_torch.data import Log
from orl_torch.experiment.studies import claims
from orl_torch.experiment.training.checkpoints import SCRATCH_SUFFIX, LatestCheckpoint
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.observed import UnderLightning
from orl_torch.models import checkpoint
from orl_torch.models.observed import Schedule

TRAINING_VERSION = 2
OBSERVED_FORMAT = 1


class Progress(ABC):
    """A record of which of its `sizes` a run is at, and of the `inputs` that it began with.

    Beside that record lies Lightning's checkpoint of the present fit.
    """

    record_name: str

    def __init__(self, folder: Path, sizes: list[int], inputs: Iterable[Tensor | str]) -> None:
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
    """The record also holds the weights of the anchor models that the present size has finished.

    A learner asks for the same fits in the same order each time, so they are known by their number.
    """

    record_name = "progress.ckpt"

    def __init__(self, folder: Path, sizes: list[int], log: Log) -> None:
        assert log.observations is not None
        columns = [x for x in vars(log).values() if isinstance(x, Tensor)]
        names = repr((log.observations.columns, log.action_labels))
        super().__init__(folder, sizes, [*columns, log.observations.values, names])
        self.finished_fits: list[list[dict[str, Any]]] = []
        self.fits_asked = 0

    def start(self, episodes: int) -> None:
        """Record that the work on `episodes` has begun, unless an earlier attempt has."""
        self.fits_asked = 0
        if episodes != self.episodes:
            self.episodes = episodes
            self.finished_fits = []
            self._write()

    def train(self, trainer: UnderLightning, schedule: Schedule, whole: bool) -> None:
        """Have `trainer` do as much of the `schedule` as no earlier attempt has."""
        models = [fit.model for fit in schedule.fits]
        if self.fits_asked < len(self.finished_fits):
            for model, weights in zip(models, self.finished_fits[self.fits_asked], strict=True):
                model.load_state_dict(weights)
        else:
            trainer.checkpoint = self.fit_file
            trainer(schedule, whole)
            self.finished_fits.append([copy.deepcopy(model.state_dict()) for model in models])
            self._write()
        self.fits_asked += 1

    def tidy(self) -> None:
        super().tidy()
        (self.folder / self.record_name).unlink(missing_ok=True)

    def _read(self) -> dict[str, Any] | None:
        path = self.folder / self.record_name
        if not path.exists():
            # No checkpoint of ours outlasts the record, and earlier releases wrote none.
            for name in self.fit_names:
                if (self.folder / name).exists():
                    raise not_ours(self.folder / name)
            return None
        checkpoint.check_replaceable(path, {"format", "episodes", "inputs", "fits"})
        record = checkpoint.read_plain(path, (OBSERVED_FORMAT,))
        self.finished_fits = record["fits"]
        return record

    def _write(self) -> None:
        self._remove_fits()  # first, or the next fit could resume from the last one's checkpoint
        record = {"format": OBSERVED_FORMAT, **self._record(), "fits": self.finished_fits}
        checkpoint.write_plain(self.folder / self.record_name, record)


def _digest(inputs: Iterable[Tensor | str]) -> str:
    digest = hashlib.sha256()
    for part in inputs:
        if isinstance(part, str):
            digest.update(part.encode())
        else:
            digest.update(part.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()
