"""The type of every setting. Their defaults and meanings are in conf/config.yaml."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Columns:
    episode: str | None
    step: str | None
    state: str | None
    action: str | None
    reward: str | None
    next_state: str | None
    terminated: str | None
    truncated: str | None


@dataclass
class TrainerSettings:
    accelerator: str
    max_epochs: int | None


@dataclass
class Settings:
    env: dict[str, Any]
    model: dict[str, Any]
    horizon: int | None
    discount: float | None
    seed: int
    points: int
    rewards: str | None
    encoding: str | None
    episodes: int
    behavior: str
    epsilon: float
    estimate_rewards: bool
    tasks: int
    eps_opt: float | None
    budget: float
    log: str | None
    columns: Columns
    ends: str | None
    terminal_states: list[str]
    optimizer: str
    learning_rate: float
    batch_size: int
    trainer: TrainerSettings


ENV_ONLY = (
    "env",
    "episodes",
    "behavior",
    "epsilon",
    "estimate_rewards",
    "tasks",
    "eps_opt",
    "budget",
)
LOG_ONLY = ("columns", "ends", "terminal_states")
