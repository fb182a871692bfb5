"""The anchor model: every row is a convex mix of K shared rows."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, check_count, check_range, check_size
from orl_torch.data import Labels, Log, Transitions
from orl_torch.data.frames import in_order
from orl_torch.data.labels import as_labels
from orl_torch.kernels import LowRankKernel
from orl_torch.models.base import TransitionModel
from orl_torch.models.encoders import FixedWeights, LearnedWeights
from orl_torch.models.modes import evaluating
from orl_torch.models.simplex import Simplex
from orl_torch.modes import full_precision

EM_TOLERANCE = 1e-9
"""EM stops when a round gains less than this, in nats a transition."""

SHRINKAGES = torch.tensor([0, 4, 16, 64, 256], dtype=torch.float64)
MIN_GAIN = 2.0
"""In nats: what shrinking must add to the held-out log-likelihood."""

_EM_WORK, _EM_ROUNDS = 2e9, (50, 2000)
_CHUNK_NUMBERS = 2**21


class AnchorModel(TransitionModel):
    """P = weights @ rows, with convex weights [S, A, K] and anchor rows [K, S].

    Args:
        features: the weights, or a module that maps the features of N states and N actions to
            weights [N, K].
        states, actions: counts or labels. If omitted, the actions are those of the weights, of
            `action_features` or of the first log.
        state_features, action_features: a module's inputs, one row each; one-hot if omitted.

    Attributes:
        shrinkage: k. A pair of n rows keeps n / (n + k) of its weights, and takes the rest from its
            state's logged mix of actions. It is 0 until `shrink` chooses it.
    """

    shrinkage = 0.0

    def __init__(
        self,
        features: Any,
        states: Any,
        actions: Any = None,
        state_features: Any = None,
        action_features: Any = None,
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
        self.encoder, self.table = encoder, Simplex()
        encoder.set_sizes(self.states, self.actions)
        self.to(encoder.like.device, encoder.like.dtype)

    @property
    def rows(self) -> Tensor:
        """The anchors' next-state distributions [K, S]. Their missing mass ends the episode."""
        return self._columns()[: self.states].T

    @property
    def max_rounds(self) -> int:
        """The default limit on rounds of EM: 2,000, falling to 50 for the largest fits."""
        work = (len(self.seen.times) + self.states) * self._columns().shape[1]
        return min(max(int(_EM_WORK / work), _EM_ROUNDS[0]), _EM_ROUNDS[1])

    def reset_parameters(self, logits: bool) -> None:
        self._actions_known, self.shrinkage = True, 0.0
        self.encoder.set_sizes(self.states, self.actions)
        anchors, outcomes = self.encoder.anchors(), self._outcomes()
        check_size("the anchor rows", anchors=anchors, states=outcomes)
        mass = torch.ones(outcomes, anchors, device=self.device)
        if isinstance(self.encoder, LearnedWeights) and logits:
            # Equal rows would give the feature map no gradient.
            mass += torch.rand(mass.shape, generator=torch.Generator().manual_seed(0)).to(mass)
        self.table.reset(torch.arange(anchors).repeat(outcomes), mass.flatten(), logits)

    @torch.no_grad()
    @full_precision
    def fit(self, log: Log, max_rounds: int | None = None) -> Self:
        """EM on the anchor rows, with the features held fixed."""
        self.eval().observe(log)
        rounds = self.max_rounds if max_rounds is None else check_count("max_rounds", max_rounds)
        batches = self.seen.split(max(1, _CHUNK_NUMBERS // self._columns().shape[1]))
        weights, before = self.encoder.table(), torch.inf
        for _ in range(rounds):
            nll = self._em_round(weights, batches) / max(1, int(self.seen.times.sum()))
            if before - nll < EM_TOLERANCE:
                break
            before = nll
        return self

    @torch.no_grad()
    def shrink(self, training: Transitions, held_out: Transitions) -> None:
        """Choose `shrinkage` by the likelihood of `held_out`, given the rows of `training`.

        A network invents effects for the actions that a state never saw, and a plan seeks them out.
        """
        visits, totals = self.statistics.like.new_zeros(self.states, self.actions), 0 * SHRINKAGES
        visits.index_put_((training.state, training.action), training.times, accumulate=True)
        for batch in held_out.split(max(1, _CHUNK_NUMBERS // (64 * self.actions))):
            with evaluating(self):
                weights, rows = self._all_actions(batch.state), visits[batch.state]
            for i, k in enumerate(SHRINKAGES.tolist()):
                own = _shrunk(weights, rows, k)[torch.arange(len(rows)), batch.action]
                totals[i] += float(batch.times @ self._mixed(own, batch).log())
        gains = totals - totals[0]
        self.shrinkage = float(SHRINKAGES[gains.argmax()]) if gains.max() > MIN_GAIN else 0.0

    def probability(self, batch: Transitions) -> Tensor:
        if not self.shrinkage:
            return self._mixed(self.encoder(batch.state, batch.action), batch)
        states, place = batch.state.unique(return_inverse=True)
        weights = _shrunk(self._all_actions(states), self.visit_counts()[states], self.shrinkage)
        return self._mixed(weights[place, batch.action], batch)

    def kernel(self, horizon: int | None = None) -> LowRankKernel:
        """The low-rank kernel. Terminal states have empty rows."""
        weights, terminal = self.encoder.table(), self.counts.terminal
        weights = (
            _shrunk(weights, self.visit_counts(), self.shrinkage) if self.shrinkage else weights
        )
        if terminal.any():
            weights = weights.masked_fill(terminal.view(-1, 1, 1), 0)
        return LowRankKernel(weights, self.rows)

    def get_extra_state(self) -> dict[str, Any]:
        return super().get_extra_state() | ({"shrinkage": self.shrinkage} if self.shrinkage else {})

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.shrinkage = check_range("shrinkage", state.get("shrinkage", 0), 0)

    def _mixed(self, weights: Tensor, batch: Transitions) -> Tensor:
        """The chance [N] of each outcome, given its pair's `weights` [N, K]."""
        columns = self._columns()
        mixed = (weights * columns[batch.outcome.clamp(max=len(columns) - 1)]).sum(-1)
        return torch.where(batch.outcome < len(columns), mixed, 0)

    def _all_actions(self, states: Tensor) -> Tensor:
        """The weights [n, A, K] of `states` [n]."""
        every = torch.arange(self.actions, device=states.device).repeat(len(states))
        weights: Tensor = self.encoder(states.repeat_interleave(self.actions), every)
        return weights.view(len(states), self.actions, -1)

    def _labels_for(self, log: Log) -> tuple[Labels, Labels]:
        states, actions = super()._labels_for(log)
        return states, actions if self._actions_known else log.action_labels

    def _outcomes(self) -> int:
        """The states, and one more outcome if the log has episodes that end without one."""
        return self.states + bool((self.seen.outcome == self.states).any())

    def _columns(self) -> Tensor:
        """The anchor rows as [outcomes, K], so that one outcome's entries lie together."""
        if len(self.table.rows) == 0:
            raise InputError("the model has seen no log yet: call fit(log) first")
        columns: Tensor = self.table().view(-1, int(self.table.rows[-1]) + 1)
        return columns

    def _em_round(self, weights: Tensor, batches: list[Transitions]) -> float:
        """Share each transition among the anchors and recount. Gives the NLL before the round."""
        columns, nll = self._columns(), 0.0
        counts = torch.zeros_like(columns)
        for batch in batches:
            joint = weights[batch.state, batch.action].mul_(columns[batch.outcome])
            chance = joint.sum(-1, keepdim=True)
            counts.index_add_(0, batch.outcome, joint.div_(chance).mul_(batch.times.unsqueeze(-1)))
            nll -= float(batch.times.double() @ chance.log().flatten().double())
        totals = counts.sum(0)
        columns.copy_(torch.where(totals > 0, counts.div_(totals), columns))
        return nll


def _shrunk(weights: Tensor, visits: Tensor, k: float) -> Tensor:
    """`weights` [n, A, K], given their pairs' `visits` [n, A]. A state with none is left alone."""
    visits = visits.to(weights).unsqueeze(-1)
    rows = visits.sum(1, keepdim=True)
    usual = (weights * visits).sum(1, keepdim=True) / rows.clamp(min=1)
    return weights.lerp(usual, k / (visits + k).clamp(min=1) * (rows > 0))
