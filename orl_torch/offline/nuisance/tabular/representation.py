"""A log of states behind the pipeline's seam. Its policies are tables [H, S, A]."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import as_floats, check_horizon
from orl_torch.data import Log, origins
from orl_torch.models.observed import Encoder
from orl_torch.offline.core.diagnosis import Diagnosis
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.problem import Candidate
from orl_torch.offline.core.results import Support
from orl_torch.offline.core.task import (
    Task,
    check_plan_size,
    checked_policy,
    checked_tasks,
    keeps_steps_apart,
    widened,
)
from orl_torch.offline.nuisance.representation import (
    RULE_ROWS,
    Choices,
    Given,
    Representation,
    Request,
)
from orl_torch.offline.nuisance.screening.screen import screened
from orl_torch.offline.nuisance.screening.states import States
from orl_torch.offline.nuisance.tabular import policies, selection_bias, states
from orl_torch.offline.nuisance.tabular.pooled import Prefix
from orl_torch.offline.nuisance.tabular.residuals import TableHeldOut, is_fixed
from orl_torch.offline.nuisance.tabular.support import path_support
from orl_torch.offline.nuisance.tabular.table import Table
from orl_torch.offline.nuisance.tabular.tables import Tables
from orl_torch.policies import Policy, TablePolicy

LONG_TABLE = 12
"""A policy of more states than this also gets a short rule."""


class Tabular(Tables, Representation):
    def __init__(
        self, log: Log, episodes: Episodes, task: Task, known: Diagnosis, request: Request
    ) -> None:
        self.log = log
        self.is_scored = request.is_scored
        # A model that tells the steps apart is not judged by one that cannot.
        per_step = request.learner is not None and request.learner.is_per_step(episodes)
        per_step |= keeps_steps_apart(request.per_step, request.rewards)
        super().__init__(episodes, task, known, per_step)

    @classmethod
    @contextmanager
    def of_tasks(cls, log: Log, request: Request) -> Iterator[Iterator["Tabular"]]:
        check_plan_size(log, check_horizon(request.horizon), max(1, len(request.policies)))
        tables = filter(states.is_table, request.policies)
        log = widened(log, *tables, request.rewards, request.allowed)
        episodes, known = prepare(log, request.sceptical, request.seed)
        tasks = checked_tasks(
            episodes.log,
            request.horizon,
            request.rewards,
            request.discount,
            request.reward_range,
            request.allowed,
            request.per_step,
        )
        yield (cls(log, episodes, task, known, request) for task in tasks)

    @staticmethod
    def screened_states(log: Log) -> States:
        return states.labelled_states(log)

    def candidates(self, learner: Any) -> dict[str, Candidate]:
        return {"": self.cross_fit(lambda fold: learner.plan(self.table(fold)))}

    def given(self, policy: Any) -> Given:
        policy = states.as_table(policy, self.log, self.asked.horizon)
        is_in_sample = origins.is_origin(self.log, origins.recorded(policy))
        policy = as_floats("policy", policy)
        episodes = self.episodes  # whose log is on the CPU, as the checks are
        policy = checked_policy(episodes.log, policy, self.asked.horizon, episodes.behavior)
        return Given(self.fixed(policy[: self.task.horizon]), is_in_sample)

    def clone(self, action: int | None = None) -> Candidate:
        return self.cross_fit(lambda fold: policies.cloned(self.table(fold), action))

    def common_actions(self, count: int) -> list[int]:
        return self.episodes.commonest(count)

    def constant_rivals(self, count: int) -> Iterator[tuple[int, Candidate]]:
        """Of many actions, each fold picks those that it likes best."""
        logged = self.episodes.visits.any(0).nonzero()[:, 0].tolist()

        @cache
        def ranked(table: Table) -> list[int]:
            return logged if len(logged) <= count else policies.ranked_actions(table)

        def of_rank(rank: int) -> Candidate:
            def policy(fold: int | None) -> Tensor:
                table = self.table(fold)
                return policies.cloned(table, ranked(table)[rank])

            return self.cross_fit(policy)

        for rank, action in enumerate(ranked(self.whole)[:count]):
            yield action, of_rank(rank)

    def is_same(self, first: Tensor, second: Tensor) -> bool:
        return first.equal(second)

    def held_out(self, candidates: Iterable[Candidate]) -> Iterator[TableHeldOut]:
        return (TableHeldOut(self, candidate) for candidate in candidates)

    def behavior_held_out(self) -> TableHeldOut:
        start = Prefix.at_cut(self.episodes, self.task)
        held_out = TableHeldOut(self, self.fixed(self.counted_behavior()), start)
        if self.per_step:  # the behavior policy took whatever it took
            held_out.unsupported[: len(self.episodes.by_step)] = 0
        return held_out

    def counted_behavior(self) -> Tensor:
        return policies.counted_behavior(self.whole)

    def behavior_support(self) -> Support:
        return path_support(self, self.counted_behavior())

    def refit_gain(self, candidate: Candidate) -> float:
        if is_fixed(candidate):
            return 0.0
        in_folds = sum(map(self.whole.value, candidate.by_fold)) / len(candidate.by_fold)
        return self.whole.value(candidate.policy) - in_folds

    def is_plan(self, policy: Tensor, plan: Tensor) -> bool:
        acted = self.episodes.visits.any(-1)
        return bool((plan - policy)[:, acted].abs().max() < 1e-9)

    def without_selection_bias(
        self, policy: Tensor, learners: Sequence[Any], is_in_sample: bool
    ) -> Candidate | None:
        return selection_bias.stand_in(self, policy, learners, is_in_sample)

    def for_all_steps(self, policy: Tensor) -> Tensor:
        return policies.extended(policy, self.asked.horizon, self.asked.allowed)

    def exported(self, policy: Tensor) -> Tensor:
        return self.for_all_steps(policy).to(self.log.state.device)

    def predictor(self, exported: Tensor) -> Policy:
        log = self.log
        table = origins.record(exported, self._sketch)
        return TablePolicy(
            log.action_labels,
            len(table),
            log.state_labels,
            table,
            headers=log.headers,
            sketch=self._sketch,
        )

    def recorded(self, rule: Policy) -> Policy:
        return replace(rule, sketch=self._sketch)

    @cached_property
    def rule_encoder(self) -> Encoder | None:
        if self.episodes.visits.any(-1).sum() <= LONG_TABLE:
            return None
        log = self.episodes.log
        some = slice(None, None, 1 + len(log) // (8 * RULE_ROWS))  # the log may be far larger
        seen = self._described.select(log.state[some])
        return Encoder.fit(seen, log.group_index[some], self.task.horizon)

    def choices(self, fold: int | None, policy: Tensor) -> Choices:
        table = self.table(fold)
        visits = table.occupancy(policy).sum(-1).flatten()
        cells = visits.topk(min(RULE_ROWS, int((visits > 0).sum()))).indices
        step = cells // self.episodes.states
        state = cells % self.episodes.states
        q = table.evaluate(policy)[0][step, state]
        q = q.minimum((q * policy[step, state]).sum(-1, keepdim=True))  # it had reasons to pass
        permitted = table.availability.permitted(self.task.allowed, generalise=True)[step, state]
        q = q.masked_fill(~permitted & (policy[step, state] == 0), -torch.inf)
        return Choices(self._described.select(state), step, q, visits[cells])

    def adopted(self, rules: Candidate) -> Candidate | None:
        whole, *by_fold = (
            states.tabulated(rule, self._described, self.task.horizon)
            for rule in (rules.policy, *rules.by_fold)
        )
        forbidden = 0 if self.task.allowed is None else whole * ~self.task.allowed
        if (forbidden * self.episodes.visits.sum(-1, keepdim=True)).any():
            return None
        return Candidate(whole, by_fold)

    @cached_property
    def _described(self) -> Any:
        return states.described_states(self.episodes.log)

    @cached_property
    def _sketch(self) -> Tensor:
        return origins.sketch(self.log)


def prepare(log: Log, sceptical: bool = True, seed: int = 0) -> tuple[Episodes, Diagnosis]:
    """The work that all tasks share. If `sceptical`, wrong propensities give way to fitted ones."""
    log = log.to("cpu")
    log, known = screened(log, Tabular.screened_states(log), sceptical)
    return Episodes(log, seed), known
