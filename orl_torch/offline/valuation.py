"""Values of policies for one task, with the interval that was asked for."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from orl_torch.checks import check_choice
from orl_torch.offline.diagnostics import misfit
from orl_torch.offline.estimators.finite_sample import ConfidenceSet
from orl_torch.offline.estimators.marginal import Scored, cross_fit
from orl_torch.offline.estimators.pooled import Prefix
from orl_torch.offline.findings import THIN_ROWS, Estimate, Learned, Support
from orl_torch.offline.problem import FOLDS, MIN_EPISODES, Sample, Task
from orl_torch.offline.shrinkage import ShrunkModel
from orl_torch.offline.support import unseen_visits
from orl_torch.planning import evaluate, occupancy

GIVEN_INFLATION, LEARNED_INFLATION, GAIN_INFLATION = 1.5, 2.0, 3.0
"""Factors on the variance, set by simulation. The folds' scores are not independent: each fold's
model comes from the others' episodes, and a learned policy does too. On thin logs the gain also
runs a little high, which a one-sided bound feels most."""


class Valuation:
    def __init__(self, sample: Sample, task: Task, interval: str, seed: int) -> None:
        check_choice("interval", interval, ("asymptotic", "finite_sample"))
        self.sample, self.task, self.seed = sample, task, seed
        self.whole = ShrunkModel(sample, task)
        self.misfit = misfit(self.whole)
        self.proved = ConfidenceSet(sample, task) if interval == "finite_sample" else None

    def estimate(self, policy: Tensor) -> Estimate:
        """Of a policy that owes nothing to the log."""
        policy = self._completed(policy)
        if self.sample.episodes < MIN_EPISODES:
            return self._unsayable(policy)
        return self._estimate(policy, self._score([policy] * FOLDS), GIVEN_INFLATION)

    def learn(self, planner: Callable[[ShrunkModel], Tensor]) -> Learned:
        """Hands over the plan from all the data, valued by the plans from four fifths of it."""
        policy, behavior = planner(self.whole), self.sample.behavior
        if self.sample.episodes < MIN_EPISODES:
            new, old = self._unsayable(policy), self._unsayable(behavior)
            return Learned(
                policy, new, old, replace(new, value=new.value - old.value, support=None)
            )
        policies = [planner(model) for _, model in self._folds]
        scored = self._score(policies)
        # The last fifth of the data changes the plan, by about what the model makes of it.
        lift = self._in_model(policy) - sum(map(self._in_model, policies)) / FOLDS
        scored = scored._replace(
            below=scored.below + max(0, -lift), above=scored.above + max(0, lift)
        )
        logged = self._score([behavior] * FOLDS, Prefix.at_cut(self.sample.log, self.task))
        new, old = (
            self._estimate(policy, scored, LEARNED_INFLATION),
            self._estimate(behavior, logged),
        )
        gain = scored.minus(logged).interval(0.95, GAIN_INFLATION)
        if self.proved is not None:
            gain = new.value - old.value, new.lower - old.upper, new.upper - old.lower
        return Learned(policy, new, old, Estimate(*gain, new.kind))

    @cached_property
    def _folds(self) -> list[tuple[Tensor, ShrunkModel]]:
        return [
            (rows, ShrunkModel(others, self.task)) for others, rows in self.sample.splits(self.seed)
        ]

    def _score(self, policies: list[Tensor], start: Prefix | None = None) -> Scored:
        folds = ((*fold, policy) for fold, policy in zip(self._folds, policies, strict=True))
        scored = cross_fit(self.whole, folds, start or Prefix.at_start(self.sample.log))
        doubt = self.misfit if start is None else 0  # the log's own returns owe the model little
        return scored._replace(below=scored.below + doubt, above=scored.above + doubt)

    def _estimate(self, policy: Tensor, scored: Scored, inflation: float = 1.0) -> Estimate:
        value, lower, upper = scored.interval(0.975, inflation)
        if self.proved is None:
            return Estimate(value, lower, upper, "asymptotic", self._support(policy))
        lower, upper = self.proved.bounds(policy)
        return Estimate(
            min(max(value, lower), upper), lower, upper, "finite_sample", self._support(policy)
        )

    def _unsayable(self, policy: Tensor) -> Estimate:
        return Estimate(self._in_model(policy), -math.inf, math.inf, "none", self._support(policy))

    def _in_model(self, policy: Tensor) -> float:
        return float(evaluate(self.whole.mdp, policy).value)

    def _completed(self, policy: Tensor) -> Tensor:
        """Checked, with the log's behavior in the empty rows of states where it shows no action."""
        behavior = self.sample.behavior
        if policy.shape[-2:] == behavior.shape:
            empty = ~policy.any(-1, keepdim=True) & ~self.sample.visits.any(-1, keepdim=True)
            policy = torch.where(empty, behavior.to(policy.dtype), policy)
        return self.whole.mdp.as_policy(policy)

    def _support(self, policy: Tensor) -> Support:
        log, rows = self.sample.log, self.sample.visits
        path = occupancy(self.whole.mdp, policy)
        unseen = unseen_visits(self.sample, self.task, path).sum() / path.sum()
        thin = (path * (rows < THIN_ROWS)).sum() / path.sum()
        visits = (path * self.task.powers(path).view(-1, 1, 1)).sum(0)
        gain = (visits.square() / ((rows + 1) * (rows + 2))).flatten()
        pairs = (
            divmod(i, rows.shape[1])
            for i in gain.topk(min(10, int((gain > 0).sum()))).indices.tolist()
        )
        wanted = [
            (str(log.state_labels[s]), str(log.action_labels[a]), int(rows[s, a])) for s, a in pairs
        ]
        return Support(float(unseen), float(thin), wanted, visits, self.misfit)
