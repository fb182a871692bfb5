"""Proved ceilings from a box around the values, at the cost of a few plans. See docs/proofs.md."""

from torch import Tensor

from orl_torch.mdp import MDP
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison, action_values


def policy_ceiling(pair: Comparison, policies: PolicyClass) -> float:
    """A bound on max |Q^_1 - Q_1| over `policies`."""
    return float((_error_bounds(pair, policies) * pair.first).max())


def reward_ceiling(pair: Comparison) -> float:
    """A bound on the suboptimality of the fitted plan, over all rewards in [0, 1]."""
    policies = PolicyClass.for_any_reward(pair)
    errors = policies.largest(_error_bounds(policies.pair, policies), 0)
    return float(errors.sum(0).minimum(policies.true_box[0, 0]).max())


def _error_bounds(pair: Comparison, policies: PolicyClass) -> Tensor:
    """Upper bounds on Q^_1 - Q_1 and on its negative [2, 1, S, A]."""
    either_terminal = (pair.true.terminal | pair.fitted.terminal).unsqueeze(-1)
    error = pair.zeros(2, 1, pair.states)
    for step in reversed(range(pair.horizon)):
        # Row 0 bounds V^, -V and V^ - V from above; row 1, their negatives.
        fitted_v = policies.fitted_box[:, step + 1, None]
        true_v = policies.true_box[:, step + 1, None].flip(0)
        error = error.minimum(fitted_v + true_v)
        true_v = true_v.minimum(error + fitted_v.flip(0))
        bounds = _signed_q(pair.fitted, fitted_v, step)
        bounds = bounds + _signed_q(pair.true, true_v.flip(0), step).flip(0)
        common = pair.overlap(pair.true.kernel.at(step), pair.fitted.kernel.at(step))
        if common is not None:
            saved = pair.true.scalar_discount * common.expect(
                (fitted_v + true_v - error).clamp(min=0)
            )
            bounds = bounds - saved.masked_fill(either_terminal, 0)
        bounds = bounds + policies.unmatched
        error = policies.largest(bounds, step)
    return bounds


def _signed_q(mdp: MDP, box: Tensor, step: int) -> Tensor:
    """Upper bounds on Q and on -Q [2, 1, S, A] from those on the next values."""
    sign = box.new_tensor([1, -1]).view(2, 1, 1)
    return sign.unsqueeze(-1) * action_values(mdp, sign * box, step)
