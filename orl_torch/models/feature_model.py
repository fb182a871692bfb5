"""What the models share that compute each row from features: the encoder, and the counts."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, check_range
from orl_torch.data import Labels, Log, Transitions
from orl_torch.data.frames import in_order
from orl_torch.data.labels import as_labels
from orl_torch.kernels import Kernel, SumKernel
from orl_torch.models.base import TransitionModel
from orl_torch.models.encoders import FixedWeights, LearnedWeights
from orl_torch.models.modes import evaluating
from orl_torch.models.posterior import UNIT_INFORMATION, Concentration, Posterior

SHRINKAGES = torch.tensor([0, 4, 16, 64, 256], dtype=torch.float64)
MIN_GAIN = 2.0
"""In nats: what shrinking must add to the held-out log-likelihood."""

CHUNK_NUMBERS = 2**21


class FeatureModel(TransitionModel):
    """A model whose rows are linear in K convex weights, which an encoder gives for each pair.

    Attributes:
        shrinkage: k. A pair of n rows keeps n / (n + k) of its weights, and takes the rest from its
            state's logged mix of actions. It is 0 until `shrink` chooses it.
        concentration: what the network is worth beside the counts: see `Concentration`. It is
            None, which ignores the counts, until `use_counts` chooses it.
    """

    shrinkage = 0.0
    concentration: Concentration | None = None

    def __init__(
        self, features: Any, states: Any, actions: Any, state_features: Any, action_features: Any
    ) -> None:
        encoder: FixedWeights | LearnedWeights
        if isinstance(features, nn.Module):
            state_features = in_order("state_features", state_features, as_labels("states", states))
            if actions is not None:
                labels = as_labels("actions", actions)
                action_features = in_order("action_features", action_features, labels)
            encoder = LearnedWeights(features, state_features, action_features)
        elif state_features is not None or action_features is not None:
            raise InputError("state_features and action_features have no effect on fixed weights")
        else:
            encoder = FixedWeights(features)
        super().__init__(states, (encoder.actions or 1) if actions is None else actions)
        self._actions_known = actions is not None or encoder.actions is not None
        self.encoder = encoder
        encoder.set_sizes(self.states, self.actions)

    @abstractmethod
    def _mixed(self, weights: Tensor, batch: Transitions) -> Tensor:
        """The probability [N] of each outcome, given its pair's `weights` [N, K]."""

    @abstractmethod
    def _rows_of(self, weights: Tensor) -> Tensor:
        """The rows [N, S + 1] of `weights` [N, K]. The last outcome is the episode's end."""

    @abstractmethod
    def _kernel_of(self, weights: Tensor) -> Kernel:
        """The kernel of `weights` [S, A, K]."""

    def reset_parameters(self, logits: bool) -> None:
        self._actions_known = True
        self.shrinkage = 0.0
        self.concentration = None
        self.encoder.set_sizes(self.states, self.actions)

    @torch.no_grad()
    def shrink(self, training: Transitions, held_out: Transitions) -> None:
        """Choose `shrinkage` by the likelihood of `held_out`, given the rows of `training`.

        A network invents effects for the actions that a state never saw, and a plan seeks them out.
        """
        visits = self._posterior(training).pair_totals
        totals = torch.zeros_like(SHRINKAGES)
        for batch in held_out.split(self._pairs_at_once()):
            with evaluating(self):
                weights, rows = self._all_actions(batch.state), visits[batch.state]
            for i, k in enumerate(SHRINKAGES.tolist()):
                own = _shrunk(weights, rows, k)[torch.arange(len(rows)), batch.action]
                totals[i] += float(batch.times @ self._mixed(own, batch).log())
        gains = totals - totals[0]
        self.shrinkage = float(SHRINKAGES[gains.argmax()]) if gains.max() > MIN_GAIN else 0.0

    @torch.no_grad()
    def use_counts(self, training: Transitions, held_out: Transitions | None) -> None:
        """Make the network the prior of the counts, with a weight that `held_out` decides.

        The network must have been fitted to `training` alone. This chooses `shrinkage` and then
        `concentration`. With nothing held out, each prior is worth one transition.
        """
        if held_out is None:
            self.concentration = UNIT_INFORMATION
            return
        self.shrink(training, held_out)
        posterior = self._posterior(training)

        def network(state: Tensor, action: Tensor) -> Tensor:
            size = self._pairs_at_once()
            parts = zip(state.split(size), action.split(size), strict=True)
            weights = [self._weights(*part, posterior.pair_totals) for part in parts]
            return self._rows_of(torch.cat(weights))

        with evaluating(self):
            chosen = posterior.choose(held_out, network)
            self.concentration = None
            batches = self.seen.split(self._pairs_at_once())
            predicted = torch.cat([self.probability(batch) for batch in batches])
        self.concentration = self._posterior(self.seen).capped(chosen, predicted)

    def probability(self, batch: Transitions) -> Tensor:
        network = self._mixed(self._weights(batch.state, batch.action), batch)
        if self.concentration is None:
            return network
        return self._posterior(self.seen).probability(batch, network, self.concentration)

    def kernel(self, horizon: int | None = None) -> Kernel:
        """The `network_kernel`, or its `SumKernel` with the counts if the model uses them."""
        if self.concentration is None:
            return self.network_kernel()
        posterior = self._posterior(self.seen)
        share = posterior.shares(self.concentration)[2].unsqueeze(-1)
        network = self._kernel_of(share * self._table())
        counted = posterior.kernels(self.concentration, self.counts.terminal)
        return SumKernel(*counted, network)

    def network_kernel(self) -> Kernel:
        """The rows that the features give, without the counts. Terminal states have empty rows."""
        return self._kernel_of(self._table())

    @torch.no_grad()
    def summary(self) -> dict[str, float]:
        """With a feature map, also `count_weight`: the mean of n(s, a) / (n(s, a) + kappa)."""
        if isinstance(self.encoder, FixedWeights) or len(self.seen.times) == 0:
            return super().summary()
        totals = self._posterior(self.seen).pair_totals
        kappa = math.inf if self.concentration is None else self.concentration.pair
        totals = totals[totals > 0]
        weight = (totals * totals / (totals + kappa)).sum() / totals.sum()
        return super().summary() | {"count_weight": float(weight)}

    def get_extra_state(self) -> dict[str, Any]:
        state = super().get_extra_state()
        if self.shrinkage:
            state["shrinkage"] = self.shrinkage
        if self.concentration is not None:
            state["concentration"] = list(self.concentration)
        return state

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.shrinkage = check_range("shrinkage", state.get("shrinkage", 0), 0)
        stored = state.get("concentration")
        self.concentration = None
        if stored is not None:
            self.concentration = Concentration(
                *(check_range("concentration", x, 0) for x in stored)
            )

    def _posterior(self, seen: Transitions) -> Posterior:
        one_hot = isinstance(self.encoder, LearnedWeights) and self.encoder.state_features is None
        return Posterior(seen, self.states, self.actions, one_hot)

    def _table(self) -> Tensor:
        """The weights [S, A, K], shrunk. Those of terminal states are zero."""
        weights, terminal = self.encoder.table(), self.counts.terminal
        if self.shrinkage:
            weights = _shrunk(weights, self.visit_counts(), self.shrinkage)
        if terminal.any():
            weights = weights.masked_fill(terminal.view(-1, 1, 1), 0)
        return weights

    def _weights(self, state: Tensor, action: Tensor, visits: Tensor | None = None) -> Tensor:
        """The weights [N, K] of N pairs, shrunk by `visits` [S, A], or else by the whole log's."""
        if not self.shrinkage:
            weights: Tensor = self.encoder(state, action)
            return weights
        visits = self.visit_counts() if visits is None else visits
        states, place = state.unique(return_inverse=True)
        return _shrunk(self._all_actions(states), visits[states], self.shrinkage)[place, action]

    def _all_actions(self, states: Tensor) -> Tensor:
        """The weights [n, A, K] of `states` [n]."""
        every = torch.arange(self.actions, device=states.device).repeat(len(states))
        weights: Tensor = self.encoder(states.repeat_interleave(self.actions), every)
        return weights.view(len(states), self.actions, -1)

    def _pairs_at_once(self) -> int:
        """How many states' weights for all actions fit in a chunk."""
        return max(1, CHUNK_NUMBERS // (max(64, self.encoder.anchors()) * self.actions))

    def _labels_for(self, log: Log) -> tuple[Labels, Labels]:
        states, actions = super()._labels_for(log)
        return states, actions if self._actions_known else log.action_labels

    def _outcomes(self) -> int:
        """The states, and one more outcome if the log has episodes that end without one."""
        return self.states + bool((self.seen.outcome == self.states).any())


def _shrunk(weights: Tensor, visits: Tensor, k: float) -> Tensor:
    """`weights` [n, A, K], given their pairs' `visits` [n, A]. A state with none is left alone."""
    visits = visits.to(weights).unsqueeze(-1)
    rows = visits.sum(1, keepdim=True)
    usual = (weights * visits).sum(1, keepdim=True) / rows.clamp(min=1)
    return weights.lerp(usual, k / (visits + k).clamp(min=1) * (rows > 0))
