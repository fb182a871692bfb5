"""A run on observations: from a user's log, or from a simulator that can tell the truth too."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from orl_torch.checks import InputError
from orl_torch.data import Log
from orl_torch.envs import Simulator
from orl_torch.experiment.choices import defaults
from orl_torch.experiment.reporting import results
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.reporting.report import LOGGER, Finding, write_report
from orl_torch.experiment.studies import given
from orl_torch.experiment.studies.parts import Methods, Training
from orl_torch.experiment.studies.progress import ObservedProgress
from orl_torch.experiment.studies.run import Analysis
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.studies.valuation import beside_truth
from orl_torch.experiment.training.observed import UnderLightning
from orl_torch.offline import Compared, Estimate, compare, estimate, learn
from orl_torch.offline.api import as_planner
from orl_torch.offline.learners import Anchors
from orl_torch.offline.nuisance.features.representation import NO_REWARDS

FEWEST_EPISODES = 100
"""Smaller logs are not worth their training."""


class ObservedAnalysis(Analysis):
    """Learns and values a policy for each size of the log."""

    horizon: int
    progress: ObservedProgress
    finding: Finding
    """That of the present size."""

    def __init__(
        self,
        source: Log | Simulator,
        methods: Methods,
        training: Training,
        settings: Settings,
        folder: Path,
    ) -> None:
        self.simulator = None if isinstance(source, Log) else source
        super().__init__(_log_of(source, settings), training, settings, folder)
        self.horizon, self.discount = given.horizon_and_discount(self.log, settings)
        if self.simulator is not None:
            self.horizon = self.simulator.horizon
        # A user's log is studied as a whole, unless they ask for points.
        traced = self.simulator is not None or settings.points != defaults()["points"]
        *smaller, whole = self.sizes
        self.sizes = [n for n in smaller if traced and n >= FEWEST_EPISODES] + [whole]
        self.progress = ObservedProgress(folder, self.sizes, self.log)
        self.trainer = UnderLightning(settings.trainer)
        self.estimator = methods.estimator
        self.learner = as_planner(methods.learner or "cautious").for_features()
        for member in getattr(self.learner, "members", [self.learner]):
            if isinstance(member, Anchors):
                member.trainer = member.trainer or partial(self.progress.train, self.trainer)
        self.targets = {name: target.policy for name, target in methods.targets.items()}
        if any(policy is None for policy in self.targets.values()):
            raise InputError("with observations, target= is a function, a column or a run's folder")
        if self.log.reward is None:
            raise InputError(NO_REWARDS)

    def prepare(self, sizes: list[int]) -> None:
        self.trainer.trainer()
        # Now, since only valuing a target shows whether it fits the log.
        self.target_values = {n: self._value_targets(self.log.first(n)) for n in sizes}

    def measure(self, episodes: int, board: Board, loggers: list[Logger]) -> dict[str, float]:
        self.progress.start(episodes)
        self._seed()
        learned = self._learn(episodes, loggers)
        self.trained_on = self.trainer.device
        self.finding = Finding(None, learned, *self.target_values[episodes])
        return self.finding.metrics() | self._truths(self.finding)

    def conclude(self) -> dict[str, float]:
        assert self.finding.learned is not None
        self.finding.learned.save(self.folder)
        name = "a simulator" if self.simulator else given.log_name(self.settings)
        path = self.folder / results.REPORT_FILE
        write_report(path, name, self.log, self.horizon, self.discount, [self.finding])
        self.notes = (f"{self.finding}\n", *given.reading_notes(self.log))
        return {}

    def _seed(self) -> None:
        """So that a user's parts draw the same numbers, whatever ran before a resumption."""
        torch.manual_seed(self.settings.seed)

    def _options(self) -> dict[str, Any]:
        shared = ("interval", "reward_range", "seed")
        return {"discount": self.discount, **{x: getattr(self.settings, x) for x in shared}}

    def _value_targets(self, log: Log) -> tuple[Estimate | None, Compared | None]:
        """The one target's value, or several targets compared."""
        if not self.targets:
            return None, None
        self._seed()
        options = self._options()
        options["estimator"] = self.estimator or "auto"
        if len(self.targets) > 1:
            del options["interval"]
            return None, compare(log, self.targets | {LOGGER: None}, self.horizon, **options)
        (policy,) = self.targets.values()
        return estimate(log, policy, self.horizon, **options), None

    def _learn(self, episodes: int, loggers: list[Logger]) -> Any:
        is_whole = episodes == self.sizes[-1]
        watchers = {
            "logger": [TensorBoardLogger(self.folder, "", "", default_hp_metric=False), *loggers],
            "callbacks": self.training.callbacks(self.folder / "checkpoints" / str(episodes)),
            "default_root_dir": self.folder,
        }
        self.trainer.options = (watchers if is_whole else {}) | self.settings.trainer
        options = self._options()
        if self.simulator and self.estimator is not None:
            options["estimator"] = self.estimator
        log = self.log.first(episodes)
        return learn(log, self.horizon, method=self.learner, details=is_whole, **options)

    def _truths(self, finding: Finding) -> dict[str, float]:
        """Each is a mean over fresh episodes, so it has a standard error of its own."""
        if self.simulator is None or finding.learned is None:
            return {}
        learned = finding.learned
        values: dict[str, float] = {}
        valued = {
            "learned": (learned.policy, learned.estimate),
            "rule": (learned.rule, learned.rule_estimate),
        }
        for name, policy in self.targets.items():
            if finding.compared is None:
                valued["target"] = policy, finding.target
            else:
                valued[f"target/{name}"] = policy, finding.compared.values[name]
        for group, (policy, estimated) in valued.items():
            if estimated is not None:
                truth = self.simulator.value(policy, self.discount)
                values |= beside_truth(group, estimated, truth.value)
                values[f"{group}/true_value_standard_error"] = truth.standard_error
        return values | {"truth/behavior_value": self.simulator.value(None, self.discount).value}


def _log_of(source: Log | Simulator, settings: Settings) -> Log:
    if isinstance(source, Log):
        return source
    return source.sample(settings.episodes, settings.seed, settings.propensities)
