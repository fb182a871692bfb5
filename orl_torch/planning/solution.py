"""The result of a plan or of an evaluation."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import InputError, any_true, as_floats, check_entries, check_sums
from orl_torch.kernels import LowRankKernel
from orl_torch.kernels.axes import common_lead, with_axes
from orl_torch.kernels.changes import glance
from orl_torch.modes import full_precision
from orl_torch.planning import adjoint, backends, endless
from orl_torch.planning.action_values import ActionValues
from orl_torch.planning.backends.sizes import built_in
from orl_torch.planning.backups import EXPECTATION, Backup
from orl_torch.planning.choices import Fixed, Greedy
from orl_torch.planning.functions import NOT_FINITE
from orl_torch.tracing import eager, traced


def _kept(compute: Callable[["Solution"], Tensor]) -> Callable[["Solution"], Tensor]:
    """Computed once, with the gradients of `v` whatever the mode it is first read in."""

    @eager
    @full_precision
    @wraps(compute)
    def read(self: "Solution") -> Tensor:
        if traced():  # a transform's wrappers must not outlive it
            return compute(self).to(self.v.dtype)
        if compute.__name__ not in self._read:
            self._check_unchanged()
            with torch.inference_mode(False), torch.set_grad_enabled(self.v.requires_grad):
                self._read[compute.__name__] = result = compute(self).to(self.v.dtype)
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
        v: state values [..., H+1, S]; the last step holds the terminal values, or zero. Without a
            horizon they are [..., 1, S], and H is 1 in the other shapes.
        value: the value from the start distribution [...].

    `q`, `policy` and `log_policy` are computed from the MDP when they are first read. That is
    refused if its tensors have changed in place since, as by an optimizer's step.
    """

    def __init__(
        self,
        backup: Backup,
        terminal_values: Tensor | None = None,
        tolerance: float | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        mdp = backup.mdp
        self._found: endless.FixedPoint | None = None
        if mdp.horizon is None:
            self._found = endless.values(backup, tolerance)
            v, first = self._found.v, self._found.v.squeeze(-2)
        else:
            v, first = adjoint.values(backup)
            if backup.is_own and any_true(~v.isfinite()):
                raise InputError(NOT_FINITE)
        # The solver's own values, in which the terminal ones are part of the rewards or the risk.
        self.v = self._v = self._swept = v
        if mdp.initial.ndim > 1:
            self.v = self._v = v.expand(*common_lead(v.shape[:-2], mdp.initial.shape[:-1]), -1, -1)
        self._read: dict[str, Tensor] = {}
        self._given, self._ends = backup, terminal_values is not None
        if terminal_values is not None:
            step = torch.arange(v.shape[-2], device=mdp.device).unsqueeze(-1)
            pays = (step == (mdp.horizon or 1)) | mdp.terminal
            self.v = self._v + terminal_values.unsqueeze(-2) * pays
            first = self.v.select(-2, 0)
        self.value = (first * mdp.initial).sum(-1)
        if dtype not in (None, v.dtype):
            self.v, self.value = self.v.to(dtype), self.value.to(dtype)
        self._solved_from = None if traced() else glance(backup.tensors)

    @property
    def bound(self) -> Tensor | None:
        """Without a horizon, a bound [...] on max |v - the exact values|; with one, None.

        It is NaN for a user's risk or choice, which need not be a contraction.
        """
        if self._found is None:
            return None
        bound = torch.as_tensor(self._found.certificate.bound, dtype=torch.float64).detach()
        rounding = torch.finfo(self.v.dtype).eps * self.v.detach().abs().amax((-2, -1))
        bound = (rounding + (bound[..., 0, 0] if bound.ndim else bound)).to(self.v.dtype)
        return torch.full_like(bound, torch.nan) if self._given.is_own else bound

    @property
    def _backup(self) -> Backup:
        return self._given if self._found is None else endless.with_ties(self._given, self._found)

    def _check_unchanged(self) -> None:
        if self._solved_from not in (None, glance(self._given.tensors)):
            raise InputError(
                "the MDP or the policy changed in place after it was solved: solve it again, or "
                "read the solution's q and policy before the change"
            )

    def _before(self, v: Tensor) -> Tensor:
        return v if self._given.mdp.horizon is None else v[..., :-1, :]

    def _after(self, v: Tensor) -> Tensor:
        return v if self._given.mdp.horizon is None else v[..., 1:, :]

    def _action_values(self) -> ActionValues:
        """What a user's function closes over cannot be watched, so it must give the same values."""
        backup = self._backup
        q = backup.q(self._after(self._v), None)
        if backup.is_own or not built_in(backup.mdp.kernel):
            v = self._before(self._v).detach()
            rounding = torch.finfo(v.dtype).eps ** 0.7 * (v.abs().amax() + q.table.abs().amax())
            residual = 0 if self._found is None else self._found.certificate.residual
            if any_true((backup.value(q) - v).abs() > 2 * residual + rounding):
                raise InputError(
                    "the risk, the choice or the kernel gives other values than when it was "
                    "solved: solve it again, or read the solution's q and policy before a change"
                )
        return q

    def _for_each_step(self, table: Tensor) -> Tensor:
        return table.expand(*self._after(self._v).shape, -1)

    @property
    @_kept
    def q(self) -> Tensor:
        """Action values [..., H, S, A]: V in terminal states, minus infinity if masked."""
        q = self._for_each_step(self._action_values().masked())
        if not self._ends:
            return q
        return q + (self._before(self.v) * self._given.mdp.terminal).unsqueeze(-1)

    @property
    @_kept
    def policy(self) -> Tensor:
        """Action probabilities [..., H, S, A]. A hard plan's are one-hot and have no gradient.

        For a user's choice they are its gradient in Q.
        """
        backup, choice = self._backup, self._backup.choice
        if type(choice) is Fixed:
            return self._for_each_step(choice.given)
        constant = type(choice) is Greedy or not self.v.requires_grad
        swept = constant and backup.mdp.horizon is not None
        policy = backends.policy(backup, self._swept) if swept else None
        return self._for_each_step(
            choice.policy(self._action_values()) if policy is None else policy
        )

    @property
    @_kept
    def log_policy(self) -> Tensor:
        """log `policy` [..., H, S, A]. A soft plan's is (Q - V) / temperature.

        That is finite for every allowed action, also where the probability rounds to zero.
        """
        return self._for_each_step(self._backup.choice.log_policy(self._action_values()))

    @full_precision
    def q_for(self, weights: Any, rewards: Any) -> Tensor:
        """Action values [..., H, N] of N choices that are in no table, in a low-rank model.

        `weights` [N, K] mix the kernel's basis rows, and `rewards` are [N] or [..., T, N].
        """
        mdp, kernel = self._given.mdp, self._given.mdp.kernel
        if not isinstance(kernel, LowRankKernel) or self._backup.risk is not EXPECTATION:
            raise InputError("q_for needs an MDP with a low-rank kernel, and no risk")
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
        future = kernel.basis_values(self._after(self.v).to(mdp.dtype))
        return pay + (with_axes(mdp.discount, 2) * future).to(mix) @ mix.T
