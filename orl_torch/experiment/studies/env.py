"""A study of a known MDP: draw a log, then measure every error against the truth."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch import metrics
from orl_torch.checks import InputError, check_count, check_range, check_size
from orl_torch.data import Labels, Log, PairTable, read_rewards
from orl_torch.envs import Environment
from orl_torch.experiment.reporting.report import radius_lines
from orl_torch.experiment.studies.base import Refit, Study, in_model, unpaid_rewards
from orl_torch.experiment.studies.collection import drawn_log
from orl_torch.experiment.studies.parts import Methods
from orl_torch.experiment.studies.radii import radii
from orl_torch.experiment.studies.settings import Settings
from orl_torch.experiment.studies.valuation import Valuation
from orl_torch.kernels.axes import as_tasks
from orl_torch.mdp import MDP
from orl_torch.metrics.brackets import global_bracket, local_bracket, reward_bracket
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.distance import row_distances
from orl_torch.models import TransitionModel
from orl_torch.planning import NeverEndsError, evaluate, plan
from orl_torch.theory import local_radius

BRACKET_NOTE = (
    "A [lower, upper] pair of a supremum brackets it: lower is attained, upper is proved."
)
NO_BRACKETS_NOTE = "The uniform errors and the reward-free gap need a horizon, and are left out."


class EnvStudy(Study):
    def __init__(
        self, env: Environment, settings: Settings, methods: Methods, device: torch.device
    ) -> None:
        self.settings, self.horizon = settings, env.mdp.horizon
        check_range("budget", settings.budget, 0)
        check_range("eps_opt", settings.eps_opt or 0, 0)
        check_size(
            "a plan", steps=self.horizon or 1, states=env.mdp.states, actions=env.mdp.actions
        )
        true = env.mdp if settings.discount is None else env.mdp.with_discount(settings.discount)
        self.true = true.to(device, torch.float64)
        optimal_value = float(plan(self.true).value)  # first, as it refuses an MDP without end
        labels = env.state_labels or range(true.states), env.action_labels or range(true.actions)
        self.tasks = self._tasks(labels)
        # Drawn where the MDP was built, so that a seed gives the same log on every device.
        log, behavior = drawn_log(Environment(true, env.behavior), settings, self.tasks.values)
        self.log = log.relabel(*labels)
        self.discount = true.scalar_discount
        self.weights = env.weights
        self.state_features = env.features
        if env.features is not None:
            self.features = env.features.reshape(len(env.features), -1)
        self.read_features(settings)
        self.rewards = self._known_rewards()
        self.allowed = true.allowed.cpu() if true.has_mask else None
        self.metrics = methods.metrics
        self.valuation = Valuation(self.true, behavior, self.log, settings, methods)
        if settings.brackets:
            self.notes += (NO_BRACKETS_NOTE if self.horizon is None else BRACKET_NOTE,)
        self.truth = {
            "truth/optimal_value": optimal_value,
            "truth/behavior_value": float(evaluate(self.true, behavior).value),
        }

    def measure(
        self, model: TransitionModel, log: Log, refit: Refit
    ) -> tuple[dict[str, float], Tensor | None]:
        true, fitted = self.true, self._fitted(model)
        pair = Comparison(true, fitted)
        errors = self._row_errors(pair)
        values = {
            "fit/mean_tv": math.nan if errors is None else float(errors.nanmean()),
            **self.truth,
            **self._exact_errors(fitted),
        }
        if model.learned_rewards is not None:
            learned = fitted.with_rewards(model.learned_rewards.to(true.device, true.dtype))
            values["learned_reward/plan_value"] = metrics.plugin_value(true, learned)
        if self.settings.brackets and self.horizon is not None:
            budget = self.settings.budget
            values |= _ends("ope/global_", global_bracket(pair, budget))
            values |= _ends("ope/local_", local_bracket(pair, self._eps_opt(model), budget))
            values |= _ends("reward_free/", reward_bracket(pair, budget, self.tasks.values))
        for name, function in self.metrics.items():
            with torch.enable_grad():
                values |= _custom(name, function(true, fitted))
        return values | self.valuation(log, in_model(model, log, refit)), errors

    @torch.no_grad()
    def conclude(self, model: TransitionModel, refit: Refit, folder: Path) -> dict[str, float]:
        fitted, given, policy = (
            self._fitted(model),
            self.settings.rewards is not None,
            self.valuation.policy,
        )
        if given or policy is None:
            policy = plan(fitted.with_rewards(self.tasks.values) if given else fitted).policy
        self.write_policy(folder, PairTable(policy.cpu() * self.true.live.cpu(), self.tasks.tasks))
        return self._radii(model)

    def _exact_errors(self, fitted: MDP) -> dict[str, float]:
        """With neither a horizon nor a discount, a plan that never ends leaves one undefined."""
        functions: dict[str, Callable[[MDP, MDP], float]] = {
            "plugin/suboptimality": metrics.suboptimality,
            "ope/pointwise_error": metrics.pointwise_error,
            "task_agnostic/gap": partial(metrics.task_agnostic_gap, rewards=self.tasks.values),
        }
        values = {}
        self.notes = tuple(
            x for x in self.notes if not x.startswith(tuple(f"No {tag}" for tag in functions))
        )
        for tag, function in functions.items():
            try:
                values[tag] = function(self.true, fitted)
            except NeverEndsError as error:
                values[tag] = math.nan
                self.notes += (f"No {tag}: {error}.",)
        return values

    def _known_rewards(self) -> Tensor | None:
        """[1, T, S, A]. Rewards that depend on the next state are as uncertain as it: then None."""
        true = self.true
        on_pairs = true.transition_rewards is None and true.terminal_values is None
        if not on_pairs or self.settings.estimate_rewards:
            return None
        return as_tasks(true.pair_rewards * ~true.terminal.unsqueeze(-1))

    def _radii(self, model: TransitionModel) -> dict[str, float]:
        true = self.true
        rewards = None if self.rewards is None else self.rewards[0]
        frame = {"horizon": self.horizon, "discount": true.discount, "allowed": true.allowed}
        found = radii(self.log, model, rewards, self.settings, **frame, device=true.device)
        self.notes += tuple(radius_lines(found))
        return {radius.tag: radius.value for radius in found}

    def _row_errors(self, pair: Comparison) -> Tensor | None:
        try:
            distance = row_distances(pair)
        except InputError as too_large:
            self.notes = tuple(dict.fromkeys((*self.notes, f"No fit/mean_tv: {too_large}.")))
            return None
        return torch.where(self.true.live, distance, math.nan)

    def _fitted(self, model: TransitionModel) -> MDP:
        """The model's dynamics. Which actions are allowed and which states end is known."""
        true, estimate = self.true, self.settings.estimate_rewards
        return MDP(
            model.kernel(self.horizon).to(true.device, true.dtype),
            model.mean_rewards(self.horizon) if estimate else true.pair_rewards,
            self.horizon,
            discount=true.discount,
            allowed=true.allowed,
            terminal=true.terminal,
            transition_rewards=None if estimate else true.transition_rewards,
            per_step=True,
            terminal_values=None if estimate else true.terminal_values,
        )

    def _eps_opt(self, model: TransitionModel) -> float:
        if self.settings.eps_opt is not None:
            return self.settings.eps_opt
        return local_radius(self.true.finite_horizon, self.true.states, model.per_step)

    def _tasks(self, labels: tuple[Labels, Labels]) -> PairTable:
        settings, true = self.settings, self.true
        if settings.rewards is not None:
            table = read_rewards(
                settings.rewards, *labels, self.horizon or 1, true.live, settings.encoding
            )
            self.notes += unpaid_rewards(
                settings.rewards, table.values, true.terminal.cpu(), labels[0]
            )
            return table._replace(values=table.values.nan_to_num(0))
        tasks = check_count("tasks", settings.tasks)
        check_size("the rewards", tasks=tasks, states=true.states, actions=true.actions)
        rng = np.random.default_rng([settings.seed, 1])  # apart from the environment's stream
        return PairTable(torch.from_numpy(rng.random((tasks, 1, true.states, true.actions))), None)


def _ends(stem: str, bracket: metrics.Bracket) -> dict[str, float]:
    return {f"{stem}lower": float(bracket.lower), f"{stem}upper": float(bracket.upper)}


def _custom(name: str, value: Any) -> dict[str, float]:
    """The tags of what a user's metric gave."""
    if isinstance(value, metrics.Bracket):
        return _ends(f"custom/{name}_", value)
    if isinstance(value, Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, int | float):
        found = list(value.shape) if hasattr(value, "shape") else type(value).__name__
        raise InputError(f"metrics.{name} must return one number or a Bracket, not {found}")
    return {f"custom/{name}": float(value)}
