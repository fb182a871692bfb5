"""Training losses. A loss maps a model and a batch to a sum over the batch's transitions.

One that also names `log` is given the episodes that the batch comes from. One that is a module has
its parameters trained with the model's.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from orl_torch.checks import InputError, check_range
from orl_torch.data import Log, Transitions
from orl_torch.models.base import TransitionModel
from orl_torch.models.inverse import Choices, fit_reward
from orl_torch.models.rewards import LinearReward, reward_table
from orl_torch.models.tabular import TabularModel
from orl_torch.planning import evaluate, plan

Loss = Callable[..., Tensor]

RELATIVE_TEMPERATURE = 0.1


def takes_log(loss: Loss | None) -> bool:
    """Whether `loss` is called as `loss(model, batch, log=log)`."""
    if loss is None:
        return False
    function = loss.forward if isinstance(loss, nn.Module) else loss
    return "log" in inspect.signature(function).parameters


@dataclass
class ValueAware:
    """The likelihood, plus `weight` times the error in what planning uses: the next value.

    The error is (P^ V - V(s'))^2, averaged over the steps of the model's own plan and scaled by
    the variance of V(s'). The prediction is differentiated through the planner. The target is
    not: otherwise a model could win by making all values equal.
    """

    horizon: int | None
    rewards: Any = None
    discount: float = 1.0
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_range("weight", self.weight, 0)

    def __call__(self, model: TransitionModel, batch: Transitions) -> Tensor:
        with torch.autocast(model.device.type, enabled=False):  # a plan adds up many steps
            penalty = self._penalty(model, batch)
        total: Tensor = model(batch) + self.weight * penalty
        return total

    def _penalty(self, model: TransitionModel, batch: Transitions) -> Tensor:
        mdp = model.mdp(self.horizon, self.rewards, self.discount)
        later = plan(mdp).v[..., 0 if mdp.horizon is None else 1 :, :]
        predicted = mdp.kernel.expect(later)[..., batch.state, batch.action]
        outcomes = pad(later.detach(), (0, 1))  # an ended episode is worth nothing
        error = (predicted - outcomes[..., batch.outcome]).square()
        if model.per_step:  # a row then speaks for its own step alone
            steps = torch.arange(mdp.finite_horizon, device=batch.step.device)
            error = error * len(steps) * (batch.step == steps.unsqueeze(-1))
        scale = _variance(outcomes, model.seen).clamp(min=1e-30)
        return (error.mean(-2) / scale * batch.times).sum(-1).mean()


@dataclass
class Decision:
    """The regret of the model's soft plan, as judged by the table of the log's counts.

        (V*_table - V_table(plan(model, temperature))) / (V*_table - V_table(uniform))

    The model need only rank the actions well, so a small one can plan far better than under the
    likelihood (Futoma et al., 2020). Its rows are then no estimate of the dynamics.

    Args:
        horizon, rewards, discount, allowed: as in `model.mdp`.
        temperature: in the rewards' units. By default it is `RELATIVE_TEMPERATURE` times the
            denominator above, for each step of a mean episode.
        likelihood: the weight of the mean negative log-likelihood, which is added.
    """

    horizon: int | None
    rewards: Any = None
    discount: float = 1.0
    allowed: Any = None
    temperature: float | None = None
    likelihood: float = 0.0

    def __post_init__(self) -> None:
        check_range("likelihood", self.likelihood, 0)
        if self.temperature is not None and check_range("temperature", self.temperature, 0) == 0:
            raise InputError("temperature must be above 0: a hard plan has no gradient")

    def __call__(self, model: TransitionModel, batch: Transitions, log: Log) -> Tensor:
        with torch.autocast(model.device.type, enabled=False):  # a plan adds up many steps
            regret = self._regret(model, log)
        total = regret * batch.times.sum()
        return total + self.likelihood * model(batch) if self.likelihood else total

    def _regret(self, model: TransitionModel, log: Log) -> Tensor:
        task = self.horizon, self.rewards, self.discount, self.allowed
        mdp = model.mdp(*task)
        judge = _table_of(log, model.per_step).to(model.device, model.dtype).mdp(*task)
        choices = judge.allowed.sum(-1, keepdim=True).to(judge.dtype)
        best = plan(judge).value
        gain = best - evaluate(judge, judge.allowed / choices).value
        gain = torch.where(gain > 1e-9 * best.abs(), gain, 1)
        temperature = self.temperature
        if temperature is None:
            temperature = RELATIVE_TEMPERATURE * float(gain.mean()) * log.episodes / len(log)
        # Without this, the entropy of its choices would pay a soft plan to put off ending.
        mdp = mdp.with_rewards(mdp.rewards - temperature * choices.log(), per_step=True)
        value = evaluate(judge, plan(mdp, temperature).policy).value
        return ((best - value) / gain).mean()


class MaxCausalEntropy(nn.Module):
    """The negative log-likelihood of the outcomes and of the actions, under a `reward` to learn.

    The actions are taken to come from the model's plan at temperature 1, as in `fit_reward`. The
    kernel learns from the outcomes alone, or it would bend to explain actions that the reward
    cannot. The model keeps the result as `learned_rewards`.

    Args:
        reward: a module, such as `LinearReward` or `TabularReward`, as `fit_reward` takes it.
        horizon, discount, allowed: as in `model.mdp`.
    """

    def __init__(
        self, reward: nn.Module, horizon: int | None, discount: float = 1.0, allowed: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(reward, nn.Module):
            raise InputError(f"reward must be a torch module, not {type(reward).__name__}")
        self.reward = reward
        self.horizon = horizon
        self.discount = discount
        self.allowed = allowed

    def start(self, model: TransitionModel, log: Log) -> None:
        """Start a table at its counts, and a linear reward at its fit to `log`.

        From afar, Adam is slow, and a better kernel can raise the loss, which would end the fit.
        """
        if isinstance(model, TabularModel):
            model.table.reset(model.table.rows, model.seen.times, logits=True)
        if isinstance(self.reward, LinearReward):
            table = _table_of(log, per_step=False)
            unpaid = torch.zeros(table.states, table.actions)
            mdp = table.mdp(self.horizon, unpaid, self.discount, self.allowed)
            fit_reward(mdp.to(self.reward.scale.device), log, self.reward)

    def forward(self, model: TransitionModel, batch: Transitions, log: Log) -> Tensor:
        choices = _choices_of(log, self.horizon)
        with torch.autocast(model.device.type, enabled=False):
            rewards = reward_table(self.reward, model.states, model.actions).to(model.dtype)
            with torch.no_grad():
                mdp = model.mdp(
                    self.horizon, torch.zeros_like(rewards), self.discount, self.allowed
                )
            choices.check_possible(mdp)
            of_actions = choices.nll(mdp.with_rewards(rewards)) * batch.times.sum()
        total: Tensor = of_actions + model(batch)
        return total


# A fit alternates between two logs: the episodes that it trains on, and those held out.
_choices_of = lru_cache(maxsize=2)(Choices)


@lru_cache(maxsize=2)
def _table_of(log: Log, per_step: bool) -> TabularModel:
    table = TabularModel(log.state_labels, log.action_labels, per_step=per_step).fit(log)
    return table.requires_grad_(False)


def _variance(values: Tensor, seen: Transitions) -> Tensor:
    """Of `values` [..., H, S+1] over the logged outcomes, averaged over steps: [..., 1]."""
    # A weighted bincount has no repeatable form on CUDA.
    shares = seen.times.new_zeros(values.shape[-1]).scatter_add(0, seen.outcome, seen.times)
    shares = (shares / shares.sum()).to(values)
    return ((values - (values @ shares).unsqueeze(-1)).square() @ shares).mean(-1, keepdim=True)
