"""The two sources of an anchor model's weights: a table, or a feature map."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from orl_torch.checks import InputError, as_floats, as_tensor, check_entries, check_size, check_sums
from orl_torch.models.mlp import MLP
from orl_torch.models.modes import evaluating

_PAIRS_AT_ONCE, _INPUTS_AT_ONCE = 2**14, 2**22


class FixedWeights(nn.Module):
    """Convex `weights` [S, A, K]."""

    weights: Tensor

    def __init__(self, weights: Any) -> None:
        super().__init__()
        self.register_buffer("weights", as_floats("features", weights))
        if self.weights.ndim != 3 or self.weights.numel() == 0:
            raise InputError(f"features must be [S, A, K], not {list(self.weights.shape)}")
        check_entries("features", self.weights)
        check_sums("features", self.weights.sum(-1))
        self.actions: int | None = self.weights.shape[1]

    @property
    def like(self) -> Tensor:
        return self.weights

    def set_sizes(self, states: int, actions: int) -> None:
        if self.weights.shape[:2] != (states, actions):
            found = list(self.weights.shape)
            raise InputError(f"features must be [{states}, {actions}, K], not {found}")

    def anchors(self) -> int:
        return self.weights.shape[-1]

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return self.weights[state, action]

    def of_pairs(self, pairs: Tensor) -> Tensor:
        return self.weights.flatten(0, 1)[pairs]

    def table(self) -> Tensor:
        return self.weights


class LearnedWeights(nn.Module):
    """`features(state_features[s], action_features[a])`. A missing table stands for one-hot."""

    state_features: Tensor | None
    action_features: Tensor | None
    like: Tensor

    def __init__(self, features: nn.Module, state_features: Any, action_features: Any) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("state_features", _inputs("state_features", state_features))
        self.register_buffer("action_features", _inputs("action_features", action_features))
        own = (*features.parameters(), *features.buffers(), torch.zeros(0, dtype=torch.float64))
        first = next(tensor for tensor in own if tensor.is_floating_point())
        self.register_buffer("like", first.new_zeros(0), persistent=False)
        self.actions = None if self.action_features is None else len(self.action_features)

    def set_sizes(self, states: int, actions: int) -> None:
        self.sizes = states, actions
        tables = {"state": self.state_features, "action": self.action_features}
        for (name, table), size in zip(tables.items(), self.sizes, strict=True):
            if table is not None and len(table) != size:
                raise InputError(f"{name}_features must have {size} rows, not {len(table)}")
        if self.state_features is None:
            check_size("one-hot state features", rows=states, columns=states)
        elif isinstance(self.features, MLP):
            self.features.standardise(self.state_features)

    @torch.no_grad()
    def anchors(self) -> int:
        """K, from a trial of the feature map that also checks its output."""
        states = torch.arange(8, device=self.like.device) % self.sizes[0]
        with evaluating(self):
            weights = self(states, states % self.sizes[1])
        return checked_anchors(weights, len(states))

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        inputs = zip(
            (self.state_features, self.action_features), (state, action), self.sizes, strict=True
        )
        weights: Tensor = self.features(
            *(one_hot(i, n).to(self.like) if table is None else table[i] for table, i, n in inputs)
        )
        if torch.is_autocast_enabled(self.like.device.type):  # or they would not sum to one
            weights = weights.to(self.like.dtype)
            return weights / weights.sum(-1, keepdim=True)
        return weights

    def of_pairs(self, pairs: Tensor) -> Tensor:
        """The weights [N, K] of the `pairs` s * A + a, without dropout: a plan must not see it."""
        states, actions = self.sizes
        inputs = states if self.state_features is None else self.state_features[0].numel()
        size = min(_PAIRS_AT_ONCE, _INPUTS_AT_ONCE // inputs + 1)
        with evaluating(self):
            return torch.cat([self(part // actions, part % actions) for part in pairs.split(size)])

    def table(self) -> Tensor:
        states, actions = self.sizes
        pairs = torch.arange(states * actions, device=self.like.device)
        return self.of_pairs(pairs).view(states, actions, -1)


def checked_anchors(weights: Tensor, rows: int) -> int:
    """K, if what a feature map gave for so many `rows` is convex weights [N, K]."""
    if weights.ndim != 2 or len(weights) != rows:
        raise InputError(f"the feature map must return [N, K], not {list(weights.shape)}")
    name = "the feature map must end in a softmax or the like: its output"
    check_entries(name, weights)
    check_sums(name, weights.sum(-1))
    return int(weights.shape[1])


def _inputs(name: str, given: Any) -> Tensor | None:
    """Integers stay as they are in one column, as an embedding wants them."""
    if given is None:
        return None
    table = as_tensor(name, given)
    check_entries(name, table, signed=True)
    return table if table.ndim == 1 else as_floats(name, table)
