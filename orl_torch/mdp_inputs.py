"""An MDP's arguments, each checked against its sizes and put on its device."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import (
    InputError,
    as_flags,
    as_floats,
    by_number,
    check_entries,
    check_setting,
    check_sums,
    refuse,
    sum_tolerance,
)
from orl_torch.kernels import Kernel, as_kernel
from orl_torch.tracing import traced


class Inputs(NamedTuple):
    """Reads the arguments that go with this `kernel` and `horizon`. See `MDP` for their shapes."""

    kernel: Kernel
    horizon: int | None

    def check_steps(self, name: str, lead: Sequence[int], per_step: bool) -> None:
        if len(lead) == 1 and not per_step:
            raise InputError(
                f"{name} has one leading axis, which could hold steps or tasks: pass per_step=True "
                f"for steps, or add an axis of size 1 after it for a batch ({name}[:, None])"
            )
        if lead and lead[-1] != 1 and self.horizon is None:
            raise InputError(
                f"{name} has {lead[-1]} steps, but without a horizon nothing can vary by step"
            )
        if lead and lead[-1] not in (1, self.horizon):
            raise InputError(f"{name} has {lead[-1]} steps, not 1 or the horizon, {self.horizon}")

    def check_pairs(self, name: str, table: Tensor, per_step: bool = True) -> None:
        if table.shape[-2:] != self.kernel.shape[-3:-1] or table.numel() == 0:
            pairs = f"{self.kernel.states}, {self.kernel.actions}"
            raise InputError(
                f"{name} must be [{pairs}] or [..., T, {pairs}], not {list(table.shape)}"
            )
        self.check_steps(name, table.shape[:-2], per_step)

    def rewards(self, given: Tensor, per_step: bool) -> Tensor:
        """Those by state alone, [S] or [..., T, S, 1], become a view with every action."""
        states, actions = self.kernel.shape[-3:-1]
        if given.shape == (states,):
            given = given.unsqueeze(-1)
        if given.shape[-2:] == (states, 1) and actions > 1:
            given = given.expand(*given.shape[:-1], actions)
        self.check_pairs("rewards", given, per_step)
        return given

    def discount(self, given: Any) -> float | Tensor:
        discount = check_setting("discount", given, 0, 1)
        if isinstance(discount, Tensor):
            return discount.to(self.kernel.device, self.kernel.dtype)
        return discount

    def terminal(self, terminal: Any) -> Tensor:
        states, device = self.kernel.states, self.kernel.device
        if terminal is None:
            return torch.zeros(states, dtype=torch.bool, device=device)
        flags = as_flags("terminal", by_number("terminal", terminal)).to(device)
        if flags.shape != (states,):
            raise InputError(f"terminal must be bool [{states}], not {list(flags.shape)}")
        return flags

    def allowed(self, allowed: Any, terminal: Tensor) -> Tensor:
        if allowed is None:
            return torch.ones(self.kernel.shape[-3:-1], dtype=torch.bool, device=terminal.device)
        flags = as_flags("allowed", by_number("allowed", allowed)).to(terminal.device)
        self.check_pairs("allowed", flags)
        stuck = ~flags.any(-1)
        refuse(stuck & ~terminal, "allowed", "leaves that state with no allowed action")
        return flags | stuck.unsqueeze(-1)  # a terminal state's choice is moot

    def initial(self, initial: Any) -> Tensor:
        kernel = self.kernel
        if initial is None:
            uniform = 1 / kernel.states
            return torch.full((kernel.states,), uniform, dtype=kernel.dtype, device=kernel.device)
        given = self._by_state("initial", initial)
        check_entries("initial", given)
        check_sums("initial", given.sum(-1))
        return given.to(kernel.device, kernel.dtype)

    def terminal_values(self, given: Any) -> Tensor:
        values = self._by_state("terminal_values", given).to(self.kernel.device, self.kernel.dtype)
        check_entries("terminal_values", values, signed=True)
        return values

    def transition_rewards(self, given: Any) -> Kernel:
        kernel = self.kernel
        table = as_kernel(given, "transition_rewards").to(kernel.device, kernel.dtype)
        if table.shape not in (kernel.shape, kernel.shape[-3:]):
            raise InputError(
                f"transition_rewards must have the kernel's shape, {list(kernel.shape)}, "
                f"not {list(table.shape)}"
            )
        return table

    def _by_state(self, name: str, given: Any) -> Tensor:
        values = as_floats(name, by_number(name, given))
        if values.shape[-1:] != (self.kernel.states,):
            raise InputError(
                f"{name} must be [..., {self.kernel.states}], not {list(values.shape)}"
            )
        return values


def check_policy(policy: Tensor, allowed: Tensor | None, terminal: Tensor) -> None:
    """Refuse a `policy` [..., S, A] whose rows are no distributions over the `allowed` actions."""
    if not (traced() or policy.is_meta) and _is_policy(policy.detach(), allowed, terminal):
        return
    check_entries("policy", policy)
    check_sums("policy", policy.sum(-1), ~terminal)
    if allowed is not None:
        masked = ~allowed & ~terminal.unsqueeze(-1)
        refuse((policy > 0) & masked, "policy", "gives weight to a masked action", policy)


def _is_policy(policy: Tensor, allowed: Tensor | None, terminal: Tensor) -> bool:
    """Passes the usual policy with one synchronisation, where finding a fault takes several."""
    sums = torch.where(terminal, 1, policy.sum(-1))
    masked = [] if allowed is None else [torch.where(allowed, 0, policy).amax()]
    extremes = torch.stack([*policy.aminmax(), *sums.aminmax(), *masked]).tolist()
    low, high, least_sum, most_sum, *on_masked = extremes
    sums_to_one = max(1 - least_sum, most_sum - 1) <= sum_tolerance(policy.dtype)
    return low >= 0 and high < math.inf and sums_to_one and not any(on_masked)


def promote(kernel: Kernel, rewards: Tensor | None) -> Kernel:
    """The kernel in the wider dtype of the two, and on an accelerator if either is on one."""
    if rewards is None:
        return kernel
    dtype = torch.promote_types(kernel.dtype, rewards.dtype)
    return kernel.to(rewards.device if kernel.device.type == "cpu" else None, dtype)
