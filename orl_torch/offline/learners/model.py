"""Planning in a transition model of the user's choice."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import Log
from orl_torch.models import TabularModel, TransitionModel
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.learners.base import Planner
from orl_torch.offline.learners.plugin import plan_among
from orl_torch.offline.nuisance.tabular.table import Table


class InModel(Planner):
    """The optimal policy of the model that `fit` makes of a log.

    A table of counts keeps to the pairs that it has seen. Any other model generalises to the rest.
    """

    def __init__(self, fit: Callable[[Log], TransitionModel]) -> None:
        self.fit = fit
        self._models: dict[Episodes, TransitionModel] = {}  # one fit serves every task

    def model(self, episodes: Episodes) -> TransitionModel:
        if episodes not in self._models:
            with torch.enable_grad():
                model = self.fit(episodes.log)
            if not isinstance(model, TransitionModel):
                raise InputError(f"method must return a fitted model, not {type(model).__name__}")
            if model.counts.visits.sum() > len(episodes.log):
                raise InputError(
                    "method must fit the log that it is given: its model saw more rows"
                )
            # `model.fit` gives back one object, which the next fold would overwrite.
            self._models[episodes] = copy.deepcopy(model)
        return self._models[episodes]

    def is_per_step(self, episodes: Episodes) -> bool:
        """Whether the model tells the steps apart. The whole log's is to be fitted last."""
        return self.model(episodes.without(0)).per_step

    def plan(self, table: Table) -> Tensor:
        model, task = self.model(table.episodes), table.task
        if task.rewards is None:  # the log's own, whatever rewards the model has learned
            rewards = model.mean_rewards(task.horizon)
        else:
            rewards = task.rewards.to(model.device)
        mdp = model.mdp(task.horizon, rewards, task.discount, per_step=True).to(dtype=torch.float64)
        known = table.episodes.visits > 0
        if not isinstance(model, TabularModel):
            return plan_among(mdp, torch.ones_like(known), table)
        tried = model.visit_counts(task.horizon).cpu() > 0  # at each step, if the model has steps
        return plan_among(mdp, torch.where(tried.any(-1, keepdim=True), tried, known), table)
