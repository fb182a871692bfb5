"""The objects that a run's settings name, built. Any of them may be the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from orl_torch.experiment.training.recipe import Recipe
from orl_torch.mdp import MDP
from orl_torch.models import Loss
from orl_torch.offline import Estimator, Learner


class TargetColumn(str):
    """The name of a column that holds the actions of the policy to value."""


class Target(NamedTuple):
    """A policy to value, as it was `given`.

    `policy` is a function, a stored policy or a `TargetColumn`; None if `given` names a table.
    """

    given: str
    policy: Any


@dataclass
class Methods:
    """What a study applies to the log and to each fit. None leaves the choice to the study."""

    learner: Learner | None
    estimator: Estimator | None
    metrics: dict[str, Callable[[MDP, MDP], Any]]
    targets: dict[str, Target] = field(default_factory=dict)


@dataclass
class Training:
    """How each model is fitted. Callbacks have state, so each fit makes its own, for a folder."""

    recipe: Recipe
    loss: Loss | None
    callbacks: Callable[[Path], list[Callback]]
    loggers: Callable[[], list[Logger]]
