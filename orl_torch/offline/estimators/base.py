"""What an estimator is, and how the built-in ones turn scores into an `Estimate`."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from orl_torch.data import Log
from orl_torch.modes import ordinary_mode
from orl_torch.offline.core import constants
from orl_torch.offline.core.probabilities import cell_means
from orl_torch.offline.core.results import Estimate
from orl_torch.offline.inference.intervals import bounded
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.nuisance.choice import represented
from orl_torch.offline.nuisance.held_out import HeldOut
from orl_torch.offline.nuisance.representation import Request


@runtime_checkable
class Estimator(Protocol):
    """Anything that values a policy from a log.

    It needs the one method below, and no base class. Pass an instance as `estimator=` to `estimate`
    or `learn`.
    """

    def estimate(
        self, log: Log, policy: Any, horizon: int, rewards: Any = None, discount: float = 1.0
    ) -> Estimate:
        """The value of `policy` [H, S, A] with a 95% interval. `rewards` are [T, S, A] or None."""


class CrossFitted(ABC):
    """An `Estimator` that scores each episode, given the policy's held-out residuals.

    A subclass gives `score`. The estimate is the scores' mean, and the interval comes from their
    spread.
    """

    sceptical = False
    """Whether logged propensities that the log belies are replaced."""

    @abstractmethod
    def score(self, held_out: HeldOut) -> Scored:
        """The episodes' scores, whose mean is the estimate."""

    @ordinary_mode()
    def estimate(
        self, log: Log, policy: Any, horizon: int, rewards: Any = None, discount: float = 1.0
    ) -> Estimate:
        """The value of `policy` with a 95% interval. The arguments are those of `orl.estimate`."""
        request = Request(
            horizon,
            rewards,
            discount,
            per_step=rewards is not None,
            sceptical=self.sceptical,
            policies=[policy],
        )
        with represented(log, request) as (fit,):
            (held_out,) = fit.held_out([fit.given(policy).candidate])
            return summarised(held_out, reported_scores(self, held_out))


def reported_scores(
    estimator: CrossFitted, held_out: HeldOut, scored: Scored | None = None
) -> Scored:
    """The estimator's scores, which may be `scored` already, as an interval needs them.

    Their instability is measured, and the controls' effects are added back.
    """
    scored = scored or estimator.score(held_out)
    if not held_out.fit.episodes.too_few:
        swapped = (scored.rescore or estimator.score)(held_out.swapped)
        scored = scored._replace(instability=swapped.scores - scored.scores)
    if (effects := held_out.fit.effects) is None:
        return scored
    return scored._replace(scores=effects.restored(scored.scores, _imbalance(held_out)))


def _imbalance(held_out: HeldOut) -> Tensor:
    """Each row's discounted ratio less one [N], self-normalised, and zero past the horizon."""
    task = held_out.fit.task
    step = held_out.fit.episodes.step
    excess = (held_out.ratio / cell_means(held_out.ratio, step) - 1).nan_to_num(0)
    return excess * task.discount ** step.double()


def unless_dead(scored: Scored) -> Scored:
    """Without bounds if the weights rest on a handful of episodes."""
    if scored.effective_size >= constants.FEWEST_EPISODES:
        return scored
    return scored.widened("unsupported", math.inf, math.inf)


def summarised(held_out: HeldOut, scored: Scored, risk: float = 0.025) -> Estimate:
    """As `bounded`, with the log's support for the policy, and a word on that where it is poor."""
    fit = held_out.fit
    if held_out.is_smoothed:
        # An estimate past what the logged rewards allow is noise. The interval keeps its width.
        excess = scored.value - float(scored.scores.mean().clamp(*fit.range[:, 0]))
        scored = scored._replace(scores=scored.scores - excess)
    estimate = bounded(fit, scored, risk)
    diagnosis = f"{estimate.diagnosis} {held_out.support.fault}".strip()
    return replace(estimate, support=held_out.support, diagnosis=diagnosis)
