"""What a ceiling may assume about the policies that it covers."""

import math

import torch
from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.metrics.comparison import Comparison, action_values
from orl_torch.metrics.mixtures import mixture_ceiling
from orl_torch.planning import plan


class PolicyClass:
    """All policies or, given `eps_opt`, those with V^* - V^ <= eps_opt at every step and state.

    Attributes:
        fitted_box, true_box: upper bounds on V and on -V [2, H+1, S] in each model.
        reward_slack: how far below the MDPs' own a reward [S, 1] may be.
        unmatched: what that can add to an error [S, 1]; it cancels unless one model has ended.
    """

    def __init__(self, pair: Comparison, eps_opt: float | None = None) -> None:
        self.pair, self.eps_opt = pair, eps_opt
        self.fitted_box, self.true_box = _value_box(pair.fitted), _value_box(pair.true)
        if eps_opt is not None:
            self.fitted_box[1] = self.fitted_box[1].minimum(eps_opt - self.fitted_box[0])
        self.reward_slack = self.unmatched = pair.zeros(pair.states, 1)

    @classmethod
    def for_any_reward(cls, pair: Comparison) -> "PolicyClass":
        """All policies under all rewards in [0, 1]. Its own `pair` pays 1 everywhere."""
        ones = pair.zeros(pair.states, pair.actions) + 1
        unit = Comparison(pair.true.with_rewards(ones), pair.fitted.with_rewards(ones))
        unit.overlap, policies = pair.overlap, cls(unit)
        policies.fitted_box[1] = policies.true_box[1] = 0
        policies.reward_slack = ones[:, :1] * ~pair.fitted.terminal.unsqueeze(-1)
        policies.unmatched = ones[:, :1] * (pair.true.terminal != pair.fitted.terminal)[:, None]
        return policies

    def largest(self, score: Tensor, step: int) -> Tensor:
        """A bound [..., S] on a member's mean of `score` [..., S, A] over its actions at `step`."""
        score = score.masked_fill(~self.pair.allowed(step), -math.inf)
        if self.eps_opt is None:
            return score.amax(-1)
        # A member's mean of V^* - Q^* is at most V^* - V^, hence at most `eps_opt`.
        q = action_values(self.pair.fitted, self.fitted_box[0, step + 1].unsqueeze(0), step)[0]
        # V^* from these very Qs, so that rounding cannot leave a state with no action in reach.
        optimal = q.masked_fill(~self.pair.allowed(step), -math.inf).amax(-1, keepdim=True)
        return mixture_ceiling(score, optimal - q, q.new_tensor(self.eps_opt))


def _value_box(mdp: MDP) -> Tensor:
    return torch.stack([plan(mdp).v, plan(mdp.with_rewards(-mdp.rewards, per_step=True)).v])
