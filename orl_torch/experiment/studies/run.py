"""One run: fit growing shares of a log, measure each fit, and write the run's folder."""

import copy
import math
from dataclasses import asdict
from pathlib import Path

import torch
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from tqdm import tqdm

from orl_torch.checks import check_count
from orl_torch.data import Log
from orl_torch.experiment.reporting import pictures, results
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.studies.base import Study
from orl_torch.experiment.studies.progress import Progress
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.trainer import fit, prepare
from orl_torch.models import Loss, TransitionModel, save


class Run:
    """Trains a fresh copy of `blank` for each size of the log. Resumes an unfinished `folder`."""

    def __init__(
        self,
        study: Study,
        blank: TransitionModel,
        loss: Loss | None,
        settings: Settings,
        folder: Path,
    ) -> None:
        self.study, self.blank, self.loss = study, blank, loss
        self.settings, self.folder = settings, folder
        self.sizes = doubling(study.log.episodes, check_count("points", settings.points))
        if settings.trainer.max_epochs is not None:
            check_count("max_epochs", settings.trainer.max_epochs)
        fitted = {k: x for k, x in vars(study.log).items() if k not in ("propensity", "group")}
        inputs = [*fitted.values(), *blank.buffers()]
        self.progress = Progress(
            folder, asdict(settings), [x for x in inputs if isinstance(x, Tensor)]
        )

    def __call__(self) -> dict[str, float]:
        """The values, by tag, of the model fitted to the whole log."""
        left = [episodes for episodes in self.sizes if not self.progress.is_done(episodes)]
        fitting = self._begin(left[0])  # refuses bad settings before anything is written
        with Board(self.folder) as board:
            board.settings(self.settings.in_use())
            for episodes in tqdm(left, "fit and measure", unit="size", leave=False, disable=None):
                fitting = fitting if episodes == left[0] else self._begin(episodes)
                model = self._train(fitting, last=episodes == left[-1])
                values = self._measure(model, board, episodes)
            concluded = self.study.conclude(model, self._refit, self.folder)
            board.trace(concluded, episodes)
            board.margins(values | concluded)
        save(model, self.folder)
        results.write_results(self.folder, values | concluded)
        return values | concluded

    def _prepare(self, log: Log) -> Fitting:
        return prepare(
            copy.deepcopy(self.blank), log, self.settings.fit, self.loss, self.settings.seed
        )

    def _begin(self, episodes: int) -> Fitting:
        fitting = self._prepare(self.study.log.first(episodes))
        self.progress.start(fitting, episodes)
        return fitting

    def _refit(self, log: Log) -> TransitionModel:
        fitting = self._prepare(log)
        fit(fitting, **asdict(self.settings.trainer), start_method="spawn")
        return fitting.model

    def _train(self, fitting: Fitting, last: bool) -> TransitionModel:
        one_step = fitting.recipe.optimizer == "multiplicative" and fitting.model.max_rounds == 1
        logger = TensorBoardLogger(self.folder, "", "", default_hp_metric=False)
        fit(
            fitting,
            **asdict(self.settings.trainer),
            start_method="spawn",  # only the fit runs in the other processes
            callbacks=[self.progress],
            logger=logger if last and not one_step else False,
        )
        return fitting.model

    @torch.no_grad()
    def _measure(self, model: TransitionModel, board: Board, episodes: int) -> dict[str, float]:
        values = {f"fit/{name}": value for name, value in model.summary().items()}
        measured, errors = self.study.measure(model)
        board.trace(values | measured, episodes)
        labels, by_step = (
            (model.state_labels, model.action_labels),
            (-1, model.states, model.actions),
        )
        visits = model.visit_counts().reshape(by_step).sum(0)
        board.picture("coverage", pictures.coverage(visits, *labels), episodes)
        if errors is not None:
            figure = pictures.model_error(errors.reshape(by_step).nanmean(0), visits, *labels)
            board.picture("model_error", figure, episodes)
        return values | measured


def doubling(total: int, points: int) -> list[int]:
    """Up to `points` sizes, each about twice the one before, ending at `total`."""
    return sorted({math.ceil(total / 2**halvings) for halvings in range(min(points, 64))})
