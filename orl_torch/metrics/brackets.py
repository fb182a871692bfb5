"""The three suprema, each between a witness and a proved ceiling."""

from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import check_range
from orl_torch.mdp import MDP
from orl_torch.metrics.budget import DEFAULT_BUDGET, Budget
from orl_torch.metrics.ceilings import policy_ceiling, reward_ceiling
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.policy_search import PolicySearch
from orl_torch.metrics.reward_search import RewardSearch
from orl_torch.planning import plan


class Bracket(NamedTuple):
    """lower <= the supremum <= upper. `witness` attains `lower`; `upper` is proved."""

    lower: float
    upper: float
    witness: Tensor

    def __repr__(self) -> str:
        return f"Bracket(lower={self.lower:.6g}, upper={self.upper:.6g})"


@torch.no_grad()
def global_uniform_error(true: MDP, fitted: MDP, budget: float = DEFAULT_BUDGET) -> Bracket:
    """The supremum over all policies of max |Q^_1 - Q_1|. The witness is a policy [H, S, A]."""
    pair = Comparison(true, fitted)
    witness = PolicySearch(pair).run(Budget(budget))
    return _bracket(pair.error(witness), policy_ceiling(pair), witness)


@torch.no_grad()
def local_uniform_error(
    true: MDP, fitted: MDP, eps_opt: float, budget: float = DEFAULT_BUDGET
) -> Bracket:
    """The same over the policies, stochastic too, with V^*_h - V^_h <= `eps_opt` everywhere."""
    pair, eps_opt = Comparison(true, fitted), check_range("eps_opt", eps_opt, 0)
    # Rounding must neither push the witness out of the class nor hide tied actions from it.
    rounding = 1e-14 * float(plan(pair.fitted).v.abs().max())
    witness = PolicySearch(pair, max(eps_opt - 4 * rounding, rounding)).run(Budget(budget))
    return _bracket(pair.error(witness), policy_ceiling(pair, eps_opt + 2 * rounding), witness)


@torch.no_grad()
def reward_free_gap(true: MDP, fitted: MDP, budget: float = DEFAULT_BUDGET) -> Bracket:
    """The supremum over rewards in [0, 1] of the suboptimality of the fitted plan.

    The rewards, and the witness, are [S, A], or [H, S, A] if either kernel is per step.
    """
    pair = Comparison(true, fitted)
    witness = RewardSearch(pair).run(Budget(budget))
    return _bracket(pair.gaps(witness).max().clamp(min=0), reward_ceiling(pair), witness)


def _bracket(lower: Tensor, upper: float, witness: Tensor) -> Bracket:
    """A closed bracket's ends may cross by a rounding error."""
    return Bracket(float(lower), max(float(lower), upper), witness)
