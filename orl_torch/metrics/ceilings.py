"""Proved upper bounds on Q^ - Q, from a coupling of the two kernels and a box around the values.

For any M with 0 <= M <= min(P^, P),

    P^ V^ - P V  =  (P^ - M) V^  -  (P - M) V  +  M (V^ - V),

and all three matrices are non-negative, so bounds on V^, V and V^ - V carry over term by term.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from orl_torch.kernels import Kernel
from orl_torch.mdp import MDP
from orl_torch.metrics.comparison import Comparison, action_values
from orl_torch.metrics.distance import overlap
from orl_torch.metrics.mixtures import mixture_ceiling
from orl_torch.planning import plan

Largest = Callable[[Tensor, int], Tensor]
"""Bounds the mean of a score [2, 1, S, A] at a step over a class of policies: [2, 1, S]."""


def policy_ceiling(pair: Comparison, eps_opt: float | None = None) -> float:
    """A bound on max |Q^_1 - Q_1| over all policies or, given `eps_opt`, the local class."""
    fitted, true = _value_box(pair.fitted), _value_box(pair.true)
    if eps_opt is None:
        largest = _over_all_policies(pair)
    else:
        largest = _over_local_class(pair, fitted[0], eps_opt)
        fitted[1] = fitted[1].minimum(eps_opt - fitted[0])
    return float((_error_bounds(pair, fitted, true, largest) * pair.allowed(0)).max())


def reward_ceiling(pair: Comparison) -> float:
    """A bound on the suboptimality of the fitted plan, over all rewards in [0, 1].

    V* - V^pi <= (V* - V^ of the true optimum) + (V^ - V of the fitted one): two policy errors.
    """
    ones = pair.zeros(pair.states, pair.actions) + 1
    longest = plan(pair.unrestricted.with_rewards(ones)).v[0]
    if not (pair.true.live == pair.unrestricted.live).all():  # the optimum may be out of reach
        return float(longest.max())
    unit = Comparison(pair.true.with_rewards(ones), pair.fitted.with_rewards(ones))
    fitted, true = (torch.stack([v, 0 * v]) for v in (plan(unit.fitted).v, plan(unit.true).v))
    largest = _over_all_policies(unit)
    errors = largest(_error_bounds(unit, fitted, true, largest, any_reward=True), 0)
    return float(errors.sum(0).minimum(longest).max())


def _value_box(mdp: MDP) -> Tensor:
    """Upper bounds on V and on -V for every policy: [2, H+1, S]."""
    return torch.stack([plan(mdp).v, plan(mdp.with_rewards(-mdp.rewards, per_step=True)).v])


def _over_all_policies(pair: Comparison) -> Largest:
    return lambda score, step: score.masked_fill(~pair.allowed(step), -math.inf).amax(-1)


def _over_local_class(pair: Comparison, optimal: Tensor, eps_opt: float) -> Largest:
    """A member's mean of V^* - Q^* is at most V^* - V^, hence at most `eps_opt`."""

    def largest(score: Tensor, step: int) -> Tensor:
        q = action_values(pair.fitted, optimal[step + 1].unsqueeze(0), step)
        score = score.masked_fill(~pair.allowed(step), -math.inf)
        return mixture_ceiling(score, optimal[step].unsqueeze(-1) - q, q.new_tensor(eps_opt))

    return largest


def _error_bounds(
    pair: Comparison, fitted: Tensor, true: Tensor, largest: Largest, any_reward: bool = False
) -> Tensor:
    """Upper bounds on Q^_1 - Q_1 and on its negative [2, 1, S, A], from two value boxes."""
    shared: Callable[[Kernel, Kernel], Kernel | None] = lru_cache(maxsize=1)(overlap)
    either_terminal = (pair.true.terminal | pair.fitted.terminal).unsqueeze(-1)
    error = pair.zeros(2, 1, pair.states)
    for step in reversed(range(pair.horizon)):
        fitted_v, true_v = fitted[:, step + 1, None], true[:, step + 1, None].flip(0)
        error = error.minimum(fitted_v + true_v)
        true_v = true_v.minimum(error + fitted_v.flip(0))
        fitted_q = _signed_q(pair.fitted, fitted_v, step)
        true_q = _signed_q(pair.true, true_v.flip(0), step).flip(0)
        bounds = fitted_q + true_q
        common = shared(pair.true.kernel.at(step), pair.fitted.kernel.at(step))
        if common is not None:
            saved = pair.true.discount * common.expect((fitted_v + true_v - error).clamp(min=0))
            bounds = bounds - saved.masked_fill(either_terminal, 0)
        if any_reward:  # where only one model has ended, the reward does not cancel
            bounds = bounds + (pair.true.terminal != pair.fitted.terminal).unsqueeze(-1)
        error = largest(bounds, step)
    return bounds


def _signed_q(mdp: MDP, box: Tensor, step: int) -> Tensor:
    """Upper bounds on Q and on -Q [2, 1, S, A] from those on the next values."""
    sign = box.new_tensor([1, -1]).view(2, 1, 1)
    return sign.unsqueeze(-1) * action_values(mdp, sign * box, step)
