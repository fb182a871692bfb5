"""A study of a user's log, where the truth is unknown."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice, first_true
from orl_torch.data import Log, PairTable, read_allowed, read_policy, read_rewards, write_policy
from orl_torch.data.counts import terminal_states
from orl_torch.experiment.reporting.report import LOGGER, Finding, Radius, write_report
from orl_torch.experiment.reporting.results import DESIGN_FILE, REPORT_FILE
from orl_torch.experiment.studies import given
from orl_torch.experiment.studies.base import Refit, Study, in_model, unpaid_rewards
from orl_torch.experiment.studies.collection import next_policy
from orl_torch.experiment.studies.parts import Methods, Target
from orl_torch.experiment.studies.radii import radii
from orl_torch.experiment.studies.settings import Settings
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.offline import Compared, Estimate, Learned, compare, estimate, learn
from orl_torch.offline.api import INTERVALS, Method
from orl_torch.offline.core.task import check_plan_size, check_reward_range
from orl_torch.offline.learners import Plugin
from orl_torch.offline.nuisance.tabular.states import as_table
from orl_torch.policies.runs import write_headers


class LogStudy(Study):
    horizon: int

    def __init__(
        self, log: Log, settings: Settings, methods: Methods, device: torch.device
    ) -> None:
        self.log, self.settings, self.methods = log, settings, methods
        self.device = device  # of the radius alone: learning and valuing run on the CPU
        self.horizon, self.discount = given.horizon_and_discount(log, settings)
        check_choice("interval", settings.interval, INTERVALS)
        check_reward_range(log, settings.reward_range)
        check_plan_size(log, self.horizon)
        self.labels = log.state_labels, log.action_labels
        self.seen = log.pair_counts() > 0
        self.acted_in = self.seen.any(-1, keepdim=True)
        self.notes = given.reading_notes(log)
        self.rewards, self.tasks = self._read_tasks(settings.rewards)
        if self.unpaid and (methods.targets or settings.radius):
            needer = "target=" if methods.targets else "radius=true"
            raise InputError(f"{needer} needs rewards: the log has none, so pass rewards=")
        self.targets = {name: self._read_target(x) for name, x in methods.targets.items()}
        self.allowed = None
        if settings.allowed is not None:
            self.allowed = read_allowed(
                settings.allowed, *self.labels, self.horizon, settings.encoding
            )
        self.read_features(settings)
        # Now, so that a floor which is too high leaves nothing written.
        self.design = next_policy(log, settings, self.rewards, self.allowed)

    @property
    def unpaid(self) -> bool:
        return self.rewards is None and self.log.reward is None

    def conclude(self, model: TransitionModel, refit: Refit, folder: Path) -> dict[str, float]:
        if self.design is not None:
            acting = ~terminal_states(self.log).unsqueeze(-1)
            write_policy(folder / DESIGN_FILE, self.design * acting, *self.labels)
            write_headers(folder, self.log)
            self.notes = (f"{DESIGN_FILE} holds the policy to log with next.\n", *self.notes)
        if self.unpaid:
            advice = "No policy: the log has no rewards. Pass rewards= or columns.reward=.\n"
            self.notes = (advice, *self.notes)
            return {}
        method, options = self._method(model, refit), self._options()
        learned = learn(
            self.log, self.horizon, method=method, allowed=self.allowed, details=True, **options
        )
        learned = dict(
            zip(self.tasks or [None], [learned] if self.rewards is None else learned, strict=True)
        )
        policies = torch.stack([one.policy for one in learned.values()]) * self.acted_in
        self.write_policy(folder, PairTable(policies, self.tasks))
        targets = self._targets(learned, method)
        further = {
            task: (self._compared(i, task), self._radii(i, model), self._breaches())
            for i, task in enumerate(learned)
        }
        findings = [
            Finding(task, learned.get(task), targets.get(task), *further.get(task, ()))
            for task in {**learned, **targets}
        ]
        write_report(
            folder / REPORT_FILE,
            given.log_name(self.settings),
            self.log,
            self.horizon,
            self.discount,
            findings,
        )
        self.notes = (*(f"{finding}\n" for finding in findings), *self.notes)
        return {tag: value for finding in findings for tag, value in finding.metrics().items()}

    def _options(self, task: int | None = None) -> dict[str, Any]:
        """The keywords of `learn` and `estimate`, for all tasks or for one."""
        rewards = self.rewards if self.rewards is None or task is None else self.rewards[task]
        shared = {
            name: getattr(self.settings, name) for name in ("interval", "reward_range", "seed")
        }
        return {
            "rewards": rewards,
            "discount": self.discount,
            "per_step": rewards is not None,
            **shared,
        }

    def _method(self, model: TransitionModel, refit: Refit) -> Method:
        """A user who asks for another model than pooled counts expects to plan in it."""
        learner = self.methods.learner
        if learner is None and isinstance(model, TabularModel) and not model.per_step:
            return "cautious"
        if learner is None or type(learner) is Plugin:
            return in_model(model, self.log, refit)
        return learner

    def _targets(
        self, learned: dict[str | None, Learned], method: Method
    ) -> dict[str | None, Estimate]:
        if len(self.targets) != 1:
            return {}
        found, ((policies, names),), estimator = {}, self.targets.values(), self.methods.estimator
        for name in names or self.tasks or [None]:
            policy, own = (
                policies[names.index(name) if names else 0],
                learned[name if self.tasks else None],
            )
            options = self._options(self.tasks.index(name) if self.tasks else 0)
            options["estimator"] = estimator or "auto"
            if (policy - own.policy * self.acted_in).abs().max() >= 1e-12:
                found[name] = estimate(self.log, policy, self.horizon, **options)
                continue
            # Scored on the log that it was planned from, it would be flattered.
            if estimator is not None:
                own = learn(self.log, self.horizon, method=method, allowed=self.allowed, **options)
            found[name] = own.estimate
        return found

    def _compared(self, index: int, task: str | None) -> Compared | None:
        if len(self.targets) < 2:
            return None
        policies = {
            name: tables[tasks.index(task) if tasks and task else 0]
            for name, (tables, tasks) in self.targets.items()
        }
        options = self._options(index)
        options["estimator"] = self.methods.estimator or "auto"
        del options["interval"]
        found: Compared = compare(self.log, policies | {LOGGER: None}, self.horizon, **options)
        return found

    def _breaches(self) -> list[str]:
        """A target is valued as it is, so the reader must hear if it is not allowed."""
        barred = False if self.allowed is None else ~self.allowed & self.acted_in
        return [
            f"The given policy {name} takes actions that allowed= forbids."
            for name, target in self.targets.items()
            if (target.values * barred).any()
        ]

    def _radii(self, index: int, model: TransitionModel) -> list[Radius]:
        rewards = None if self.rewards is None else self.rewards[index]
        frame = {"horizon": self.horizon, "discount": self.discount, "allowed": self.allowed}
        return radii(self.log, model, rewards, self.settings, **frame, device=self.device)

    def _read_tasks(self, path: str | None) -> tuple[Tensor | None, tuple[str, ...] | None]:
        if path is None:
            return None, None
        values, tasks = read_rewards(
            path, *self.labels, self.horizon, self.seen, self.settings.encoding
        )
        check_plan_size(self.log, self.horizon, len(values))
        ended = terminal_states(self.log)
        self.notes += unpaid_rewards(path, values, ended, self.labels[0])
        # A pair that neither file shows must not attract the plan.
        worst = values.nan_to_num(torch.inf).amin((1, 2, 3), keepdim=True)
        return torch.where(values.isnan(), worst, values).masked_fill(ended.unsqueeze(-1), 0), tasks

    def _read_target(self, given: Target) -> PairTable:
        path, policy = given
        if policy is not None:
            return PairTable(as_table(policy, self.log, self.horizon)[None], None)
        target = read_policy(path, *self.labels, self.horizon, self.settings.encoding)
        if (gap := first_true(~target.values.any(-1) & self.seen.any(-1))) is not None:
            step = f" at step {gap[1]}" if target.values.shape[1] > 1 else ""
            raise InputError(f"{path}: no action for state {self.labels[0][gap[2]]!r}{step}")
        if unknown := sorted(set(target.tasks or ()) - set(self.tasks or target.tasks or ())):
            raise InputError(f"{path}: task {unknown[0]!r} is not in {self.settings.rewards}")
        if (
            len(self.methods.targets) > 1
            and target.tasks
            and len(target.tasks) != len(self.tasks or [0])
        ):
            raise InputError(f"{path}: to be compared, it needs one policy, or one for each task")
        return target
