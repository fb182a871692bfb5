"""A study of a user's log, where the truth is unknown."""

from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from orl_torch.checks import check_count, check_range, check_size
from orl_torch.data import PairTable, read_log, read_rewards
from orl_torch.experiment.settings import Settings
from orl_torch.experiment.study import Study
from orl_torch.models import TransitionModel
from orl_torch.planning import plan


class LogStudy(Study):
    def __init__(self, path: str, settings: Settings) -> None:
        columns = {role: name for role, name in asdict(settings.columns).items() if name}
        log = read_log(path, columns, settings.ends, settings.terminal_states, settings.encoding)
        horizon = log.horizon if settings.horizon is None else settings.horizon
        self.log, self.horizon = log, check_count("horizon", horizon)
        discount = 1.0 if settings.discount is None else settings.discount
        self.discount = check_range("discount", discount, 0, 1)
        states, actions = len(log.state_labels), len(log.action_labels)
        check_size("a plan", steps=self.horizon, states=states, actions=actions)
        self.seen = torch.zeros(states, actions, dtype=torch.bool)
        self.seen[log.state, log.action] = True
        self.tasks = None if settings.rewards is None else self._tasks(settings.rewards, settings)
        if self.tasks is None and log.reward is None:
            self.notes = ("No policy: the log has no rewards. Pass rewards= or columns.reward=.",)
        self.rewards = None if self.tasks is None else self.tasks.values
        self.read_features(settings)

    @torch.no_grad()
    def conclude(self, model: TransitionModel, folder: Path) -> dict[str, float]:
        if self.tasks is not None or self.log.reward is not None:
            rewards, tasks = self.tasks or (None, None)
            mdp = model.mdp(self.horizon, rewards, self.discount, self._allowed(model))
            self.write_policy(folder, PairTable(plan(mdp).policy * self.seen, tasks))
        return {}

    def _allowed(self, model: TransitionModel) -> Tensor:
        """The actions seen in a state, at that step if the model has steps; any in a new state."""
        allowed = model.visit_counts(self.horizon) > 0
        for fallback in (self.seen, True):
            allowed = allowed | (fallback & ~allowed.any(-1, keepdim=True))
        return allowed

    def _tasks(self, path: str, settings: Settings) -> PairTable:
        labels = self.log.state_labels, self.log.action_labels
        values, tasks = read_rewards(path, *labels, self.horizon, self.seen, settings.encoding)
        check_size("the plans", tasks=len(values), steps=self.horizon, pairs=self.seen.numel())
        # A pair that neither file shows must not attract the plan.
        worst = values.nan_to_num(torch.inf).amin((1, 2, 3), keepdim=True)
        return PairTable(torch.where(values.isnan(), worst, values), tasks)
