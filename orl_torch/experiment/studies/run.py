"""One run: analyse growing shares of a log, and write the run's folder."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path

import torch
from lightning.pytorch.loggers import Logger
from tqdm import tqdm

from orl_torch.checks import check_count
from orl_torch.data import Log
from orl_torch.experiment.reporting import results
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.studies import claims
from orl_torch.experiment.studies.parts import Training
from orl_torch.experiment.studies.progress import Progress
from orl_torch.experiment.studies.settings import Settings


class Analysis(ABC):
    """What a run does with each size of its `log`, which holds either states or observations.

    Attributes:
        sizes: the numbers of episodes to analyse, ending with the whole log's.
        progress: what it keeps in `folder` until the run has finished.
        notes: lines for the reader of the final table.
        trained_on: where the last fit ran, if there was one.
    """

    horizon: int | None
    progress: Progress
    notes: tuple[str, ...] = ()
    trained_on: torch.device | None = None

    def __init__(self, log: Log, training: Training, settings: Settings, folder: Path) -> None:
        self.log = log
        self.training = training
        self.settings = settings
        self.folder = folder
        self.sizes = doubling(log.episodes, check_count("points", settings.points))

    @abstractmethod
    def prepare(self, sizes: list[int]) -> None:
        """Get ready for the `sizes` that are left, and refuse bad settings. Writes nothing."""

    @abstractmethod
    def measure(self, episodes: int, board: Board, loggers: list[Logger]) -> dict[str, float]:
        """Fit the first `episodes`, and give the values by tag."""

    @abstractmethod
    def conclude(self) -> dict[str, float]:
        """Write the policy and any report. Gives the tags that only the whole log has."""


class Run:
    """Takes an `analysis` through its sizes, in a free folder or one that it left unfinished."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.settings = analysis.settings
        self.folder = analysis.folder

    def __call__(self, job: results.Job) -> dict[str, float]:
        """The values, by tag, from the whole log."""
        analysis = self.analysis
        config = asdict(self.settings)
        claims.check_folder(self.folder, config, analysis.progress.file_names)
        reached = analysis.progress.resume()
        left = [episodes for episodes in analysis.sizes if episodes >= reached]
        curves = {} if left == analysis.sizes else results.read_curves(self.folder)
        analysis.prepare(left)
        loggers = analysis.training.loggers()

        # Nothing has been written so far, so a refusal leaves nothing behind.
        claims.claim(self.folder, config)
        job.write(self.folder)
        values = self._analyse(left, curves, loggers)
        for logger in loggers:
            logger.log_hyperparams(self.settings.in_use())
            logger.log_metrics(values)
            logger.finalize("success")
        results.write_results(self.folder, values)  # last, since they mark the run as finished
        analysis.progress.tidy()
        return values

    def _analyse(
        self, sizes: list[int], curves: results.Curves, loggers: list[Logger]
    ) -> dict[str, float]:
        """Add each of the `sizes` to the `curves`, and give the last one's values."""
        with Board(self.folder) as board:
            board.settings(self.settings.in_use())
            for episodes in tqdm(sizes, "fit and measure", unit="size", leave=False, disable=None):
                curves[episodes] = self.analysis.measure(episodes, board, loggers)
                board.trace(curves[episodes], episodes)
                results.write_curves(self.folder, curves)
            whole = sizes[-1]
            concluded = self.analysis.conclude()
            board.trace(concluded, whole)
            curves[whole] |= concluded
            board.margins(curves[whole])
        results.write_curves(self.folder, curves)
        return curves[whole]


def doubling(total: int, points: int) -> list[int]:
    """Up to `points` sizes, each about twice the one before, ending at `total`."""
    return sorted({math.ceil(total / 2**halvings) for halvings in range(min(points, 64))})
