"""What a run on a table needs to know about its source of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data import Labels, Log, PairTable, read_features, write_policy
from orl_torch.data.reading.pairs import write_rewards
from orl_torch.experiment.reporting.results import POLICY_FILE, REWARDS_FILE
from orl_torch.experiment.studies.settings import Settings
from orl_torch.models import TransitionModel
from orl_torch.offline.core.task import unpaid_reward
from orl_torch.policies.runs import write_headers

Refit = Callable[[Log], TransitionModel]
"""Trains a fresh model like the run's own on another log."""


class Study(ABC):
    """A log, and what can be said of a model that was fitted to some of it.

    Attributes:
        features: of states [S, d] or of pairs [S, A, d], if there are any.
        state_features: those of states in their own shape [S, ...], such as images.
        weights: the true anchor weights [S, A, K], if known.
        rewards: what a loss plans for [tasks, T, S, A], if not the log's mean rewards.
        allowed: the actions that it may plan with, if not all.
        notes: lines for the reader of the final table.
    """

    log: Log
    horizon: int | None
    discount: float
    features: Tensor | None = None
    state_features: Tensor | None = None
    weights: Tensor | None = None
    rewards: Tensor | None = None
    allowed: Tensor | None = None
    notes: tuple[str, ...] = ()

    def measure(
        self, model: TransitionModel, log: Log, refit: Refit
    ) -> tuple[dict[str, float], Tensor | None]:
        """Values by tag, and each row's distance from the truth [..., S, A] if that is known."""
        return {}, None

    @abstractmethod
    def conclude(self, model: TransitionModel, refit: Refit, folder: Path) -> dict[str, float]:
        """Write the files that need the last fit. Gives the tags that only the whole log has."""

    def read_features(self, settings: Settings) -> None:
        if settings.features is not None:
            labels = self.log.state_labels, self.log.action_labels
            acted_in = torch.bincount(self.log.state, minlength=len(labels[0])) > 0
            self.features = read_features(settings.features, *labels, acted_in, settings.encoding)
            self.state_features = self.features if self.features.ndim == 2 else None
            self.weights = None

    def write_policy(self, folder: Path, planned: PairTable) -> None:
        """Write policies [tasks, H, S, A], or [H, S, A] for a single unnamed task."""
        policy = planned.values if planned.tasks else planned.values.flatten(0, -3)
        labels = self.log.state_labels, self.log.action_labels
        write_policy(folder / POLICY_FILE, policy.cpu(), *labels, planned.tasks)
        write_headers(folder, self.log, policy)


def write_learned_rewards(folder: Path, model: TransitionModel) -> tuple[str, ...]:
    """Write any rewards that the loss has learned, and give a note that says so."""
    if model.learned_rewards is None:
        return ()
    paid = model.learned_rewards.masked_fill(model.counts.terminal.cpu().unsqueeze(-1), 0)
    write_rewards(folder / REWARDS_FILE, paid, model.state_labels, model.action_labels)
    return (f"{REWARDS_FILE} holds the rewards that were learned from the logged actions.",)


def in_model(model: TransitionModel, whole: Log, refit: Refit) -> Refit:
    """The method that plans in the run's own model, which has been fitted to `whole`."""

    def is_whole(log: Log) -> bool:
        """A time limit changes the endings, and a control the rewards."""
        if log.reward is None or whole.reward is None:
            return log.terminated.equal(whole.terminated)
        return log.terminated.equal(whole.terminated) and log.reward.equal(whole.reward)

    return lambda log: model if is_whole(log) else refit(log)


def unpaid_rewards(path: str, rewards: Tensor, terminal: Tensor, states: Labels) -> tuple[str, ...]:
    """A note if `rewards` [tasks, T, S, A] pay in `terminal` states; an error if only there."""
    paying = rewards.nan_to_num(0).any(-1).any(1)
    if (place := first_true(paying & terminal)) is None:
        return ()
    cause = f"{path}: {unpaid_reward(states[place[1]])}"
    if ((paying & terminal).any(-1) & ~(paying & ~terminal).any(-1)).any():
        raise InputError(cause)
    return (f"{cause}.",)
