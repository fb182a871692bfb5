"""In a known MDP: what a log says that a policy is worth, beside what it is worth."""

import math
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_choice
from orl_torch.data import Log, origins, read_policy
from orl_torch.experiment.studies.base import Refit
from orl_torch.experiment.studies.parts import Methods, Target
from orl_torch.experiment.studies.settings import Settings
from orl_torch.mdp import MDP
from orl_torch.offline import Estimate, compare, estimate, learn
from orl_torch.offline.api import INTERVALS
from orl_torch.offline.core.task import check_reward_range
from orl_torch.offline.learners import Plugin
from orl_torch.offline.nuisance.tabular.states import as_table
from orl_torch.planning import evaluate, plan


class Valuation:
    """Gives the `learned/` and `target/` tags. `policy` is the last one that was learned."""

    def __init__(
        self, true: MDP, behavior: Tensor, log: Log, settings: Settings, methods: Methods
    ) -> None:
        check_choice("interval", settings.interval, INTERVALS)
        check_reward_range(log, settings.reward_range)
        self.true, self.learner = true, methods.learner
        self.policy: Tensor | None = None
        alone = methods.estimator is not None and methods.learner is None
        named = methods.targets or ({"optimal": Target("optimal", None)} if alone else {})
        self.targets = {name: self._table(x, behavior, log, settings) for name, x in named.items()}
        given = settings.interval != "asymptotic" or settings.reward_range is not None
        if given and not self.targets and self.learner is None and not settings.radius:
            raise InputError("interval and reward_range have no effect without learner= or target=")
        shared = {name: getattr(settings, name) for name in ("interval", "reward_range", "seed")}
        self.options: dict[str, Any] = shared | {
            "discount": true.discount,
            "estimator": methods.estimator or "auto",
        }

    def __call__(self, log: Log, in_model: Refit) -> dict[str, float]:
        true, values = self.true, dict[str, float]()
        if self.learner is not None:
            method = in_model if type(self.learner) is Plugin else self.learner
            allowed = true.allowed if true.has_mask else None
            learned = learn(
                log, true.finite_horizon, method=method, allowed=allowed, **self.options
            )
            self.policy = learned.policy
            values |= self._beside_truth("learned", learned.estimate, learned.policy)
            values["learned/improvement_lower"] = learned.improvement.lower
        if len(self.targets) > 1:
            options = {name: x for name, x in self.options.items() if name != "interval"}
            compared = compare(log, self.targets, true.finite_horizon, **options)
            for name, policy in self.targets.items():
                values |= self._beside_truth(f"target/{name}", compared.values[name], policy)
        elif self.targets:
            (policy,) = self.targets.values()
            found = estimate(log, policy, true.finite_horizon, **self.options)
            values |= self._beside_truth("target", found, policy)
        return values

    def _beside_truth(self, group: str, found: Estimate, policy: Tensor) -> dict[str, float]:
        return beside_truth(group, found, float(evaluate(self.true, policy).value))

    def _table(self, target: Target, behavior: Tensor, log: Log, settings: Settings) -> Tensor:
        true, name = self.true, target.given
        if target.policy is not None:
            chances: Tensor = as_table(
                target.policy, log, true.finite_horizon, torch.arange(true.states)
            )
            return origins.record(chances.to(true.device), origins.recorded(chances))
        if name == "behavior":
            return behavior
        if name == "optimal":
            return plan(true).policy
        if name == "uniform":
            return true.allowed.double() / true.allowed.sum(-1, keepdim=True)
        table = read_policy(
            name, log.state_labels, log.action_labels, true.finite_horizon, settings.encoding
        )
        if table.tasks is not None:
            raise InputError(f"{name}: with env=, the target is one policy, with no task column")
        try:
            return origins.record(true.as_policy(table.values[0]), origins.recorded(table.values))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error


def beside_truth(group: str, found: Estimate, truth: float) -> dict[str, float]:
    """The tags of an estimate whose `truth` is known."""
    judged = found.kind != "none"
    value = found.value if judged else math.nan  # or it would be an in-sample one
    rounding = 1e-12 * abs(truth)
    covered = found.lower - rounding <= truth <= found.upper + rounding if judged else math.nan
    named = {"value": value, "lower": found.lower, "upper": found.upper, "true_value": truth}
    named |= {"error": value - truth, "covered": covered}
    return {f"{group}/{name}": float(number) for name, number in named.items()}
