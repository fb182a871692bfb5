"""A transition model: parameters, a likelihood and a kernel, beside its log's `Statistics`."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, check_horizon
from orl_torch.data import Counts, Labels, Log, Transitions
from orl_torch.data.frames import by_pairs, is_frame
from orl_torch.data.labels import as_labels
from orl_torch.kernels import Kernel
from orl_torch.mdp import MDP
from orl_torch.models.modes import evaluating
from orl_torch.models.resizable import Resizable
from orl_torch.models.statistics import Statistics
from orl_torch.modes import without_autocast


class TransitionModel(Resizable, ABC):
    """A model of P(s' | s, a). `states` and `actions` are counts or sequences of labels.

    A subclass gives `reset_parameters`, `probability`, `kernel` and `fit`.

    Attributes:
        learned_rewards: [S, A], if it was trained under a loss that has a reward module.
    """

    learned_rewards: Tensor | None = None

    def __init__(self, states: Any, actions: Any, per_step: bool = False) -> None:
        super().__init__()
        self.statistics = Statistics(states, actions, per_step)
        self.register_state_dict_post_hook(_store_flat)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_read_flat)  # type: ignore[no-untyped-call]

    @abstractmethod
    def reset_parameters(self, logits: bool) -> None:
        """Move to an interior start that suits `counts`, as probabilities or as logits."""

    @abstractmethod
    def probability(self, batch: Transitions) -> Tensor:
        """The probability of each outcome [N], differentiable in the parameters."""

    @abstractmethod
    def kernel(self, horizon: int | None = None) -> Kernel:
        """The fitted kernel. A per-step one has `horizon` steps, by default the log's."""

    @abstractmethod
    def fit(self, log: Log) -> Self:
        """Maximise the likelihood of `log`, forgetting any earlier fit."""

    @property
    def max_rounds(self) -> int:
        """The default limit on steps of `Multiplicative`."""
        return 500

    @property
    def state_labels(self) -> Labels:
        """The states' names, in the order of every table; a range if they have none."""
        return self.statistics.labels[0]

    @property
    def action_labels(self) -> Labels:
        """The actions' names, likewise."""
        return self.statistics.labels[1]

    @property
    def per_step(self) -> bool:
        """Whether each step has its own counts."""
        return self.statistics.per_step

    @property
    def states(self) -> int:
        """S."""
        return len(self.state_labels)

    @property
    def actions(self) -> int:
        """A."""
        return len(self.action_labels)

    @property
    def dtype(self) -> torch.dtype:
        """That of the parameters and the kernel."""
        return self.statistics.like.dtype

    @property
    def device(self) -> torch.device:
        """Where the parameters and the kernel are."""
        return self.statistics.like.device

    @property
    def counts(self) -> Counts:
        """The statistics of the log that the model was fitted to."""
        return self.statistics.counts

    @property
    def seen(self) -> Transitions:
        """The distinct transitions of that log."""
        return Transitions._make((*self.counts.transitions, self.counts.times))

    def observe(self, log: Log, logits: bool = False) -> Self:
        """Count `log` and restart the parameters, ready for training on `seen`."""
        self.statistics.record(log, self._labels_for(log))
        self.learned_rewards = None
        self.reset_parameters(logits)
        return self

    def tally(self, log: Log) -> Transitions:
        """The distinct transitions of any `log`, in this model's terms."""
        return self.statistics.tally(log)

    def forward(self, batch: Transitions) -> Tensor:
        """The negative log-likelihood of `batch`, summed over its transitions."""
        return -(batch.times * self.probability(batch).log()).sum()

    def nll(self, log: Log | Transitions | None = None) -> Tensor:
        """The mean negative log-likelihood of a transition of `log`; by default, in sample."""
        data = self.tally(log) if isinstance(log, Log) else self.seen if log is None else log
        return torch.stack([self(batch) for batch in data.split(2**18)]).sum() / data.times.sum()

    @torch.no_grad()
    def summary(self) -> dict[str, float]:
        """How well the model fits its own log, by name. A run tags these `fit/`."""
        return {"nll": float(self.nll())}

    def visit_counts(self, horizon: int | None = None) -> Tensor:
        """How often each pair was taken: [S, A], or [T, S, A] for a per-step model."""
        return self.statistics.by_pair(self.counts.pairs, self.counts.visits, horizon)

    def mean_rewards(self, horizon: int | None = None) -> Tensor:
        """The log's mean reward for each pair, shaped like `visit_counts`."""
        counts = self.counts
        if len(counts.reward_sums) == 0:
            raise InputError("the log has no rewards, so rewards must be given")
        means = self.statistics.by_pair(counts.pairs, counts.reward_sums / counts.visits, horizon)
        return torch.where(self.visit_counts(horizon) > 0, means, self._unvisited_rewards())

    def mdp(
        self,
        horizon: int | None,
        rewards: Any = None,
        discount: Any = 1.0,
        allowed: Any = None,
        per_step: bool = False,
    ) -> MDP:
        """The fitted MDP, with the log's start distribution.

        The arguments are those of `MDP`. Without `rewards`, it has the `learned_rewards` if there
        are any, and else the log's means. A per-step model needs a horizon.
        """
        counts = self.counts
        if horizon is not None or self.per_step:
            horizon = check_horizon(horizon)
        rewards = self._by_pairs("rewards", rewards)
        if rewards is None and self.learned_rewards is not None:
            rewards = self.learned_rewards.to(self.device, self.dtype)
        allowed = self._by_pairs("allowed", allowed)
        with evaluating(self), without_autocast():
            kernel = self.kernel(horizon)
        return MDP(
            kernel,
            self.mean_rewards(horizon) if rewards is None else rewards,
            horizon,
            initial=counts.starts.to(self.dtype) / counts.starts.sum(),
            discount=discount,
            allowed=allowed,
            terminal=counts.terminal,
            per_step=per_step or self.per_step,
        )

    def get_extra_state(self) -> dict[str, Any]:
        labels = {"states": self.state_labels, "actions": self.action_labels}
        state: dict[str, Any] = {
            k: len(v) if isinstance(v, range) else list(v) for k, v in labels.items()
        }
        if self.learned_rewards is not None:
            state["learned_rewards"] = self.learned_rewards
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.statistics.labels = (
            as_labels("states", state["states"]),
            as_labels("actions", state["actions"]),
        )
        self.learned_rewards = state.get("learned_rewards")

    def _by_pairs(self, name: str, table: Any) -> Any:
        if not is_frame(table):
            return table
        acting = ~self.counts.terminal.cpu()
        return by_pairs(name, table, self.state_labels, self.action_labels, acting)

    def _labels_for(self, log: Log) -> tuple[Labels, Labels]:
        return self.statistics.labels_for(log, resizable=False)

    def _unvisited_rewards(self) -> Tensor:
        return self.statistics.state_rewards()


def _store_flat(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """The stored format has the record's tensors under the model's own name."""
    for name in Counts._fields:
        state[prefix + name] = state.pop(f"{prefix}statistics.{name}")


def _read_flat(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name in Counts._fields:
        if prefix + name in state:
            state[f"{prefix}statistics.{name}"] = state.pop(prefix + name)
