"""risk(P, V) in an MDP: the expectation, a measure of `orl.risk`, or a user's function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from orl_torch.checks import InputError, broadcast
from orl_torch.kernels import Kernel
from orl_torch.kernels.axes import at_step, common_lead, group, ungroup
from orl_torch.kernels.listed import Listed
from orl_torch.kernels.mixing import member_numbers, mixed
from orl_torch.mdp import MDP
from orl_torch.planning.functions import reduced, slope
from orl_torch.planning.successors import Rows, Successors
from orl_torch.risk import BUILT_IN, Measure
from orl_torch.tracing import traced

RECOMPUTED_FROM = 2**18
"""From this many entries on, autograd computes a step's rows again instead of keeping them."""


class Expectation:
    """P V. `later` and `step` are as in `ActionValues`."""

    tables: tuple[Tensor, ...] = ()
    """The tensors that it reads, each of which broadcasts against [..., T, S, A]."""

    is_own = False
    """Whether a user wrote it, so that nothing is known of it."""

    def __call__(self, mdp: MDP, later: Tensor, step: int | None) -> Tensor:
        """[..., T, S, A]."""
        return (mdp.kernel if step is None else mdp.kernel.at(step)).expect(later)

    def chain(self, mdp: MDP, later: Tensor, weights: Tensor) -> Kernel:
        """sum_a weights[s, a] d risk[s, a] / dV in a stationary MDP: a kernel with one action."""
        return mixed(mdp.kernel, weights)


class NoFuture(Expectation):
    """The expectation of values that are known to be zero, without its product."""

    def __call__(self, mdp: MDP, later: Tensor, step: int | None) -> Tensor:
        return later.new_zeros(*later.shape, mdp.actions)


class Risk(Expectation):
    """A `measure` of each row of the kernel of `mdp`, and of MDPs that share that kernel.

    The terminal values `ends` [..., S] are added to the values of the states that pay them.
    """

    def __init__(self, measure: Any, mdp: MDP, ends: Tensor | None = None) -> None:
        if not callable(measure) or isinstance(measure, type):
            raise InputError(
                f"risk must be like orl.risk.CVaR(0.1), or a function, not {measure!r}"
            )
        self.measure = measure
        self.is_own = type(measure) not in BUILT_IN
        self.parameter = _parameter(measure, mdp) if isinstance(measure, Measure) else None
        self.ends = ends
        tables = self.parameter, None if ends is None else ends[..., None, :, None]
        self.tables = tuple(x for x in tables if x is not None)
        self._stationary: Successors | None = None

    def __call__(self, mdp: MDP, later: Tensor, step: int | None) -> Tensor:
        if step is None:
            lead = common_lead(later.shape[:-1], mdp.kernel.shape[:-3], *self._leads)
            steps = (self(mdp, at_step(later, h, trailing=1), h) for h in range(lead[-1]))
            return torch.cat(list(steps), -3)
        successors = self._successors(mdp, step)
        lead, values, parameter = self._grouped(mdp, successors, later, step)

        def of(part: Callable[[], Rows]) -> Tensor:
            rows = part()
            return self._of(rows, parameter, values[:, rows.following]).flatten(1)

        if successors.entries >= RECOMPUTED_FROM and torch.is_grad_enabled() and not traced():
            of = partial(checkpoint, of, use_reentrant=False)
        risks = torch.cat([of(part) for part in successors.parts], 1)
        if successors.order is not None:
            risks = risks[:, successors.order]
        risks = ungroup(risks.view(len(risks), successors.own.numel(), -1), lead, successors.own)
        return torch.unflatten(risks, -1, mdp.kernel.shape[-3:-1])

    def chain(self, mdp: MDP, later: Tensor, weights: Tensor) -> Kernel:
        """For a ball, that is the worst kernel in it."""
        states, successors = mdp.states, self._successors(mdp, 0)
        later = later.expand(*common_lead(later.shape[:-1], weights.shape[:-2]), -1)
        lead, values, parameter = self._grouped(mdp, successors, later, 0)
        members = member_numbers(lead, successors.own, mdp.device)
        by_pair = group(weights.flatten(-2), lead, successors.own).flatten(1)
        parts = []
        for part in successors.parts:
            rows = part()
            following = rows.following.expand_as(rows.chances)
            slopes = slope("risk", partial(self._of, rows, parameter), values[:, following])
            goes_on = following < values.shape[1] - 1
            shares = slopes * by_pair[:, rows.pairs, None] * goes_on
            state = rows.pairs.unsqueeze(-1) // mdp.actions
            first = members[:, state // states] * states
            kept = goes_on.expand_as(shares) if traced() else shares != 0
            entries = first + state % states, first + following % states, shares
            parts.append([x.expand_as(shares)[kept] for x in entries])
        sources, targets, shares = map(torch.cat, zip(*parts, strict=True))
        return Listed(sources, targets, shares, lead, states)

    @property
    def _leads(self) -> list[torch.Size]:
        return [table.shape[:-2] for table in self.tables]

    def _of(self, rows: Rows, parameter: Tensor | None, values: Tensor) -> Tensor:
        if parameter is None:
            return reduced("risk", self.measure, *torch.broadcast_tensors(rows.chances, values))
        each = parameter[:, rows.pairs] if parameter.ndim else parameter
        risks: Tensor = self.measure.of(rows.chances, values, each)
        return risks

    def _grouped(
        self, mdp: MDP, successors: Successors, later: Tensor, step: int
    ) -> tuple[tuple[int, ...], Tensor, Tensor | None]:
        """The leading axes, and the values and the parameter by the numbers that `Rows` use."""
        if self.ends is not None:
            pays = mdp.terminal | (step + 1 == mdp.horizon)
            later = later + self.ends.unsqueeze(-2) * pays
        own, parameter = successors.own, self.parameter
        lead = common_lead(later.shape[:-1], own)
        if parameter is not None and parameter.ndim:
            parameter = at_step(parameter, step)
            lead = common_lead(lead, parameter.shape[:-2])
            by_pair = parameter.expand(*lead, mdp.states, mdp.actions).flatten(-2)
            parameter = group(by_pair, lead, own).flatten(1)
        return lead, pad(group(later, lead, own).flatten(1), (0, 1)), parameter

    def _successors(self, mdp: MDP, step: int) -> Successors:
        if self._stationary is not None:
            return self._stationary
        stationary, kernel = mdp.kernel.steps == 1, mdp.kernel.at(step)
        used = ~mdp.unused(mdp.kernel.shape[:-1], mdp.device).to(mdp.device)
        if not stationary:
            return Successors(kernel, at_step(used, step))
        with torch.inference_mode(False), torch.enable_grad():  # they outlive the mode
            self._stationary = Successors(kernel, used)
        return self._stationary


def _parameter(measure: Measure, mdp: MDP) -> Tensor:
    parameter = torch.as_tensor(measure.parameter, dtype=mdp.dtype, device=mdp.device)
    if parameter.ndim == 0:
        return parameter
    sizes = (mdp.horizon or 1, mdp.states, mdp.actions)
    fits = all(x in (1, n) for x, n in zip(parameter.shape[::-1], sizes[::-1], strict=False))
    if parameter.ndim == 1 or not fits:
        raise InputError(
            f"{measure.name} must be a number, or broadcast to [..., {', '.join(map(str, sizes))}] "
            f"from two axes or more, not {list(parameter.shape)}"
        )
    broadcast(**{measure.name: parameter.shape[:-3]}, mdp=mdp.batch_shape)
    return parameter
