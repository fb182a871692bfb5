"""The three suprema, each between a witness and a proved ceiling."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, NamedTuple

from torch import Tensor

from orl_torch.checks import check_range
from orl_torch.determinism import deterministic
from orl_torch.mdp import MDP
from orl_torch.metrics import (
    anchor_ceilings,
    box_ceilings,
    pair_ceilings,
    spectra,
    spectral_ceilings,
)
from orl_torch.metrics.budget import DEFAULT_BUDGET, Budget
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.enumeration import worst_policy
from orl_torch.metrics.policy_search import PolicySearch
from orl_torch.metrics.reward_search import RewardSearch
from orl_torch.modes import ordinary_mode
from orl_torch.planning import plan
from orl_torch.planning.backends import repeatable
from orl_torch.tracing import Arguments

SINKHORN_SWEEPS = (0, 8)
"""The pairwise ceilings that are tried in turn, while the budget lasts."""


class Bracket(NamedTuple):
    """lower <= the supremum <= upper. `witness` attains `lower`; `upper` is proved.

    The witness is a policy [H, S, A], or rewards [S, A] or [H, S, A].
    """

    lower: float
    upper: float
    witness: Tensor

    def __repr__(self) -> str:
        return f"Bracket(lower={self.lower:.6g}, upper={self.upper:.6g})"


def _repeatable(
    bracket: Callable[Concatenate[Comparison, Arguments], Bracket],
) -> Callable[Concatenate[Comparison, Arguments], Bracket]:
    """A change of rounding could send a search elsewhere, so none may come from the machine."""

    @wraps(bracket)
    def run(pair: Comparison, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Bracket:
        with ordinary_mode(), repeatable(), deterministic(pair.true.device):
            return bracket(pair, *args, **kwargs)

    return run


def global_uniform_error(true: MDP, fitted: MDP, budget: float = DEFAULT_BUDGET) -> Bracket:
    """A `Bracket` of sup_pi max_(s, a) |Q^_1(s, a) - Q_1(s, a)|, over all policies.

    Q^ is the policy's in `fitted`, and Q in `true`. `true` and `fitted` share S, A, the horizon and
    the discount, and have no batch axes. The witness is a policy [H, S, A]. The search and the
    ceilings may each spend `budget` operations.
    """
    return global_bracket(Comparison(true, fitted), budget)


@_repeatable
def global_bracket(pair: Comparison, budget: float) -> Bracket:
    if (witness := worst_policy(pair, Budget(budget))) is not None:
        return Bracket(error := float(pair.error(witness)), error, witness)
    witness = PolicySearch(pair).run(Budget(budget))
    return _bracket(_size(pair), pair.error(witness), policy_ceiling(pair, None, budget), witness)


def local_uniform_error(
    true: MDP, fitted: MDP, eps_opt: float, budget: float = DEFAULT_BUDGET
) -> Bracket:
    """A `Bracket` of the uniform error over the policies that are nearly optimal in `fitted`.

    That is sup_pi max |Q^_1 - Q_1| over those, stochastic too, with V^*_h(s) - V^_h(s) <= `eps_opt`
    at every step and state. The rest is as in `global_uniform_error`.
    """
    return local_bracket(Comparison(true, fitted), check_range("eps_opt", eps_opt, 0), budget)


@_repeatable
def local_bracket(pair: Comparison, eps_opt: float, budget: float) -> Bracket:
    # Rounding must neither push the witness out of the class nor hide tied actions from it.
    rounding = 1e-14 * float(plan(pair.fitted).v.abs().max())
    witness = PolicySearch(pair, max(eps_opt - 4 * rounding, rounding)).run(Budget(budget))
    upper = policy_ceiling(pair, eps_opt + 2 * rounding, budget)
    if (worst := worst_policy(pair, Budget(budget))) is not None:
        upper = min(upper, float(pair.error(worst)))
    return _bracket(_size(pair), pair.error(witness), upper, witness)


def reward_free_gap(
    true: MDP, fitted: MDP, budget: float = DEFAULT_BUDGET, guesses: Any = None
) -> Bracket:
    """The supremum over rewards in [0, 1] of the suboptimality of the fitted plan.

    The rewards, and the witness, are [S, A], or [H, S, A] if either kernel is per step. The
    search also tries any `guesses` [tasks, T, S, A] that are such rewards.
    """
    return reward_bracket(Comparison(true, fitted), budget, guesses)


@_repeatable
def reward_bracket(pair: Comparison, budget: float, guesses: Any) -> Bracket:
    witness = RewardSearch(pair).run(Budget(budget), guesses)
    return _bracket(
        pair.horizon, pair.gaps(witness).max().clamp(min=0), reward_ceiling(pair, budget), witness
    )


def policy_ceiling(pair: Comparison, eps_opt: float | None, budget: float) -> float:
    policies = PolicyClass(pair, eps_opt)
    least = box_ceilings.policy_ceiling(pair, policies)
    least = min(least, anchor_ceilings.policy_ceiling(policies, budget))
    if spectra.cost(pair) <= budget:
        least = min(least, spectral_ceilings.policy_ceiling(policies))
    pairwise = partial(pair_ceilings.policy_ceiling, pair, policies)
    return _smallest(pair, least, pairwise, budget, eps_opt is None)


def reward_ceiling(pair: Comparison, budget: float) -> float:
    if not (pair.true.live == pair.unrestricted.live).all():
        # The fitted plan may be denied the best action, so only the longest life bounds the gap.
        ones = pair.zeros(pair.states, pair.actions) + 1
        return float(plan(pair.unrestricted.with_rewards(ones)).v[0].max())
    least = box_ceilings.reward_ceiling(pair)
    least = min(least, anchor_ceilings.reward_ceiling(pair, budget))
    if spectra.cost(pair) <= budget:
        least = min(least, spectral_ceilings.reward_ceiling(pair))
    pairwise = partial(pair_ceilings.reward_ceiling, pair, rival=least)
    return _smallest(pair, least, pairwise, budget, True)


def _smallest(
    pair: Comparison, least: float, pairwise: Callable[[int], float], work: float, monotone: bool
) -> float:
    """If the recursion is `monotone` in its transports, the last one that is affordable is best."""
    budget = Budget(work)
    affordable = [n for n in SINKHORN_SWEEPS if budget.spend(pair_ceilings.cost(pair, n))]
    return min([least, *map(pairwise, affordable[-1:] if monotone else affordable)])


def _size(pair: Comparison) -> float:
    """A bound on any value."""
    return pair.horizon * max(float(mdp.rewards.abs().max()) for mdp in (pair.true, pair.fitted))


def _bracket(size: float, lower: Tensor, upper: float, witness: Tensor) -> Bracket:
    """A closed bracket's ends may cross by a rounding error in values of this `size`, no more."""
    if not lower <= upper + 1e-9 * size:
        raise RuntimeError(f"a witness of {lower} beats the ceiling of {upper}: please report this")
    return Bracket(float(lower), max(float(lower), upper), witness)
