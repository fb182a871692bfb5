"""A run on observations: from a user's log, or from a simulator that can tell the truth too."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger

from orl_torch.checks import InputError, check_count
from orl_torch.data import Log
from orl_torch.envs import Simulator
from orl_torch.experiment.choices import defaults
from orl_torch.experiment.reporting import results
from orl_torch.experiment.reporting.board import Board
from orl_torch.experiment.reporting.report import LOGGER, Finding, write_report
from orl_torch.experiment.studies import claims, given
from orl_torch.experiment.studies.parts import Methods, Training
from orl_torch.experiment.studies.run import doubling, finish
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.studies.valuation import beside_truth
from orl_torch.experiment.training.observed import UnderLightning
from orl_torch.offline import Compared, Estimate, compare, estimate, learn
from orl_torch.offline.api import as_planner
from orl_torch.offline.learners import Anchors
from orl_torch.offline.nuisance.features.representation import NO_REWARDS

FEWEST_EPISODES = 100
"""Smaller logs are not worth their training."""


class ObservedRun:
    """Learns and values a policy. An unfinished `folder` starts again."""

    def __init__(
        self,
        source: Log | Simulator,
        methods: Methods,
        training: Training,
        settings: Settings,
        folder: Path,
    ) -> None:
        self.methods, self.training, self.settings, self.folder = (
            methods,
            training,
            settings,
            folder,
        )
        self.simulator = None if isinstance(source, Log) else source
        self.log = source if isinstance(source, Log) else self._sample(source)
        self.horizon, self.discount = given.horizon_and_discount(self.log, settings)
        self.horizon = self.simulator.horizon if self.simulator else self.horizon
        sizes = doubling(self.log.episodes, check_count("points", settings.points))
        # A user's log is studied as a whole, unless they ask for points.
        traced = self.simulator is not None or settings.points != defaults()["points"]
        self.sizes = [n for n in sizes[:-1] if traced and n >= FEWEST_EPISODES] + sizes[-1:]
        self.notes, self.trainer = given.reading_notes(self.log), UnderLightning(settings.trainer)
        self.learner = as_planner(methods.learner or "cautious").for_features()
        for member in getattr(self.learner, "members", [self.learner]):
            if isinstance(member, Anchors):
                member.trainer = member.trainer or self.trainer
        self.targets = {name: target.policy for name, target in methods.targets.items()}
        if any(policy is None for policy in self.targets.values()):
            raise InputError("with observations, target= is a function, a column or a run's folder")
        if self.log.reward is None:
            raise InputError(NO_REWARDS)
        self.trainer.trainer()  # bad settings leave nothing written
        claims.check_folder(folder, asdict(settings))

    def __call__(self, job: results.Job) -> dict[str, float]:
        """The values, by tag, from the whole log."""
        targets = {episodes: self._valued(self.log.first(episodes)) for episodes in self.sizes}
        claims.claim(self.folder, asdict(self.settings))
        job.write(self.folder)
        curves, loggers = results.Curves(), self.training.loggers()
        with Board(self.folder) as board:
            board.settings(self.settings.in_use())
            for episodes, target in targets.items():
                finding = Finding(None, self._learn(episodes, loggers), *target)
                curves[episodes] = values = finding.metrics() | self._truths(finding)
                board.trace(values, episodes)
            board.margins(values)
        self._write(finding, curves, loggers)
        return values

    def _sample(self, simulator: Simulator) -> Log:
        settings = self.settings
        return simulator.sample(settings.episodes, settings.seed, settings.propensities)

    def _options(self) -> dict[str, Any]:
        shared = ("interval", "reward_range", "seed")
        return {"discount": self.discount, **{x: getattr(self.settings, x) for x in shared}}

    def _valued(self, log: Log) -> tuple[Estimate | None, Compared | None]:
        """The one target's value, or several targets compared."""
        options = self._options()
        options["estimator"] = self.methods.estimator or "auto"
        if len(self.targets) > 1:
            del options["interval"]
            return None, compare(log, self.targets | {LOGGER: None}, self.horizon, **options)
        found = (estimate(log, x, self.horizon, **options) for x in self.targets.values())
        return next(found, None), None

    def _learn(self, episodes: int, loggers: list[Logger]) -> Any:
        options, last = self._options(), episodes == self.sizes[-1]
        watchers = {
            "logger": [TensorBoardLogger(self.folder, "", "", default_hp_metric=False), *loggers],
            "callbacks": self.training.callbacks(self.folder / "checkpoints" / str(episodes)),
            "default_root_dir": self.folder,
        }
        self.trainer.options = (watchers if last else {}) | self.settings.trainer
        if self.simulator and self.methods.estimator is not None:
            options["estimator"] = self.methods.estimator
        log = self.log.first(episodes)
        return learn(log, self.horizon, method=self.learner, details=last, **options)

    def _truths(self, finding: Finding) -> dict[str, float]:
        """Each is a mean over fresh episodes, so it has a standard error of its own."""
        if self.simulator is None or finding.learned is None:
            return {}
        learned, values = finding.learned, dict[str, float]()
        valued = {
            "learned": (learned.policy, learned.estimate),
            "rule": (learned.rule, learned.rule_estimate),
        }
        for name, policy in self.targets.items():
            if finding.compared is None:
                valued["target"] = policy, finding.target
            else:
                valued[f"target/{name}"] = policy, finding.compared.values[name]
        for group, (policy, found) in valued.items():
            if found is not None:
                truth = self.simulator.value(policy, self.discount)
                values |= beside_truth(group, found, truth.value)
                values[f"{group}/true_value_standard_error"] = truth.standard_error
        return values | {"truth/behavior_value": self.simulator.value(None, self.discount).value}

    def _write(self, finding: Finding, curves: results.Curves, loggers: list[Logger]) -> None:
        assert finding.learned is not None
        finding.learned.save(self.folder)
        name = "a simulator" if self.simulator else given.log_name(self.settings)
        path = self.folder / results.REPORT_FILE
        write_report(path, name, self.log, self.horizon, self.discount, [finding])
        self.notes = (f"{finding}\n", *self.notes)
        results.write_curves(self.folder, curves)
        finish(self.folder, self.settings, curves, loggers)
