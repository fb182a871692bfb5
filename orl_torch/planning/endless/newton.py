"""V = T V by Newton's method, which for a maximum is policy iteration. Outside autograd.

A round takes V to V + (I - M)^-1 (TV - V), where M = dT/dV is the chain of the current policy.
For a convex or a concave T that converges from anywhere. A maximum over a risk is neither, so there
each policy is first evaluated by a Newton's method of its own (Hoffman and Karp, 1966).
"""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, first_true, sum_tolerance
from orl_torch.kernels.axes import with_axes
from orl_torch.planning.action_values import ActionValues
from orl_torch.planning.backups import EXPECTATION, Backup
from orl_torch.planning.choices import Fixed, Greedy
from orl_torch.planning.endless import ending
from orl_torch.planning.endless.certificate import Certificate
from orl_torch.planning.endless.chain import Chain
from orl_torch.planning.functions import NOT_FINITE
from orl_torch.planning.risks import NoFuture
from orl_torch.tracing import unwrapped

INEXACT_ROUNDS = 20
"""So many rounds may solve their system roughly. Later ones are exact, which must converge."""

FORCING = 0.01
"""The residual of a rough solution, relative to that of the round."""

MOST_MASS = 1 + sum_tolerance(torch.float32)
"""An MDP's rows were checked to sum to no more. Only a discount near 1 needs their true sums."""

LEVEL_ROUNDS = 20
"""A backup may round more than a certificate allows for. So many rounds without progress at a small
residual end the search, with the bound that it has reached.
"""

MOST_ROUNDS = 100_000
OWN_ROUNDS, OWN_STEPS = 40, (0, 30, 300, 3_000, 30_000)
"""For a user's function: the rounds of an attempt, and the plain backups before each attempt."""

Steps = float | Tensor | None
"""As in `Certificate`; None without a discount."""


class FixedPoint(NamedTuple):
    """`v` [..., 1, S], and where there is no discount, a policy that attains them and ends."""

    v: Tensor
    ending_policy: Tensor | None
    certificate: Certificate


def chain_of(backup: Backup, v: Tensor, policy: Tensor, direct: bool = False) -> Chain:
    """dT/dV at `v`, where dV/dQ is `policy`."""
    mdp = backup.mdp
    weights = with_axes(mdp.discount, 3) * policy * ~mdp.terminal.unsqueeze(-1)
    weights = weights.detach().unsqueeze(0) if weights.ndim == 2 else weights.detach()
    return Chain(backup.risk.chain(mdp, v, weights), direct)


def most_mass(backup: Backup) -> float:
    """The largest sum of a row in use, or of a fixed policy's mix of rows; at least one."""
    mass = backup.mdp.kernel.mass() * backup.mdp.live
    if isinstance(backup.choice, Fixed):
        mass = (mass * backup.choice.given).sum(-1)
    return max(1, float(unwrapped(mass.detach()).max()))


def effective_steps(backup: Backup) -> Steps:
    """1 / (1 - the factor by which a backup shrinks differences); None if it need not shrink."""
    discount = with_axes(backup.mdp.discount, 2)
    discount = discount.detach() if isinstance(discount, Tensor) else discount
    highest = float(unwrapped(discount).max()) if isinstance(discount, Tensor) else discount
    most = MOST_MASS
    if 1 - 2 * (MOST_MASS - 1) < highest < 1:
        most = most_mass(backup)
    return None if highest * most >= 1 else 1 / (1 - discount * most)


def fixed_point(
    backup: Backup, steps: Steps, tolerance: float | None, start: Tensor | None = None
) -> FixedPoint:
    """The values of `backup`, with a certificate for each member of its batch [..., 1, 1].

    Without a discount, a plan needs a policy to `start` from that ends.
    """
    v = backup.zeros().expand(*backup.lead, -1)
    if backup.is_own:
        return _of_own_function(backup, v, steps, tolerance)
    if start is not None:
        v = _Newton(Backup(backup.mdp, Fixed(start), backup.risk), None, None).run(v).v
    return _Newton(backup, steps, tolerance).run(v, start)


def ending_chain(backup: Backup) -> Chain:
    """The chain of a fixed policy. Without a discount, one that does not end is refused."""
    q = backup.q(backup.zeros(), 0)
    policy = backup.choice.policy(q)
    chain = chain_of(backup, q.later, policy)
    if effective_steps(backup) is None:
        _steps_to_end(backup, chain, ending.never_ending(backup.mdp, chain))
    return chain


class _NoConvergenceError(InputError):
    pass


class _Newton:
    """`steps` is as in `Certificate`. If it is None, each chain is checked to end, and gives it."""

    def __init__(self, backup: Backup, steps: Steps, tolerance: float | None) -> None:
        self.backup = backup
        self.discounted = steps is not None
        self.steps = steps
        self.tolerance = tolerance
        self.chain: Chain | None = None

    def run(self, v: Tensor, policy: Tensor | None = None, most: int = MOST_ROUNDS) -> FixedPoint:
        """From `v`. Without a discount, those must be the values of a `policy` that ends."""
        backup = self.backup
        earlier: float | Tensor = math.inf
        eps = torch.finfo(v.dtype).eps
        size = peak = v.new_zeros(())
        level = 0
        for count in range(most):
            is_zero = count == 0 and backup.risk is EXPECTATION and not any_true(v != 0)
            q = ActionValues(backup.mdp, NoFuture() if is_zero else backup.risk, v, 0)
            improved = backup.value(q)
            residual = (improved - v).abs().amax(-1, keepdim=True)
            if any_true(~residual.isfinite()):
                raise _NoConvergenceError("the values are not finite")
            before, policy = policy, self._improved_policy(q, policy)
            terms = (policy * q.table).abs().sum(-1).masked_fill(backup.mdp.terminal, 0)
            last, size = size, terms.maximum(v.abs()).amax(-1, keepdim=True)
            peak = peak.maximum(size)
            size = size.maximum(eps * peak)  # or values that tend to zero would never be near it
            if not self.discounted:
                policy = self._ending(q, policy, before, size.maximum(last))
                if isinstance(backup.choice, Greedy):
                    improved = Backup(backup.mdp, Fixed(policy)).value(q)
            found = Certificate(residual, size, self.steps, eps, self.tolerance)
            left = (improved - v).abs().amax(-1, keepdim=True)
            done = found._replace(residual=left).suffices(earlier)
            changing = before is None or any_true(policy != before)
            is_level = done | ((left > earlier / 2) & (left <= eps**0.5 * size))
            level += not (any_true(~is_level) or (changing and isinstance(backup.choice, Greedy)))
            if level == LEVEL_ROUNDS or not any_true(~done):
                return FixedPoint(v, None if self.discounted else policy, found)
            earlier = left.where(~done, 0)  # so that a member that has stalled stays so
            rough = self.discounted and count < INEXACT_ROUNDS and changing
            v = self._next(
                q, improved, policy, found, rough and not isinstance(backup.choice, Fixed)
            )
            if changing and self.discounted and isinstance(backup.choice, Greedy):
                for _ in range(count - INEXACT_ROUNDS // 2):  # news travels one state a backup
                    v = backup(v, 0)
        raise _NoConvergenceError(f"the values have not converged after {most:,} rounds")

    def _chain(self, v: Tensor, policy: Tensor) -> Chain:
        direct = self.chain is not None and self.chain.direct
        self.chain = None  # frees its memory first
        self.chain = chain_of(self.backup, v, policy, direct)
        return self.chain

    def _improved_policy(self, q: ActionValues, before: Tensor | None) -> Tensor:
        if type(self.backup.choice) is not Greedy:
            return self.backup.choice.policy(q)
        scores = q.masked()
        if before is not None:  # rounding must not change it
            scores = scores + before * (4 * torch.finfo(scores.dtype).eps * q.table.abs())
        return ending.one_hot(scores.argmax(-1), q.mdp)

    def _next(
        self, q: ActionValues, improved: Tensor, policy: Tensor, found: Certificate, rough: bool
    ) -> Tensor:
        backup, v = self.backup, q.later
        if backup.risk is EXPECTATION or backup.is_own or isinstance(backup.choice, Fixed):
            chain = self._chain(v, policy) if self.discounted or self.chain is None else self.chain
            needed = float(unwrapped((found.aim / found.residual).nan_to_num(1)).min())
            return v + chain.solve(improved - v, rtol=max(needed, FORCING if rough else 0))
        bonus = improved - (policy * q.table).sum(-1)  # a soft choice's entropy
        paid = copy.copy(backup.mdp)
        paid.pair_rewards = backup.mdp.rewards + bonus.unsqueeze(-1)
        steps = self.steps if self.discounted else None
        return _Newton(Backup(paid, Fixed(policy), backup.risk), steps, 0.0).run(v).v

    def _ending(
        self, q: ActionValues, policy: Tensor, before: Tensor | None, size: Tensor
    ) -> Tensor:
        """`policy`, without the changes that only rounding favours if it would then never end.

        Sets the chain and its steps.
        """
        backup, mdp = self.backup, self.backup.mdp
        eps = torch.finfo(mdp.dtype).eps
        chain = self._chain(q.later, policy)
        stuck = ending.never_ending(mdp, chain)
        if any_true(stuck) and before is not None and isinstance(backup.choice, Greedy):
            gain = ((policy - before) * q.table).sum(-1)
            steps = self.steps if self.steps is not None else mdp.states
            policy = before.where((stuck & (gain <= 256 * eps * size * steps))[..., None], policy)
            chain = self._chain(q.later, policy)
            stuck = ending.never_ending(mdp, chain)
        self.steps = _steps_to_end(backup, chain, stuck)
        return policy


def _steps_to_end(backup: Backup, chain: Chain, stuck: Tensor) -> Tensor:
    """A bound [..., 1, 1] on the expected steps from any state, if none is `stuck`."""
    mdp = backup.mdp
    if any_true(stuck):
        where = ending.loop_among(chain.kernel, stuck)
    else:
        steps = chain.solve((~mdp.terminal).to(mdp.dtype).unsqueeze(0), rtol=1e-3)
        countable = (steps > -0.5) & (steps < 1e-3 / torch.finfo(mdp.dtype).eps)
        if (place := first_true(~countable)) is None:
            return 1.01 * steps.amax(-1, keepdim=True).clamp(min=1)
        where = f"state {place[-1]}"
    if backup.risk is not EXPECTATION:
        cause = f"in the worst case, episodes never end once in {where}"
    elif isinstance(backup.choice, Fixed):
        cause = f"the policy never ends once in {where}"
    elif isinstance(backup.choice, Greedy):
        cause = f"a loop through {where} pays for ever"
    else:
        cause = f"a loop through {where} pays for ever, in rewards or in entropy"
    raise ending.NeverEndsError(cause)


def _of_own_function(
    backup: Backup, v: Tensor, steps: Steps, tolerance: float | None
) -> FixedPoint:
    """Newton's method may fail here, so plain backups bring it ever nearer before it starts."""
    for count in OWN_STEPS:
        for _ in range(count):
            v = backup(v, 0)
        if any_true(~backup(v, 0).isfinite()):
            raise InputError(NOT_FINITE)
        try:
            # No chain is checked to end: its slopes need not be probabilities.
            unknown = v.new_tensor(1 / torch.finfo(v.dtype).eps)
            return _Newton(backup, unknown if steps is None else steps, tolerance).run(
                v, None, OWN_ROUNDS
            )
        except _NoConvergenceError:
            continue
    raise InputError("with this risk and choice, no fixed point was found: try a horizon")
