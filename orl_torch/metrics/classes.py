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
    """

    def __init__(self, pair: Comparison, eps_opt: float | None = None) -> None:
        self.pair, self.eps_opt = pair, eps_opt
        self.fitted_box, self.true_box = _value_box(pair.fitted), _value_box(pair.true)
        if eps_opt is not None:
            self.fitted_box[1] = self.fitted_box[1].minimum(eps_opt - self.fitted_box[0])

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
