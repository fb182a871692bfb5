"""The type of every setting. Their defaults and meanings are in conf/config.yaml."""

from dataclasses import asdict, dataclass, field
from typing import Any

from orl_torch.experiment.training.recipe import Recipe


@dataclass
class Columns:
    """Those typed `Any` take a name or a list of names."""

    episode: Any
    step: str | None
    state: Any
    action: Any
    reward: str | None
    next_state: Any
    terminated: str | None
    truncated: str | None
    propensity: str | None
    group: Any
    observation: Any = None
    next_observation: Any = None
    control: Any = None


@dataclass
class Design:
    episodes: int | None = None
    floor: float | None = None
    for_tasks: bool = False


@dataclass
class Settings:
    env: dict[str, Any]
    model: dict[str, Any]
    loss: dict[str, Any]
    horizon: Any  # a number, "auto" or None
    discount: float | None
    seed: int
    points: int
    rewards: str | None
    features: str | None
    encoding: str | None
    episodes: int
    behavior: str
    epsilon: float
    estimate_rewards: bool
    tasks: int
    eps_opt: float | None
    budget: float
    log: Any
    columns: Columns
    ends: str | None
    terminal_states: list[str]
    spellings: str | None
    order: str | None
    reused_ids: str | None
    sheet: Any
    target: Any  # one, or a list
    allowed: str | None
    learner: Any  # a group's keys, or one of its names
    estimator: Any
    interval: str
    reward_range: list[float] | None
    fit: Recipe
    trainer: dict[str, Any]
    optimizer: dict[str, Any] = field(default_factory=dict)
    scheduler: dict[str, Any] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)
    logger: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    brackets: bool = True
    propensities: bool = False
    radius: bool = False
    min_rows: int | None = None
    pretreatment: Any = None
    design: Design = field(default_factory=Design)

    def in_use(self) -> dict[str, Any]:
        """The settings that apply to this kind of run."""
        unused = LOG_ONLY if self.log is None else ENV_ONLY
        return {key: value for key, value in asdict(self).items() if key not in unused}


ENV_ONLY = (
    "env",
    "episodes",
    "behavior",
    "epsilon",
    "estimate_rewards",
    "tasks",
    "budget",
    "brackets",
    "propensities",
    "metrics",
)
LOG_ONLY = (
    "columns",
    "ends",
    "terminal_states",
    "spellings",
    "order",
    "reused_ids",
    "sheet",
    "pretreatment",
    "allowed",
)
