"""What every transition model shares: labels, the log's counts, rewards and the start."""

from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_horizon, check_size
from orl_torch.data import Counts, Labels, Log, Transitions, count, tally
from orl_torch.data.labels import as_labels, positions
from orl_torch.kernels import Kernel
from orl_torch.mdp import MDP
from orl_torch.models.resizable import Resizable


class TransitionModel(Resizable, ABC):
    """A model of P(s' | s, a). `states` and `actions` are counts or sequences of labels.

    A subclass gives `reset_parameters`, `probability`, `kernel` and `fit`.
    """

    def __init__(self, states: Any, actions: Any, per_step: bool = False) -> None:
        super().__init__()
        self.state_labels = as_labels("states", states)
        self.action_labels = as_labels("actions", actions)
        self.per_step = per_step
        self._as_given = self.state_labels, self.action_labels
        dtypes = {"times": torch.float64, "reward_sums": torch.float64, "terminal": torch.bool}
        for name in Counts._fields:
            self.register_buffer(name, torch.zeros(0, dtype=dtypes.get(name, torch.int64)))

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
    def states(self) -> int:
        return len(self.state_labels)

    @property
    def actions(self) -> int:
        return len(self.action_labels)

    @property
    def dtype(self) -> torch.dtype:
        return self.get_buffer("reward_sums").dtype

    @property
    def device(self) -> torch.device:
        return self.get_buffer("reward_sums").device

    @property
    def counts(self) -> Counts:
        """The statistics of the log that the model was fitted to."""
        if len(self.get_buffer("starts")) == 0:
            raise InputError("the model has seen no log yet: call fit(log) first")
        return Counts._make(map(self.get_buffer, Counts._fields))

    @property
    def seen(self) -> Transitions:
        """The distinct transitions of that log."""
        return Transitions._make((*self.counts.transitions, self.counts.times))

    def observe(self, log: Log, logits: bool = False) -> Self:
        """Count `log` and restart the parameters, ready for training on `seen`."""
        states, actions = self._labels_for(log)
        counts = count(log.relabel(states, actions), self.per_step)
        self.state_labels, self.action_labels = states, actions
        for name, value in counts._asdict().items():
            setattr(self, name, value.to(self.get_buffer(name)))
        self.reset_parameters(logits)
        return self

    def tally(self, log: Log) -> Transitions:
        """The distinct transitions of any `log`, in this model's terms."""
        log = log.relabel(self.state_labels, self.action_labels)
        found = tally(log, self.counts.terminal, self.per_step)
        return found._replace(times=found.times.to(self.dtype)).to(self.device)

    def forward(self, batch: Transitions) -> Tensor:
        """The negative log-likelihood of `batch`, summed over its transitions."""
        return -(batch.times * self.probability(batch).log()).sum()

    def nll(self, log: Log | Transitions | None = None) -> Tensor:
        """The mean negative log-likelihood of a transition of `log`; by default, in sample."""
        data = self.tally(log) if isinstance(log, Log) else self.seen if log is None else log
        return torch.stack([self(batch) for batch in data.split(2**18)]).sum() / data.times.sum()

    def visit_counts(self, horizon: int | None = None) -> Tensor:
        """How often each pair was taken: [S, A], or [T, S, A] for a per-step model."""
        return self._by_pair(self.counts.pairs, self.counts.visits, horizon)

    def mean_rewards(self, horizon: int | None = None) -> Tensor:
        """The log's mean reward for each pair, shaped like `visit_counts`."""
        counts = self.counts
        if len(counts.reward_sums) == 0:
            raise InputError("the log has no rewards, so rewards must be given")
        means = self._by_pair(counts.pairs, counts.reward_sums / counts.visits, horizon)
        return torch.where(self.visit_counts(horizon) > 0, means, self._unvisited_rewards())

    def mdp(
        self,
        horizon: int,
        rewards: Any = None,
        discount: float = 1.0,
        allowed: Any = None,
        per_step: bool = False,
    ) -> MDP:
        """The fitted MDP, with the log's start distribution and, unless given, mean rewards."""
        counts, horizon = self.counts, check_horizon(horizon)
        return MDP(
            self.kernel(horizon),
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
        return {k: len(v) if isinstance(v, range) else list(v) for k, v in labels.items()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.state_labels = as_labels("states", state["states"])
        self.action_labels = as_labels("actions", state["actions"])

    def _labels_for(self, log: Log) -> tuple[Labels, Labels]:
        """Names that came from an earlier log give way to this one's, unless they hold them all."""
        own, logged = (self.state_labels, self.action_labels), (log.state_labels, log.action_labels)
        states, actions = (
            _adopt(now if _holds(now, new) else self._when_new(now, given, new), new)
            for now, given, new in zip(own, self._as_given, logged, strict=True)
        )
        return states, actions

    def _when_new(self, own: Labels, given: Labels, logged: Labels) -> Labels:
        """The labels to start from if a log has some that the model lacks."""
        return range(len(own)) if isinstance(given, range) else own

    def _unvisited_rewards(self) -> Tensor:
        """[S, 1]: each state's mean reward, or the whole log's where it has none."""
        counts = self.counts
        zeros = counts.reward_sums.new_zeros(self.states)
        sums = zeros.scatter_add(0, counts.pairs[1], counts.reward_sums)
        visits = zeros.scatter_add(0, counts.pairs[1], counts.visits.to(self.dtype))
        return torch.where(visits > 0, sums / visits, sums.sum() / visits.sum()).unsqueeze(-1)

    def _steps(self, horizon: int | None) -> int:
        return (horizon or int(self.counts.pairs[0].max()) + 1) if self.per_step else 1

    def _by_pair(self, index: Tensor, values: Tensor, horizon: int | None) -> Tensor:
        """`values` [N] summed into the pairs `index` [3, N], without steps past the horizon."""
        steps = self._steps(horizon)
        check_size("the counts", steps=steps, states=self.states, actions=self.actions)
        kept = index[0] < steps
        table = values.new_zeros(steps, self.states, self.actions)
        table = table.index_put(tuple(index[:, kept]), values[kept], accumulate=True)
        return table if self.per_step else table[0]


def _adopt(own: Labels, logged: Labels) -> Labels:
    """A model that was given only a count takes the log's names, unless they are its indices."""
    if isinstance(own, range) and isinstance(logged, tuple) and len(own) == len(logged):
        return logged if bool((positions(logged, own) != torch.arange(len(own))).any()) else own
    return own


def _holds(own: Labels, logged: Labels) -> bool:
    if isinstance(logged, range):
        return len(logged) <= len(own)
    return bool((positions(logged, own) >= 0).all())
