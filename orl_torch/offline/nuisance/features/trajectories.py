"""A log of observations in order: encoded, split into folds, and with its logging policy fitted."""

from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_size
from orl_torch.data import Log, Observations
from orl_torch.models.observed import Encoder, Steps
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.probabilities import crossed, fitted_probability, tilted
from orl_torch.offline.nuisance.features import behavior
from orl_torch.policies.behavior import Behavior

MAX_ACTIONS = 100
MAX_CHANCES = 2**26
SAW_MORE, MOST_REDRAWS = 0.03, 20
"""In nats a row, by which logged propensities must beat the fit; and a limit on a row's weight."""
CHECKING = 6
"""One group in so many decides when a fit stops."""


class Trajectories(Episodes):
    """Tensors are [N] unless stated.

    Attributes:
        observations, x: what each row's decision saw, and that as inputs [N, D].
        checking: the rows that decide when a fit stops.
    """

    def __init__(self, log: Log, seed: int) -> None:
        if len(log.action_labels) > MAX_ACTIONS:
            raise InputError(
                f"{len(log.action_labels):,} different actions are past the limit of {MAX_ACTIONS} "
                "for a log of observations: if they are amounts, round them to a few"
            )
        check_size("the chances", MAX_CHANCES, rows=len(log), actions=len(log.action_labels))
        super().__init__(log, seed)
        log = self.log
        self.observations = observations_of(log).select(log.state)
        unit = self.episode if self.too_few else log.group_index
        self.encoder = Encoder.fit(self.observations, unit, len(self.by_step))
        self.x = self.encoder(self.observations, self.step)
        self.checking = log.folds(CHECKING, seed + 1) == 1
        generator = torch.Generator().manual_seed(seed)
        self._shuffled = torch.randperm(self.count, generator=generator)[self.episode].argsort(
            stable=True
        )

    def training(self, fold: int | None, most: int) -> Tensor:
        """The rows of random episodes outside `fold`, or of any, up to `most` of them."""
        outside = self.fold[self._shuffled] != (-1 if fold is None or self.too_few else fold)
        return self._shuffled[outside][:most]

    def deconfounded(self, rows: Tensor) -> Tensor:
        """`rows`, redrawn as if the logging policy had seen only the observations.

        That takes logged propensities or controls, which must show that it saw more.
        """
        if not self.is_confounded:
            return rows
        fitted = self.chances[rows, self.log.action[rows]].clamp(
            min=self.behavior_policy(None).floor
        )
        weight = fitted / self.propensity[rows]
        if -weight.log().mean() < SAW_MORE:
            return rows
        edges = weight.clamp(max=MOST_REDRAWS).cumsum(0)
        draws = (torch.arange(len(rows)).double() + 0.5) * edges[-1] / len(rows)
        return rows[torch.searchsorted(edges, draws)]

    def steps(self, rows: Tensor) -> Steps:
        log, step, moved = self.log, self.step[rows], self.moved[rows]
        following = observations_of(log).select(torch.where(moved, log.next_state[rows], 0))
        next_x, ended = self.encoder(following, step + 1), log.terminated[rows]
        known = moved | ended | log.truncated[rows]
        outcome = self.paid[rows], next_x, moved, ended, known
        return Steps(self.x[rows], log.action[rows], *outcome, step, self.checking[rows])

    @cached_property
    def _fitted(self) -> tuple[list[Behavior], Tensor, Tensor]:
        return behavior.cross_fitted(self)

    def behavior_policy(self, fold: int | None) -> Behavior:
        """The logging policy as fitted without `fold`, or to all the rows."""
        return self._fitted[0][-1 if fold is None else fold]

    @property
    def chances(self) -> Tensor:
        """Its held-out chances [N, A], which are zero where an action is closed."""
        return self._fitted[1]

    @property
    def offered(self) -> Tensor:
        """The same by each row's own `behavior_policy`, which is also zero near such a place."""
        return self._fitted[2]

    @cached_property
    def propensity(self) -> Tensor:
        if self.log.propensity is not None:
            return self.log.propensity.double()
        log, reward, first = self.log, self.paid, self.first.unsqueeze(-1)
        taken = torch.nn.functional.one_hot(log.action, self.actions).double()
        numbers = torch.stack([reward.roll(1) * ~self.first, self.running(reward)], 1)
        past = torch.cat([taken.roll(1, 0) * ~first, self.running(taken), numbers], 1)
        chances = self.chances.clamp(min=self.behavior_policy(None).floor)
        if self.controls:  # the observations may only have stood in for them
            past = torch.cat([past, chances.log()], 1)
        for control in self.controls:
            chances = tilted(chances, log.action, control.level)
        chance = behavior.given_past(chances, log.action, past, self.training(None, 2**16))
        return fitted_probability(log.action, list(self.shared_categories().values()), chance)

    def shared_categories(self) -> dict[str, Tensor]:
        """The codes [N] of each column of text in which episodes share categories."""
        pairs = zip(self.observations.columns, self.observations.values.T, strict=True)
        codes = {
            column.name: x.nan_to_num(-1).long() + 1 for column, x in pairs if column.categories
        }
        return {
            name: x
            for name, x in codes.items()
            if len(crossed(x, self.episode).unique()) > len(x.unique())
        }

    def _seen(self, next_too: bool) -> list[Tensor]:
        """The inputs. A next observation would only be known for the rows that were kept."""
        return list(self.x[:, :-1].double().T)


def observations_of(log: Log) -> Observations:
    """Those of a log that was given this representation, and so has them."""
    return cast(Observations, log.observations)
