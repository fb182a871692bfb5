"""How the error of a plug-in value splits over the steps."""

from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.mdp import MDP
from orl_torch.planning import evaluate


def error_terms(true: MDP, fitted: MDP, policy: Any) -> Tensor:
    """What each step's model error adds to Q^_1 - Q_1: [H, S, A], summing to it over H.

    Term t is the fitted backup of V^_{t+1} less the true one, r^ - r + discount * (P^ - P) V^,
    carried back to the first step along `policy` in the true MDP.
    """
    if not true.terminal.equal(fitted.terminal):
        raise InputError("true and fitted must have the same terminal states")
    true, fitted = true.settled(), fitted.settled()
    later = evaluate(fitted, policy).v[1:]
    drift = fitted.kernel.expect(later) - true.kernel.expect(later)
    return _carried_back(true, policy, fitted.rewards - true.rewards + true.scalar_discount * drift)


def summed_deviations(mdp: MDP, policy: Any) -> Tensor:
    """The expected sum over steps of sd[V_{t+1}(s') | s, a] from each first pair: [S, A].

    With rewards in [0, 1] it is at most H^1.5 ([T] Lemma F.3), not the H^2 of a bound a step.
    """
    later = evaluate(mdp, policy).v[1:]
    variance = mdp.kernel.expect(later.square()) - mdp.kernel.expect(later).square()
    return _carried_back(mdp, policy, variance.clamp(min=0).sqrt()).sum(0)


def two_step_reduction(mdp: MDP) -> MDP:
    """`mdp`'s kernel at H = 2, paying 1 for action 0 and nothing for the others ([S] C).

    The second step's policy then picks out any set of states, so the global error between two
    such MDPs is the largest total variation between their rows.
    """
    if mdp.actions < 2 or len(mdp.kernel.shape) > 3:
        raise InputError("the reduction needs one stationary kernel with at least two actions")
    return MDP(mdp.kernel, (torch.arange(mdp.actions) == 0).expand(mdp.states, -1), 2)


def _carried_back(mdp: MDP, policy: Any, terms: Tensor) -> Tensor:
    """Q_1 [H, S, A] of the H tasks that each pay one step of `terms` [H, S, A]."""
    alone = torch.eye(mdp.finite_horizon).to(terms)[:, :, None, None] * terms
    return evaluate(mdp.with_rewards(alone), policy).q[:, 0].nan_to_num(neginf=0)
