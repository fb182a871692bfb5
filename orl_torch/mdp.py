"""The MDP record, checked on construction."""

import copy
from typing import Any

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    all_valid,
    any_true,
    as_floats,
    as_tensor,
    broadcast,
    by_number,
    check_entries,
    check_horizon,
    check_sums,
    refuse,
    sum_tolerance,
)
from orl_torch.kernels import DenseKernel, Kernel, as_kernel
from orl_torch.kernels.axes import at_step, with_axes
from orl_torch.kernels.changes import Originals, Version, versions
from orl_torch.kernels.convert import expected, without_rows
from orl_torch.mdp_inputs import Inputs, check_policy, promote
from orl_torch.modes import full_precision
from orl_torch.tracing import eager, traced


class MDP:
    """An MDP with S states, A actions and `horizon` steps. T is 1 or the horizon.

    Args:
        transitions: a `Kernel`, a dense [S, A, S] or [..., T, S, A, S], a sparse [S*A, S],
            or a list with one sparse [S, S] for each action.
            An array's allowed, non-terminal rows sum to one; a `Kernel` may lose mass.
        rewards: [S, A] or [..., T, S, A]; by state alone, [S] or [..., T, S, 1]; None if
            `transition_rewards` is given. Minus infinity marks an action that is not allowed.
        horizon: H, or None for no last step. Then T is 1.
        initial: start distribution [..., S]; uniform if omitted.
        discount: a number from 0 to 1, or a tensor [...] of them.
        allowed: bool [S, A] or [..., T, S, A]; every action if omitted.
        terminal: bool [S]. Entering such a state ends the episode.
        transition_rewards: r(s, a, s') in the kernel's shape or [S, A, S], on top of `rewards`.
        per_step: says that a lone leading axis of rewards or transitions holds steps.
        terminal_values: [..., S], paid on ending in a terminal state or at the horizon; else zero.

    The rows of masked pairs and of terminal states need not sum to one, and may be NaN.
    """

    @eager
    @full_precision
    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        horizon: int | None = None,
        initial: Any = None,
        discount: Any = 1.0,
        allowed: Any = None,
        terminal: Any = None,
        transition_rewards: Any = None,
        per_step: bool = False,
        terminal_values: Any = None,
    ) -> None:
        self.horizon = None if horizon is None else check_horizon(horizon)
        kernel = as_kernel(transitions)
        table = None if rewards is None else as_tensor("rewards", rewards)
        self.kernel = promote(kernel, table)
        self._inputs.check_steps("transitions", kernel.shape[:-3], per_step)
        self.discount = self._inputs.discount(discount)
        self.terminal = self._inputs.terminal(terminal)
        self.allowed, self.has_mask = self._allowed(allowed), allowed is not None
        self.initial = self._inputs.initial(initial)
        self._originals = Originals()
        self._set_rewards(rewards, transition_rewards, per_step, terminal_values)
        clean = without_rows(kernel, self.unused(kernel.shape[:-1], kernel.device))
        if clean is not kernel:
            self.kernel = promote(clean, table)
        self._check_kernel(clean, may_lose_mass=isinstance(transitions, Kernel))
        self._watch("transitions", transitions, self.kernel)
        self._watch("allowed", allowed, self.allowed)
        self._watch_discount(discount)
        self._watch("initial", initial, self.initial)
        self.kernel.prepare()

    @property
    def rewards(self) -> Tensor:
        """Each pair's expected reward, with what its next state pays: [S, A] or [..., T, S, A]."""
        if self.transition_rewards is None and self.terminal_values is None:
            return self.pair_rewards
        return self._all_rewards()

    @full_precision
    def _all_rewards(self) -> Tensor:
        total = self.pair_rewards
        if self.transition_rewards is not None:
            total = total + self._on_transitions(self.transition_rewards)
        if self.terminal_values is None:
            return total
        values = with_axes(self.discount, 2) * self.terminal_values.unsqueeze(-2)
        total = total + self.kernel.expect(values * self.terminal)
        if self.horizon is None:
            return total
        last = torch.arange(self.horizon, device=self.device).view(-1, 1, 1) == self.horizon - 1
        return total + last * self.kernel.expect(values * ~self.terminal)

    @property
    def finite_horizon(self) -> int:
        """H, for whatever has no meaning without a last step."""
        if self.horizon is None:
            raise InputError("this needs an MDP with a horizon, and this one has no last step")
        return self.horizon

    @property
    def scalar_discount(self) -> float:
        """The discount, for whatever takes neither a batch of them nor a gradient."""
        if isinstance(self.discount, Tensor):
            raise InputError("this needs an MDP whose discount is one number, without a gradient")
        return self.discount

    @property
    def states(self) -> int:
        """S."""
        return self.kernel.states

    @property
    def actions(self) -> int:
        """A."""
        return self.kernel.actions

    @property
    def dtype(self) -> torch.dtype:
        """That of the kernel, the rewards and every result."""
        return self.kernel.dtype

    @property
    def device(self) -> torch.device:
        """Where the MDP and every result are."""
        return self.kernel.device

    @property
    def live(self) -> Tensor:
        """The allowed pairs of non-terminal states, in the shape of `allowed`."""
        return self.allowed & ~self.terminal.unsqueeze(-1)

    @property
    def batch_shape(self) -> torch.Size:
        """The axes before T, broadcast over everything that has them."""
        return broadcast(
            transitions=self.kernel.shape[:-4],
            rewards=self.pair_rewards.shape[:-3],
            terminal_values=() if self.terminal_values is None else self.terminal_values.shape[:-1],
            allowed=self.allowed.shape[:-3],
            initial=self.initial.shape[:-1],
            discount=self.discount.shape if isinstance(self.discount, Tensor) else (),
        )

    def settled(self) -> "MDP":
        """As it stands now, with one table of rewards. Q is the same, but ending is worth zero."""
        self._originals.check()
        self.kernel.prepare()
        if self.transition_rewards is None and self.terminal_values is None:
            return self
        other = copy.copy(self)
        other.pair_rewards = self.rewards
        other.transition_rewards = other.terminal_values = None
        return other

    @eager
    def with_rewards(self, rewards: Any, per_step: bool = False) -> "MDP":
        """The same dynamics with `rewards`, [S, A] or [..., T, S, A], in place of all others."""
        other = copy.copy(self)
        other._set_rewards(rewards, None, per_step)
        return other

    def with_discount(self, discount: Any) -> "MDP":
        """The same MDP with another discount: a number, or a tensor [...]."""
        other = copy.copy(self)
        other.discount = self._inputs.discount(discount)
        other._watch_discount(discount)
        return other

    def with_horizon(self, horizon: int | None) -> "MDP":
        """The same MDP with another horizon, or None. Nothing in it may vary by step."""
        other = copy.copy(self)
        other.horizon = None if horizon is None else check_horizon(horizon)
        other._inputs.check_steps("transitions", self.kernel.shape[:-3], per_step=True)
        other._inputs.check_pairs("rewards", self.pair_rewards)
        other._inputs.check_pairs("allowed", self.allowed)
        return other

    @eager
    def with_allowed(self, allowed: Any) -> "MDP":
        """The same MDP restricted to those of its actions that `allowed` also admits."""
        other = copy.copy(self)
        other.allowed = self._allowed(self.allowed & self._allowed(allowed))
        other.has_mask = other.allowed.ndim > 2 or any_true(~other.allowed)
        return other

    def to(
        self,
        device: torch.device | str | torch.dtype | None = None,
        dtype: torch.dtype | None = None,
    ) -> "MDP":
        """The MDP on another device or in another floating-point dtype."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and not value.is_floating_point():
                setattr(other, name, value.to(device=device))
            elif isinstance(value, Tensor | Kernel):
                setattr(other, name, value.to(device=device, dtype=dtype))
        if (other.device, other.dtype) != (self.device, self.dtype):
            other._expected = {}
        return other

    def as_policy(self, policy: Any) -> Tensor:
        """`policy`, [S, A] or [..., T, S, A], checked and in this MDP's dtype and device.

        The rows of terminal states are never used, so they need not sum to one.
        """
        given = as_floats("policy", by_number("policy", policy)).to(self.device)
        self._inputs.check_pairs("policy", given)
        broadcast(policy=given.shape[:-3], mdp=self.batch_shape)
        check_policy(given, self.allowed if self.has_mask else None, self.terminal)
        return given.to(self.dtype)

    def masked(self, table: Tensor, step: int | None = None) -> Tensor:
        """`table` [..., S, A] with minus infinity at the actions masked at `step`, or at each."""
        return table.where(at_step(self.allowed, step), -torch.inf) if self.has_mask else table

    def __copy__(self) -> "MDP":
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_expected": {}}

    def __repr__(self) -> str:
        return f"MDP({self.kernel}, horizon={self.horizon}, discount={self.discount})"

    @property
    def _inputs(self) -> Inputs:
        return Inputs(self.kernel, self.horizon)

    def _allowed(self, allowed: Any) -> Tensor:
        return self._inputs.allowed(allowed, self.terminal)

    def _set_rewards(
        self, rewards: Any, on_transitions: Any, per_step: bool, at_end: Any = None
    ) -> None:
        if rewards is None and on_transitions is None and at_end is None:
            raise InputError("rewards is None, so transition_rewards must be given")
        if rewards is None:
            rewards = torch.zeros(self.states, self.actions)
        held = as_tensor("rewards", by_number("rewards", rewards)).to(self.device, self.dtype)
        self.pair_rewards = self._inputs.rewards(held, per_step)
        self.terminal_values = None if at_end is None else self._inputs.terminal_values(at_end)
        self.batch_shape  # noqa: B018 - refuses batch axes that do not broadcast
        if not all_valid(self.pair_rewards, signed=True):
            self._mask_unavailable()
            held = self.pair_rewards
        self.transition_rewards = (
            None if on_transitions is None else self._transition_rewards(on_transitions)
        )
        self._expected: dict[tuple[Version, ...], Tensor] = {}
        self._watch("rewards", rewards, held)
        self._watch("transition_rewards", on_transitions, self.transition_rewards)
        self._watch("terminal_values", at_end, self.terminal_values)

    def _mask_unavailable(self) -> None:
        """Minus infinity masks its action, and a masked pair's reward may be NaN."""
        if any_true(unavailable := self.pair_rewards == -torch.inf):
            self.allowed, self.has_mask = self._allowed(self.allowed & ~unavailable), True
        ignored = self.unused(unavailable.shape, self.device) & ~self.pair_rewards.isfinite()
        self.pair_rewards = self.pair_rewards.masked_fill(ignored, 0)
        check_entries("rewards", self.pair_rewards, signed=True)

    def unused(self, shape: torch.Size, device: torch.device) -> Tensor:
        """The pairs of a table of this `shape` that are live at none of its steps."""
        if self.device.type == "meta" or not (self.has_mask or any_true(self.terminal)):
            return torch.zeros((), dtype=torch.bool)
        whole = torch.broadcast_shapes(shape, self.allowed.shape)
        return (self.live.expand(whole).sum_to_size(shape) == 0).to(device)

    def _on_transitions(self, pay: Kernel) -> Tensor:
        """Kept while nothing changes, unless NumPy may share a table or autograd needs it."""
        tensors = (*self.kernel.tensors, *pay.tensors)
        if trained := any(x.requires_grad for x in tensors):
            pay.prepare()  # refuses a stale copy
        if trained or traced() or DenseKernel in (type(self.kernel), type(pay)):
            return expected(self.kernel, pay)
        if (version := versions(tensors)) not in self._expected:
            self._expected = {version: expected(self.kernel, pay)}
        return self._expected[version]

    def _watch(self, name: str, given: Any, held: Kernel | Tensor | None) -> None:
        sources, kept = (x.tensors if isinstance(x, Kernel) else [x] for x in (given, held))
        self._originals = self._originals.including(name, sources, kept)

    def _watch_discount(self, given: Any) -> None:
        if isinstance(self.discount, Tensor):
            self.batch_shape  # noqa: B018 - refuses batch axes that do not broadcast
            self._watch("discount", given, self.discount)
        else:
            self._watch("discount", None, None)

    def _transition_rewards(self, given: Any) -> Kernel:
        table = self._inputs.transition_rewards(given)
        table = without_rows(table, self.unused(table.shape[:-1], self.device))
        table.check("transition_rewards", signed=True)
        return table

    @torch.no_grad()
    def _check_kernel(self, kernel: Kernel, may_lose_mass: bool) -> None:
        kernel.check("transitions")
        mass = kernel.mass().to(self.device)
        if may_lose_mass:
            excess = mass > 1 + sum_tolerance(mass.dtype)
            refuse(excess & self.live, "transitions", "sums to more than one", mass)
        else:
            check_sums("transitions", mass, self.live)
