"""The planner's public functions."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, check_entries, check_range, check_sums
from orl_torch.kernels import LowRankKernel
from orl_torch.kernels.axes import common_lead
from orl_torch.kernels.changes import glance
from orl_torch.mdp import MDP
from orl_torch.modes import full_precision
from orl_torch.planning import adjoint, backends
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy, Soft
from orl_torch.tracing import eager, traced

MOST_ROUNDING = 0.25
"""In 16 bits, the share of one step's reward that rounding a value may lose."""


def _kept(compute: Callable[["Solution"], Tensor]) -> Callable[["Solution"], Tensor]:
    """Computed once, with the gradients of `v` whatever the mode it is first read in."""

    @eager
    @full_precision
    @wraps(compute)
    def read(self: "Solution") -> Tensor:
        if traced():  # a transform's wrappers must not outlive it
            return compute(self)
        if compute.__name__ not in self._read:
            self._check_unchanged()
            with torch.inference_mode(False), torch.set_grad_enabled(self.v.requires_grad):
                self._read[compute.__name__] = result = compute(self)
            if result.grad_fn is not None and result.dtype == torch.float32:
                result.grad_fn.register_prehook(_refuse_autocast)
        return self._read[compute.__name__]

    return read


def _refuse_autocast(grads: tuple[Tensor | None, ...]) -> None:
    """Autograd would round the products that lead to Q, and so lose small gaps between actions."""
    if any(x is not None and torch.is_autocast_enabled(x.device.type) for x in grads):
        raise InputError("call backward outside the autocast block: a plan needs full precision")


class Solution:
    """The result of `plan` or `evaluate`.

    Attributes:
        v: state values [..., H+1, S]; the last step holds the terminal values, or zero.
        value: the value from the start distribution [...].

    `q`, `policy` and `log_policy` are computed from the MDP when they are first read. That is
    refused if its tensors have changed in place since, as by an optimizer's step.
    """

    def __init__(self, backup: Backup, terminal_values: Tensor | None = None) -> None:
        mdp = backup.mdp
        v, first = adjoint.values(backup)
        # The sweep's own values, in which the terminal ones are part of the rewards.
        self.v = self._v = self._swept = v
        if mdp.initial.ndim > 1:
            self.v = self._v = v.expand(*common_lead(v.shape[:-2], mdp.initial.shape[:-1]), -1, -1)
        self._read: dict[str, Tensor] = {}
        self._backup, self._ends = backup, terminal_values is not None
        if terminal_values is not None:
            last = torch.arange(mdp.horizon + 1, device=mdp.device).unsqueeze(-1) == mdp.horizon
            self.v = self._v + terminal_values.unsqueeze(-2) * (last | mdp.terminal)
            first = self.v.select(-2, 0)
        self.value = (first * mdp.initial).sum(-1)
        self._solved_from = None if traced() else glance(backup.tensors)

    def _check_unchanged(self) -> None:
        if self._solved_from not in (None, glance(self._backup.tensors)):
            raise InputError(
                "the MDP or the policy changed in place after it was solved: solve it again, or "
                "read the solution's q and policy before the change"
            )

    @property
    @_kept
    def q(self) -> Tensor:
        """Action values [..., H, S, A]: V in terminal states, minus infinity if masked."""
        terminal = self._backup.mdp.terminal
        q = self._backup.q(self._v[..., 1:, :], None).masked()
        return q + (self.v[..., :-1, :] * terminal).unsqueeze(-1) if self._ends else q

    @property
    @_kept
    def policy(self) -> Tensor:
        """Action probabilities [..., H, S, A]. A hard plan's are one-hot and have no gradient."""
        later, backup = self._v[..., 1:, :], self._backup
        constant = type(backup.choice) is Greedy or not self.v.requires_grad
        policy = backends.policy(backup, self._swept) if constant else None
        return (backup.policy(later, None) if policy is None else policy).expand(*later.shape, -1)

    @property
    @_kept
    def log_policy(self) -> Tensor:
        """log `policy` [..., H, S, A]. A soft plan's is (Q - V) / temperature.

        That is finite for every allowed action, also where the probability rounds to zero.
        """
        later = self._v[..., 1:, :]
        q = self._backup.q(later, None)
        return self._backup.choice.log_policy(q).expand(*later.shape, -1)

    @full_precision
    def q_for(self, weights: Any, rewards: Any) -> Tensor:
        """Action values [..., H, N] of N choices that are in no table, in a low-rank model.

        `weights` [N, K] mix the kernel's basis rows, and `rewards` are [N] or [..., T, N].
        """
        mdp, kernel = self._backup.mdp, self._backup.mdp.kernel
        if not isinstance(kernel, LowRankKernel):
            raise InputError("q_for needs an MDP with a low-rank kernel")
        if not traced():
            self._check_unchanged()
        mix, pay = (
            as_floats("weights", weights).to(self.v),
            as_floats("rewards", rewards).to(self.v),
        )
        if mix.shape[1:] != kernel.weights.shape[-1:] or pay.shape[-1:] != mix.shape[:1]:
            raise InputError(f"weights and rewards must be [N, {kernel.weights.shape[-1]}] and [N]")
        check_entries("weights", mix)
        check_sums("weights", mix.sum(-1))
        return pay + mdp.discount * kernel.basis_values(self.v[..., 1:, :]) @ mix.T


@eager
@full_precision
def plan(mdp: MDP, temperature: float = 0.0) -> Solution:
    """The optimal values and policy; above temperature 0, the entropy-regularised ones.

    V_h = max_a Q_h, or temperature * logsumexp(Q_h / temperature), over the allowed actions, with
    Q_h = r_h + discount * P_h V_{h+1}. Ties go to the lowest action.

    Gives a `Solution` with `v` [..., H+1, S], `value` [...], and `q` and `policy` [..., H, S, A],
    over the MDP's batch axes.
    """
    temperature = check_range("temperature", temperature, 0)
    now = _settled(mdp)
    return Solution(
        Backup(now, Soft(temperature) if temperature else Greedy()), mdp.terminal_values
    )


@eager
@full_precision
def evaluate(mdp: MDP, policy: Any) -> Solution:
    """The values of `policy`: probabilities [S, A] or [..., T, S, A].

    V_h(s) = sum_a policy_h(a | s) Q_h(s, a), with Q_h = r_h + discount * P_h V_(h+1). The batch
    axes of the policy broadcast against the MDP's. Gives a `Solution` with `v` [..., H+1, S] and
    `value` [...], differentiable in the policy, the rewards and the kernel.
    """
    return Solution(Backup(_settled(mdp), Fixed(mdp.as_policy(policy))), mdp.terminal_values)


@eager
@full_precision
def occupancy(mdp: MDP, policy: Any) -> Tensor:
    """The probability of taking each pair at each step [..., H, S, A], undiscounted.

    Episodes that have ended are nowhere, so a step may sum to less than one.
    """
    visits = adjoint.visits(_settled(mdp), mdp.as_policy(policy))
    return visits.expand(*common_lead(visits.shape[:-3], mdp.batch_shape), -1, -1, -1)


def _settled(mdp: MDP) -> MDP:
    if not isinstance(mdp, MDP):
        raise InputError(f"mdp must be an MDP, not {type(mdp).__name__}: try its .mdp")
    steps = min(mdp.horizon, 1 / max(1 - mdp.discount, 1e-9))
    if mdp.dtype.itemsize < 4 and steps * torch.finfo(mdp.dtype).eps > MOST_ROUNDING:
        raise InputError(
            f"{mdp.dtype} has too little precision to add up {mdp.horizon:,} steps: "
            "plan in mdp.to(torch.float32)"
        )
    return mdp.settled()
