"""A log of measurements behind the pipeline's seam. Its policies are `Policy` objects."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_count, check_horizon, check_range
from orl_torch.data import Log, Observations
from orl_torch.data.hashing import hashed
from orl_torch.data.ordering import PUNCTUAL
from orl_torch.data.origins import sketch
from orl_torch.models.observed import Encoder
from orl_torch.models.observed.forest import LANES
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.task import Task, check_reward_range
from orl_torch.offline.nuisance import targets
from orl_torch.offline.nuisance.controls.adjustment import adjusted
from orl_torch.offline.nuisance.features import diagnostics
from orl_torch.offline.nuisance.features.boosting import threads_for
from orl_torch.offline.nuisance.features.conditional import RidgeMeans
from orl_torch.offline.nuisance.features.evaluation import held_out_q
from orl_torch.offline.nuisance.features.residuals import FeatureHeldOut
from orl_torch.offline.nuisance.features.training import TrainingFold
from orl_torch.offline.nuisance.features.trajectories import Trajectories, observations_of
from orl_torch.offline.nuisance.representation import (
    RULE_ROWS,
    Choices,
    Given,
    Representation,
    Request,
)
from orl_torch.offline.nuisance.screening.screen import screened
from orl_torch.offline.nuisance.screening.states import States
from orl_torch.policies import Policy
from orl_torch.policies.observed import Clone, Greedy, ObservedPolicy

MAX_HORIZON = 10_000
INPUTS_AT_ONCE = 2**22
VALUES_AT_ONCE = 2**25
NO_REWARDS = "the log has no rewards: name them in columns.reward"
ROWS_LEARNED_FROM = (2**15, 2**18)
ROW_STEPS_LEARNED_FROM = 2**24
"""A policy is fitted to at most so many rows: the more steps, the fewer. All rows value it."""


class Features(Representation):
    """With `refuse_unused`, each column is one that the user named, so it is used or refused.

    Attributes:
        pooled: a table's own tests found even its few steps to be alike.
    """

    episodes: Trajectories
    pooled = False

    def __init__(self, log: Log, request: Request, refuse_unused: bool = True) -> None:
        self.log = log
        self.is_scored = request.is_scored
        self.asked = _checked_task(log, request)
        log = log.to("cpu")
        log, known = screened(log, self.screened_states(log), request.sceptical)
        self.task = self.asked.within(known.time_limit)
        log, known = _punctual(log, known)
        self.episodes = Trajectories(log, check_count("seed", request.seed, 0))
        if refuse_unused:
            known = known._replace(unused=diagnostics.unused_text(self.episodes))
        diagnostics.check_rare_categories(self.episodes)
        self.episodes, self.effects, known = adjusted(
            self.episodes, self.task, RidgeMeans(self.episodes), known
        )
        self.diagnosis = diagnostics.diagnose_features(self.episodes, known)
        self.range = self.task.return_range(self.log)

    @classmethod
    @contextmanager
    def of_tasks(cls, log: Log, request: Request) -> Iterator[Iterator["Features"]]:
        refuse_tables(rewards=request.rewards, allowed=request.allowed)
        if request.per_step:
            raise InputError(
                "per_step has no effect with observations: the step is always an input"
            )
        if request.interval != "asymptotic":
            raise InputError(
                "the finite-sample interval is proved for a table, not for observations"
            )
        if request.learner is not None:
            request.learner.for_features()  # refuses one that needs a table, before any fit
        with threads_for(len(log)):
            yield iter([cls(log, request)])

    @staticmethod
    def screened_states(log: Log) -> States:
        """No two observations need be alike."""
        observations = observations_of(log)
        anywhere = torch.zeros_like(log.state)
        return States(
            key=hashed(*observations.values.T)[log.state],
            next_key=anywhere,
            cell=anywhere,
            measurements=observations.values,
            columns=lambda rows: observations.select(log.state[rows]),
            has_several_columns=True,
        )

    def training_fold(self, fold: int | None) -> TrainingFold:
        """From the episodes outside `fold`, or from all."""
        episodes = self.episodes
        fewest, most = ROWS_LEARNED_FROM
        size = min(max(ROW_STEPS_LEARNED_FROM // self.asked.horizon, fewest), most)
        rows = episodes.deconfounded(episodes.training(fold, size))
        return TrainingFold(
            data=episodes.steps(rows),
            behavior=episodes.behavior_policy(fold),
            task=self.task,
            steps_differ=self.diagnosis.steps_differ,
            seed=episodes.seed,
            whole=fold is None,
            next_state=episodes.log.next_state[rows],
            pooled=self.pooled,
        )

    def training_folds(self) -> Iterator[list[TrainingFold]]:
        """Those of the `fitted_folds`: all at once, or singly if they are large."""
        if self.episodes.x.numel() <= INPUTS_AT_ONCE:
            yield list(map(self.training_fold, self.fitted_folds))
        else:
            yield from ([self.training_fold(fold)] for fold in self.fitted_folds)

    def made(self, kind: type[ObservedPolicy], fold: int | None, *own: Any) -> ObservedPolicy:
        """A policy of this log's columns and actions."""
        log = self.episodes.log
        behavior = self.episodes.behavior_policy(fold)
        shared = log.action_labels, self.asked.horizon, self.episodes.encoder, behavior
        return kind(*shared, *own, headers=log.headers)

    def candidates(self, learner: Any) -> dict[str, Candidate]:
        named: dict[str, Candidate] = learner.for_features().candidates(self)
        return named

    def given(self, policy: Any) -> Given:
        """One that was learned from this log is refused, since no fold can learn it again."""
        log = self.episodes.log
        if isinstance(policy, str):
            targets.column_chances(log, policy)
        else:
            targets.check_unseen(policy, self.episodes.unadjusted)
            columns = self.episodes.observations.columns
            policy = targets.as_policy(policy, log.action_labels, self.task.horizon, columns)
        candidate = self.fixed(policy)
        self._given[policy] = self._chances(candidate)  # now, so that a fault names its policy
        return Given(candidate, is_in_sample=False)

    def clone(self, action: int | None = None) -> Candidate:
        return self.cross_fit(lambda fold: self.made(Clone, fold, action))

    def common_actions(self, count: int) -> list[int]:
        return self.episodes.commonest(count, among=self.episodes.chances.any(0))

    def is_same(self, first: Policy, second: Policy) -> bool:
        return first is second

    def held_out(self, candidates: Iterable[Candidate]) -> Iterator[FeatureHeldOut]:
        """Several policies share a pass."""
        candidates = iter(candidates)
        at_once = min(max(1, VALUES_AT_ONCE // (2 * self.episodes.chances.numel())), LANES)
        while some := list(islice(candidates, at_once)):
            chances = list(map(self._chances, some))
            q = held_out_q(self.episodes, self.task, self.range, torch.stack(chances, -1))
            for i, candidate in enumerate(some):
                swap = partial(self._swapped, candidate, q[1, ..., i])
                yield FeatureHeldOut(self, chances[i], q[0, ..., i], swap)

    def behavior_held_out(self) -> FeatureHeldOut:
        chances = self.episodes.chances
        q = held_out_q(self.episodes, self.task, self.range, chances.unsqueeze(-1))
        return FeatureHeldOut(self, chances, q[0, ..., 0], logged=True)

    def exported(self, policy: Any) -> Any:
        return self.recorded(policy)

    def predictor(self, exported: Policy) -> Policy:
        return exported

    def recorded(self, rule: Policy) -> Policy:
        return replace(rule, sketch=sketch(self.episodes.unadjusted, rule.columns))

    @property
    def rule_encoder(self) -> Encoder:
        return self.episodes.encoder

    def choices(self, fold: int | None, policy: Policy) -> Choices:
        rows = self._rule_rows(fold)
        seen = self.episodes.observations.select(rows)
        x = self.episodes.x[rows]
        step = self.episodes.step[rows]
        if isinstance(policy, Greedy):
            q = policy.q(x, step, policy.behavior(x))
        else:
            q = policy.chances(seen, step)
        return Choices(seen, step, q, self.task.discount ** step.double())

    def adopted(self, rules: Candidate) -> Candidate:
        return rules

    def measured_decisions(self) -> tuple[Observations, Tensor]:
        rows = self._rule_rows(None)
        return self.episodes.observations.select(rows), self.episodes.step[rows]

    def _swapped(self, candidate: Candidate, q: Tensor) -> FeatureHeldOut:
        first, *others = candidate.by_fold
        return FeatureHeldOut(self, self._chances(candidate._replace(by_fold=[*others, first])), q)

    def _rule_rows(self, fold: int | None) -> Tensor:
        rows = self.episodes.training(fold, len(self.episodes.log))
        return rows[self.episodes.step[rows] < self.task.horizon][:RULE_ROWS]

    def _chances(self, candidate: Candidate) -> Tensor:
        """Each row's [N, A], from the policy of its fold. They are zero past the horizon."""
        episodes = self.episodes
        if candidate.policy in self._given:
            return self._given[candidate.policy]
        if isinstance(candidate.policy, str):
            within = episodes.step < self.task.horizon
            return targets.column_chances(episodes.log, candidate.policy) * within.unsqueeze(-1)
        chances = torch.zeros_like(episodes.chances)
        for rows, policy in zip(self._judged, candidate.by_fold, strict=True):
            step = episodes.step[rows]
            if isinstance(policy, ObservedPolicy) and policy.encoder is episodes.encoder:
                chances[rows] = policy.at(episodes.x[rows], step, episodes.offered[rows])
            else:
                chances[rows] = policy.chances(episodes.observations.select(rows), step)
        return chances

    @cached_property
    def _given(self) -> dict[Any, Tensor]:
        return {}

    @cached_property
    def _judged(self) -> list[Tensor]:
        each = map(self.episodes.held_out, self.episodes.folds)
        return [rows[self.episodes.step[rows] < self.task.horizon] for rows in each]


def refuse_tables(**given: Any) -> None:
    """Refuse the options that are indexed by state."""
    for name in (name for name, value in given.items() if value is not None):
        raise InputError(f"{name} is by state, so it needs a log of states and not of observations")


def _checked_task(log: Log, request: Request) -> Task:
    if log.reward is None:
        raise InputError(NO_REWARDS)
    if (horizon := check_horizon(request.horizon)) > MAX_HORIZON:
        raise InputError(f"with observations, the horizon is at most {MAX_HORIZON:,} steps")
    discount = check_range("discount", request.discount, 0, 1)
    return Task(horizon, discount, None, check_reward_range(log, request.reward_range))


def _punctual(log: Log, known: Diagnosis) -> tuple[Log, Diagnosis]:
    """If most episodes start at the first step, the others' stages would be mistaken for theirs."""
    late = log.episode_index[log.is_first & (log.step > log.step.min())]
    left_out = 0 < len(late) <= (1 - PUNCTUAL) * log.episodes
    log = log.select(~torch.isin(log.episode_index, late)) if left_out else log
    return log, known._replace(late=len(late), left_out=left_out)
