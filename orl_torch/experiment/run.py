"""One run: fit growing shares of a log, measure each fit, and write the run's folder."""

import math
from dataclasses import asdict
from pathlib import Path

import torch
import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from orl_torch.checks import InputError, check_count
from orl_torch.data import write_policy
from orl_torch.experiment import pictures, results
from orl_torch.experiment.board import Board
from orl_torch.experiment.settings import ENV_ONLY, LOG_ONLY, Settings
from orl_torch.experiment.study import Study
from orl_torch.experiment.training import train
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.models.checkpoint import save


def run(study: Study, model: TransitionModel, settings: Settings, folder: Path) -> dict[str, float]:
    """The values, by tag, of the model fitted to the whole log."""
    if (folder / results.FILE_NAME).exists():
        raise InputError(f"{folder} holds a finished run: choose another hydra.run.dir")
    sizes = doubling(study.log.episodes, check_count("points", settings.points))
    folder.mkdir(parents=True, exist_ok=True)
    board = Board(folder)
    try:
        for episodes in tqdm(sizes, "fit and measure", unit="size", leave=False, disable=None):
            measure = Measure(study, model, board, episodes)
            train(
                model,
                study.log.first(episodes),
                settings.optimizer,
                settings.learning_rate,
                settings.batch_size,
                callbacks=[measure],
                **asdict(settings.trainer),
            )
            if episodes < sizes[-1]:
                board.trace(measure.values, episodes)
        unused = ENV_ONLY if settings.log else ("log", *LOG_ONLY)
        used = {key: value for key, value in asdict(settings).items() if key not in unused}
        board.finish(used, measure.values, sizes[-1])
    finally:
        board.close()
    (folder / "config.yaml").write_text(yaml.safe_dump(asdict(settings), sort_keys=False))
    save(model, folder)
    _write_policy(study, model, folder)
    results.write_results(folder, measure.values)
    return measure.values


def doubling(total: int, points: int) -> list[int]:
    """Up to `points` sizes, each about twice the one before, ending at `total`."""
    return sorted({math.ceil(total / 2**halvings) for halvings in range(min(points, 64))})


class Measure(Callback):
    """Measures and draws the trained model while it is still on the trainer's device."""

    def __init__(self, study: Study, model: TransitionModel, board: Board, episodes: int) -> None:
        self.study, self.model, self.board, self.episodes = study, model, board, episodes
        self.values: dict[str, float] = {}

    @torch.no_grad()
    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.values = {"fit/nll": float(self.model.nll())}
        if isinstance(self.model, TabularModel):
            self.values["fit/count_error"] = self.model.count_error()
        self.values |= self.study.measure(self.model)
        self._draw()

    def _draw(self) -> None:
        model = self.model
        labels, by_step = (
            (model.state_labels, model.action_labels),
            (-1, model.states, model.actions),
        )
        visits = model.visit_counts().reshape(by_step).sum(0)
        self.board.picture("coverage", pictures.coverage(visits, *labels), self.episodes)
        if (errors := self.study.row_errors(model)) is not None:
            figure = pictures.model_error(errors.reshape(by_step).nanmean(0), visits, *labels)
            self.board.picture("model_error", figure, self.episodes)


@torch.no_grad()
def _write_policy(study: Study, model: TransitionModel, folder: Path) -> None:
    if (planned := study.policy(model)) is not None:
        policy = planned.values if planned.tasks else planned.values[0]
        labels = model.state_labels, model.action_labels
        write_policy(folder / "policy.csv", policy.cpu(), *labels, planned.tasks)
