"""The anchor model: every row is a convex mix of K shared rows."""

from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import InputError, check_count, check_size
from orl_torch.data import Log, Transitions
from orl_torch.kernels import LowRankKernel
from orl_torch.models.clusters import cluster_rows
from orl_torch.models.encoders import FixedWeights
from orl_torch.models.feature_model import CHUNK_NUMBERS, FeatureModel
from orl_torch.models.simplex import Simplex
from orl_torch.modes import full_precision

EM_TOLERANCE = 1e-9
"""EM stops when a round gains less than this, in nats a transition."""

SMOOTHINGS = tuple(2.0**x for x in range(-10, 4))
"""The pseudo-counts that an anchor row may get, as a mean over its outcomes."""

_EM_WORK, _EM_ROUNDS = 2e9, (50, 2000)


class AnchorModel(FeatureModel):
    """P = weights @ rows, with convex weights [S, A, K] and anchor rows [K, S].

    `train` makes that kernel the prior of the counts if the weights come from a module.

    Args:
        features: the weights, or a module that maps the features of N states and N actions to
            weights [N, K].
        states, actions: counts or labels. If omitted, the actions are those of the weights, of
            `action_features` or of the first log.
        state_features, action_features: a module's inputs [S, ...] and [A, ...], of any shape;
            one-hot if omitted.
    """

    def __init__(
        self,
        features: Any,
        states: Any,
        actions: Any = None,
        state_features: Any = None,
        action_features: Any = None,
    ) -> None:
        super().__init__(features, states, actions, state_features, action_features)
        self.table = Simplex()
        self.to(self.encoder.like.device, self.encoder.like.dtype)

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
        super().reset_parameters(logits)
        anchors, outcomes = self.encoder.anchors(), self._outcomes()
        check_size("the anchor rows", anchors=anchors, states=outcomes)
        mass = torch.ones(outcomes, anchors, device=self.device)
        if not isinstance(self.encoder, FixedWeights) and logits:
            # Equal rows would give the feature map no gradient.
            mass += torch.rand(mass.shape, generator=torch.Generator().manual_seed(0)).to(mass)
        self._set_columns(mass, logits)

    @torch.no_grad()
    @full_precision
    def fit(self, log: Log, max_rounds: int | None = None) -> Self:
        """EM on the anchor rows, with the features held fixed."""
        self.eval().observe(log)
        rounds = self.max_rounds if max_rounds is None else check_count("max_rounds", max_rounds)
        weights, columns, before = self.encoder.table(), self._columns(), torch.inf
        for _ in range(rounds):
            counts, nll = self._expected_counts(self.seen, weights)
            totals = counts.sum(0)
            columns.copy_(torch.where(totals > 0, counts.div_(totals), columns))
            if before - nll < EM_TOLERANCE:
                break
            before = nll
        return self

    @torch.no_grad()
    def start_rows(self, training: Transitions, seed: int) -> None:
        """Start the anchors at K clusters of the rows in `training`, so that they differ."""
        anchors = self._columns().shape[1]
        pairs = len((training.state * self.actions + training.action).unique())
        # A cluster starts from one pair, whose counts should weigh as much as the smoothing.
        mean_count = float(training.times.sum()) / pairs
        smoothing = min(1.0, mean_count / self._outcomes())
        clusters = cluster_rows(training, anchors, smoothing * self._pooled(training), seed)
        self._set_columns(clusters, self.table.logits)

    @torch.no_grad()
    @full_precision
    def update_rows(
        self, training: Transitions, held_out: Transitions | None, whole_log: bool = False
    ) -> None:
        """One step of EM for the anchor rows on `training`, or on the `whole_log`.

        Each row is smoothed toward the outcomes of all pairs, by as much as makes `held_out`
        likeliest when the step is taken on `training`. With nothing held out, it is not smoothed.
        """
        columns = self._columns()
        counts = self._expected_counts(training)[0]
        pooled = self._pooled(training).unsqueeze(-1)
        smoothing = torch.finfo(self.dtype).eps
        if held_out is not None:
            smoothing = self._likeliest_smoothing(counts, pooled, held_out)
        if whole_log:
            counts = self._expected_counts(self.seen)[0]
            pooled = self._pooled(self.seen).unsqueeze(-1)
        counts += smoothing * pooled
        columns.copy_(counts / counts.sum(0))

    @torch.no_grad()
    def summary(self) -> dict[str, float]:
        """With a feature map, also `anchors_in_use`: the perplexity of the anchors' shares."""
        if isinstance(self.encoder, FixedWeights) or len(self.seen.times) == 0:
            return super().summary()
        totals = self._expected_counts(self.seen)[0].sum(0)
        in_use = float(torch.special.entr(totals / totals.sum()).sum().exp())
        return super().summary() | {"anchors_in_use": in_use}

    def _mixed(self, weights: Tensor, batch: Transitions) -> Tensor:
        columns = self._columns()
        mixed = (weights * columns[batch.outcome.clamp(max=len(columns) - 1)]).sum(-1)
        return torch.where(batch.outcome < len(columns), mixed, 0)

    def _rows_of(self, weights: Tensor) -> Tensor:
        columns = self._columns()
        return pad(weights @ columns.T, (0, self.states + 1 - len(columns)))

    def _kernel_of(self, weights: Tensor) -> LowRankKernel:
        return LowRankKernel(weights, self.rows)

    def _columns(self) -> Tensor:
        """The anchor rows as [outcomes, K], so that one outcome's entries lie together."""
        if len(self.table.rows) == 0:
            raise InputError("the model has seen no log yet: call fit(log) first")
        columns: Tensor = self.table().view(-1, int(self.table.rows[-1]) + 1)
        return columns

    def _set_columns(self, mass: Tensor, logits: bool) -> None:
        outcomes, anchors = mass.shape
        self.table.reset(torch.arange(anchors).repeat(outcomes), mass.flatten(), logits)

    def _pooled(self, data: Transitions) -> Tensor:
        """How often each outcome follows any pair, plus one, scaled to a mean of one."""
        arrivals = data.times.new_ones(self._outcomes()).scatter_add(0, data.outcome, data.times)
        return arrivals / arrivals.mean()

    def _batches(
        self, data: Transitions, table: Tensor | None = None
    ) -> Iterator[tuple[Transitions, Tensor]]:
        """`data` in parts, each with its weights [N, K]: from `table`, or else from the encoder."""
        for batch in data.split(max(1, CHUNK_NUMBERS // self._columns().shape[1])):
            if table is not None:
                yield batch, table[batch.state, batch.action]
                continue
            pairs, place = (batch.state * self.actions + batch.action).unique(return_inverse=True)
            yield batch, self.encoder.of_pairs(pairs)[place]

    def _expected_counts(
        self, data: Transitions, table: Tensor | None = None
    ) -> tuple[Tensor, float]:
        """EM's counts [outcomes, K], with each transition shared among the anchors; the NLL."""
        columns, nll = self._columns(), 0.0
        counts = torch.zeros_like(columns)
        for batch, weights in self._batches(data, table):
            joint = weights.mul_(columns[batch.outcome])
            probability = joint.sum(-1, keepdim=True).clamp_(min=torch.finfo(joint.dtype).tiny)
            shares = joint.div_(probability).mul_(batch.times.unsqueeze(-1))
            counts.index_add_(0, batch.outcome, shares)
            nll -= float(batch.times.double() @ probability.log().flatten().double())
        return counts, nll / max(1, int(data.times.sum()))

    def _likeliest_smoothing(self, counts: Tensor, pooled: Tensor, held_out: Transitions) -> float:
        smoothings = counts.new_tensor(SMOOTHINGS)
        scales = 1 / (counts.sum(0).unsqueeze(-1) + len(pooled) * smoothings)
        likelihoods = torch.zeros_like(smoothings)
        for batch, weights in self._batches(held_out):
            counted = (weights * counts[batch.outcome]) @ scales
            smoothed = pooled[batch.outcome] * smoothings * (weights @ scales)
            likelihoods += batch.times @ (counted + smoothed).log()
        return SMOOTHINGS[int(likelihoods.argmax())]
