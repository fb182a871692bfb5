"""Inverse reinforcement learning and dynamic discrete choice: rewards from logged actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, first_true
from orl_torch.data import Log
from orl_torch.mdp import MDP
from orl_torch.models.rewards import LinearReward, reward_table
from orl_torch.models.statistics import Statistics
from orl_torch.modes import ordinary_mode
from orl_torch.planning import plan

MAX_ITERATIONS = 1000
_FLAT = 1e-9
"""A direction with less than this share of the largest curvature is not identified."""


class Choices:
    """The distinct decisions of a `log`, by step if there is a `horizon`, with their counts."""

    def __init__(self, log: Log, horizon: int | None) -> None:
        step = torch.zeros_like(log.stage) if horizon is None else log.stage
        if horizon is not None and int(step.max()) >= horizon:
            raise InputError(
                f"the log has episodes of {int(step.max()) + 1} steps, but the horizon is {horizon}"
            )
        states = len(log.state_labels)
        actions = len(log.action_labels)
        keys, times = ((step * states + log.state) * actions + log.action).unique(
            return_counts=True
        )
        self.times: Tensor = times
        self.index = torch.stack(torch.unravel_index(keys, (horizon or 1, states, actions)))
        self.labels = log.state_labels, log.action_labels

    def check_possible(self, mdp: MDP) -> None:
        """Refuse a decision that `mdp` gives no probability, whatever the rewards."""
        step, state, action = self.index.to(mdp.device)
        live = mdp.live.reshape(-1, mdp.states, mdp.actions)
        if (row := first_true(~live[step.clamp(max=len(live) - 1), state, action])) is not None:
            states, actions = self.labels
            raise InputError(
                f"the log takes action {actions[int(action[row])]!r} in state "
                f"{states[int(state[row])]!r}, which is terminal or does not allow it"
            )

    def nll(self, mdp: MDP) -> Tensor:
        """-mean log policy_h(a | s) over the decisions, for the plan of `mdp` at temperature 1."""
        log_policy = plan(mdp, temperature=1.0).log_policy
        times = self.times.to(log_policy)
        step, state, action = self.index.to(mdp.device)
        return -(times @ log_policy[step, state, action]) / times.sum()


@dataclass(frozen=True)
class FittedReward:
    """What `fit_reward` found.

    Attributes:
        rewards: [S, A].
        log_likelihood: of the logged actions given their states, summed over the log.
        weights: [D], for linear features; else None.
        standard_errors: [D], likewise. A weight that the log does not identify has infinity.
    """

    rewards: Tensor
    log_likelihood: float
    weights: Tensor | None = None
    standard_errors: Tensor | None = None


@ordinary_mode()
@torch.enable_grad()
def fit_reward(mdp: MDP, log: Log, features: Any) -> FittedReward:
    """The rewards under which the actions of `log` are likeliest, if a soft plan took them.

    It maximises sum_i log policy(a_i | s_i, step_i), where policy = exp(Q - V) is the plan of `mdp`
    at temperature 1. That is maximum causal entropy (Ziebart et al., 2010), and dynamic discrete
    choice with Gumbel shocks (Rust, 1987). The standard errors are from the observed information.
    They take the kernel as known and the model of choice as right.

    Args:
        mdp: the dynamics, with a horizon or none, and no batch axes. Its rewards are not used.
        log: its states and actions are those of `mdp`: by number, or else in its labels' order.
        features: [S, A, D], or [S, D] for states alone, for r = features . weights. Or a module,
            which is trained in place: one that takes nothing and gives [S, A], or one that maps N
            one-hot states and N one-hot actions to [N].
    """
    if not isinstance(mdp, MDP) or not isinstance(log, Log):
        raise InputError("fit_reward takes an MDP, a Log and features, in that order")
    log.require_states("fit_reward")
    mdp = mdp.to(torch.float64)
    module = features if isinstance(features, nn.Module) else LinearReward(features).to(mdp.device)
    labels = Statistics(mdp.states, mdp.actions, per_step=False).labels_for(log, resizable=False)
    choices = Choices(log.relabel(*labels), mdp.horizon)

    def rewarded() -> MDP:
        return mdp.with_rewards(reward_table(module, mdp.states, mdp.actions).to(mdp.rewards))

    if batch := list(rewarded().batch_shape):
        raise InputError(f"fit_reward takes one MDP, not a batch of {batch}")
    choices.check_possible(mdp)
    _minimise(lambda: choices.nll(rewarded()), module)
    nll = choices.nll(rewarded())
    rewards = reward_table(module, mdp.states, mdp.actions).detach().clone()
    log_likelihood = -len(log) * nll.item()
    if not isinstance(module, LinearReward):
        return FittedReward(rewards, log_likelihood)
    errors = _standard_errors(nll, module.scaled) / len(log) ** 0.5 / module.scale
    return FittedReward(rewards, log_likelihood, module.weights.detach(), errors)


def _minimise(loss: Callable[[], Tensor], module: nn.Module) -> None:
    trained = [x for x in module.parameters() if x.requires_grad]
    if not trained:
        raise InputError("the reward module has no parameters to train")
    optimizer = torch.optim.LBFGS(
        trained,
        max_iter=MAX_ITERATIONS,
        tolerance_grad=1e-10,
        tolerance_change=1e-14,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        value = loss()
        for x, gradient in zip(
            trained, torch.autograd.grad(value, trained, materialize_grads=True), strict=True
        ):
            x.grad = gradient.contiguous()
        return value.detach()

    optimizer.step(closure)
    optimizer.zero_grad()


def _standard_errors(nll: Tensor, weights: Tensor) -> Tensor:
    """The roots of the diagonal [D] of the inverse Hessian of `nll`; infinite where it is flat."""
    (gradient,) = torch.autograd.grad(nll, weights, create_graph=True)
    hessian = torch.stack([torch.autograd.grad(x, weights, retain_graph=True)[0] for x in gradient])
    curvatures, directions = torch.linalg.eigh(hessian)
    flat = curvatures <= _FLAT * curvatures.max().clamp(min=1e-3)
    variances = directions[:, ~flat].square() @ (1 / curvatures[~flat])
    unidentified = directions[:, flat].square().sum(1) > 1e-6
    errors: Tensor = variances.sqrt().masked_fill(unidentified, torch.inf)
    return errors
