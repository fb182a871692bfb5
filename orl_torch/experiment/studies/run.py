"""One run: fit growing shares of a log, measure each fit, and write the run's folder."""

import copy
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor, nn
from tqdm import tqdm

from orl_torch.checks import check_count
from orl_torch.data import Log
from orl_torch.experiment.reporting import pictures, results
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.studies.base import Study, write_learned_rewards
from orl_torch.experiment.studies.parts import Training
from orl_torch.experiment.studies.progress import Progress
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.trainer import fit, make_trainer, prepare
from orl_torch.models import TransitionModel, save


class Run:
    """Trains a fresh copy of `blank` for each size of the log. Resumes an unfinished `folder`."""

    trained_on: torch.device
    """Where the last fit ran."""

    def __init__(
        self,
        study: Study,
        blank: TransitionModel,
        training: Training,
        settings: Settings,
        folder: Path,
    ) -> None:
        self.study, self.blank, self.training = study, blank, training
        self.settings, self.folder = settings, folder
        self.sizes = doubling(study.log.episodes, check_count("points", settings.points))
        unread = "propensity", "group", "stage"  # the stage follows from the rest
        fitted = {k: x for k, x in vars(study.log).items() if k not in unread}
        inputs = [*fitted.values(), *blank.buffers()]
        self.progress = Progress(
            folder, asdict(settings), [x for x in inputs if isinstance(x, Tensor)], self.sizes
        )

    def __call__(self, job: results.Job) -> dict[str, float]:
        """The values, by tag, of the model fitted to the whole log."""
        left = [episodes for episodes in self.sizes if not self.progress.is_done(episodes)]
        fitting = self._prepare(self.study.log.first(left[0]))
        make_trainer(fitting, **self._options(left[0], []))  # bad settings leave nothing written
        curves = results.read_curves(self.folder) if left != self.sizes else {}
        loggers, resumed = self.training.loggers(), self.progress.start(fitting, left[0])
        job.write(self.folder)
        with Board(self.folder) as board:
            board.settings(self.settings.in_use())
            for episodes in tqdm(left, "fit and measure", unit="size", leave=False, disable=None):
                log = self.study.log.first(episodes)
                if episodes != left[0]:
                    resumed = self.progress.start(fitting := self._prepare(log), episodes)
                model = self._train(fitting, episodes, resumed, loggers)
                curves[episodes] = values = self._measure(model, log, board)
                results.write_curves(self.folder, curves)
            concluded = self.study.conclude(model, self._refit, self.folder)
            self.study.notes += write_learned_rewards(self.folder, model)
            board.trace(concluded, episodes)
            values |= concluded
            board.margins(values)
        results.write_curves(self.folder, curves)
        save(model, self.folder)
        finish(self.folder, self.settings, curves, loggers)
        self.progress.tidy()
        return values

    def _prepare(self, log: Log) -> Fitting:
        recipe, loss = self.training.recipe, self.training.loss
        loss = copy.deepcopy(loss) if isinstance(loss, nn.Module) else loss  # each fit trains it
        return prepare(copy.deepcopy(self.blank), log, recipe, loss, self.settings.seed)

    def _options(self, episodes: int, loggers: list[Logger]) -> dict[str, Any]:
        """Those of `fit`. Some callbacks insist on a logger, so there is always one."""
        callbacks = self.training.callbacks(self.folder / "checkpoints" / str(episodes))
        ours = {
            "callbacks": callbacks,
            "logger": loggers or DummyLogger(),
            "default_root_dir": self.folder,
        }
        return ours | self.settings.trainer | {"start_method": "spawn"}  # only the fit is spread

    def _refit(self, log: Log) -> TransitionModel:
        fitting, options = self._prepare(log), self._options(log.episodes, [])
        options["callbacks"] = [x for x in options["callbacks"] if not isinstance(x, Checkpoint)]
        options["enable_checkpointing"] = False
        fit(fitting, **options)
        return fitting.model

    def _train(
        self, fitting: Fitting, episodes: int, resumed: Path | None, loggers: list[Logger]
    ) -> TransitionModel:
        """Only the fit to the whole log is logged, and in TensorBoard only if it has a curve."""
        if not (fitting.recipe.multiplicative and fitting.model.max_rounds == 1):
            loggers = [TensorBoardLogger(self.folder, "", "", default_hp_metric=False), *loggers]
        options = self._options(episodes, loggers if episodes == self.sizes[-1] else [])
        options["callbacks"] = [*options["callbacks"], self.progress]
        self.trained_on = fit(fitting, resumed, **options)
        return fitting.model

    @torch.no_grad()
    def _measure(self, model: TransitionModel, log: Log, board: Board) -> dict[str, float]:
        # For a user's parts, whatever ran before a resumption.
        torch.manual_seed(self.settings.seed)
        values, episodes = {f"fit/{name}": x for name, x in model.summary().items()}, log.episodes
        measured, errors = self.study.measure(model, log, self._refit)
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


def finish(folder: Path, settings: Settings, curves: results.Curves, loggers: list[Logger]) -> None:
    """Write the values. The results come last, since they mark the run as finished."""
    for logger in loggers:
        logger.log_hyperparams(settings.in_use())
        logger.log_metrics(curves[max(curves)])
        logger.finalize("success")
    results.write_results(folder, curves[max(curves)])


def doubling(total: int, points: int) -> list[int]:
    """Up to `points` sizes, each about twice the one before, ending at `total`."""
    return sorted({math.ceil(total / 2**halvings) for halvings in range(min(points, 64))})
