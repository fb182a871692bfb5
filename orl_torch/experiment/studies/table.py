"""A run on a table of states: fit a transition model, and let a `Study` measure it."""

import copy
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor, nn

from orl_torch.data import Log
from orl_torch.experiment.reporting import pictures
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.studies.base import Study, write_learned_rewards
from orl_torch.experiment.studies.parts import Training
from orl_torch.experiment.studies.progress import TableProgress
from orl_torch.experiment.studies.run import Analysis
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.training.fitting import Fitting
from orl_torch.experiment.training.trainer import fit, make_trainer, prepare
from orl_torch.models import TransitionModel, save


class TableAnalysis(Analysis):
    """Trains a fresh copy of `blank` for each size of the study's log."""

    progress: TableProgress
    fitting: Fitting
    """That of the present size."""

    def __init__(
        self,
        study: Study,
        blank: TransitionModel,
        training: Training,
        settings: Settings,
        folder: Path,
    ) -> None:
        super().__init__(study.log, training, settings, folder)
        self.study = study
        self.blank = blank
        self.horizon = study.horizon
        unread = (
            "propensity",
            "group",
            "control",
            "position",
            "stage",
        )  # the stage follows from the rest
        fitted = [x for name, x in vars(self.log).items() if name not in unread]
        inputs = [x for x in (*fitted, *blank.buffers()) if isinstance(x, Tensor)]
        self.progress = TableProgress(folder, self.sizes, inputs)

    def prepare(self, sizes: list[int]) -> None:
        self.first_size = sizes[0]
        self.fitting = self._fitting(self.log.first(self.first_size))
        make_trainer(self.fitting, **self._options(self.first_size, []))

    def measure(self, episodes: int, board: Board, loggers: list[Logger]) -> dict[str, float]:
        log = self.log.first(episodes)
        if episodes != self.first_size:
            self.fitting = self._fitting(log)
        self._train(episodes, loggers)
        return self._measure(self.fitting.model, log, board)

    def conclude(self) -> dict[str, float]:
        model = self.fitting.model
        values = self.study.conclude(model, self._refit, self.folder)
        self.notes = self.study.notes + write_learned_rewards(self.folder, model)
        save(model, self.folder)
        return values

    def _fitting(self, log: Log) -> Fitting:
        loss = self.training.loss
        if isinstance(loss, nn.Module):
            loss = copy.deepcopy(loss)  # each fit trains it
        model = copy.deepcopy(self.blank)
        return prepare(model, log, self.training.recipe, loss, self.settings.seed)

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
        fitting = self._fitting(log)
        options = self._options(log.episodes, [])
        options["callbacks"] = [x for x in options["callbacks"] if not isinstance(x, Checkpoint)]
        options["enable_checkpointing"] = False
        fit(fitting, **options)
        return fitting.model

    def _train(self, episodes: int, loggers: list[Logger]) -> None:
        """Only the fit to the whole log is logged, and in TensorBoard only if it has a curve."""
        fitting = self.fitting
        resumed = self.progress.start(fitting, episodes)
        if not (fitting.recipe.multiplicative and fitting.model.max_rounds == 1):
            loggers = [TensorBoardLogger(self.folder, "", "", default_hp_metric=False), *loggers]
        options = self._options(episodes, loggers if episodes == self.sizes[-1] else [])
        options["callbacks"] = [*options["callbacks"], self.progress.callback()]
        self.trained_on = fit(fitting, resumed, **options)

    @torch.no_grad()
    def _measure(self, model: TransitionModel, log: Log, board: Board) -> dict[str, float]:
        # For a user's parts, whatever ran before a resumption.
        torch.manual_seed(self.settings.seed)
        values = {f"fit/{name}": x for name, x in model.summary().items()}
        measured, errors = self.study.measure(model, log, self._refit)
        labels = model.state_labels, model.action_labels
        by_step = -1, model.states, model.actions
        visits = model.visit_counts().reshape(by_step).sum(0)
        board.picture("coverage", pictures.coverage(visits, *labels), log.episodes)
        if errors is not None:
            figure = pictures.model_error(errors.reshape(by_step).nanmean(0), visits, *labels)
            board.picture("model_error", figure, log.episodes)
        return values | measured
