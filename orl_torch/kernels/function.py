"""A kernel given by a function, whose table is never built."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from orl_torch.checks import (
    InputError,
    all_valid,
    check_count,
    check_size,
    first_true,
    invalid,
    quoted,
)
from orl_torch.kernels.base import Kernel, Sampler
from orl_torch.kernels.categorical import DenseCategorical
from orl_torch.kernels.sparse import SparseKernel
from orl_torch.modes import full_precision
from orl_torch.tracing import row_by_row, traced

Step = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Any]]

ON_A_CPU = 2**20
ON_A_GPU = 2**25
"""The outcomes that are computed at once."""

RECOMPUTED_PARTS = 8
"""Under autograd a part is so many times as large. Each one leaves small arrays behind, and those
would fragment the memory that parts of the usual size reuse.
"""


class FunctionKernel(Kernel):
    """P(s' | s, a) = the sum of p over the events e for which step(s, a, e) = (s', p).

    Args:
        step: takes int64 tensors of states, actions and events, and gives each one's next state
            and probability, elementwise. Gradients reach the tensors that it closes over.
        states, actions, events: S, A and E.
        device: where the kernel is. `step` must take tensors that are there.

    A product costs S * A * E, and is taken a few states at a time, so memory grows with S * A.
    """

    def __init__(
        self, step: Step, states: int, actions: int, events: int, device: Any = "cpu"
    ) -> None:
        states, actions = check_count("states", states), check_count("actions", actions)
        check_size("the action values", states=states, actions=actions)
        self.step = step
        self.events = check_count("events", events)
        self.shape = torch.Size([states, actions, states])
        self._call, dtype = self._calling(torch.device(device))
        self._empty = torch.empty(0, dtype=dtype, device=device)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """One without entries, which carries the dtype and the device."""
        return (self._empty,)

    def outcomes(self, states: Tensor, actions: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The next states [N, A, E] of `states` [N], and probabilities that broadcast to that.

        With one of `actions` [N] for each state, A is 1.
        """
        following, chances = self._call(self.step, *self._grid(states, actions))
        shape = len(states), self.actions if actions is None else 1, self.events
        return following.to(self.device).expand(shape), chances.to(self.device, self.dtype)

    def parts(self, copies: float = 1) -> tuple[Tensor, ...]:
        """The states, in runs so short that `copies` of their outcomes can be held."""
        length = self._at_once // (self.actions * self.events * copies)
        return torch.split(torch.arange(self.states, device=self.device), max(1, int(length)))

    def runs(self, pairs: Tensor) -> tuple[Tensor, ...]:
        """`pairs` [N, ...], in runs so short that their outcomes can be held."""
        return torch.split(pairs, max(1, self._at_once // self.events))

    def taking(self, actions: Tensor) -> "FunctionKernel":
        """With one action, which is that of `actions` [S] in each state."""
        other, actions = copy.copy(self), actions.to(self._call.device)
        other.step = lambda state, _, event: self.step(state, actions[state], event)
        other.shape = torch.Size([self.states, 1, self.states])
        return other

    @property
    def is_trained(self) -> bool:
        """Whether autograd follows a tensor that `step` closes over."""
        first = torch.arange(1, device=self.device)
        return torch.is_grad_enabled() and self.outcomes(first)[1].requires_grad

    def expect(self, values: Tensor) -> Tensor:
        if values.requires_grad and not (traced() or self.is_trained):
            product: Tensor = _Product.apply(values, self, False)  # type: ignore[no-untyped-call]
            return product
        return self._expect(values)

    def push(self, visits: Tensor) -> Tensor:
        if traced() or self.is_trained:
            return self._push(visits)
        product: Tensor = _Product.apply(visits, self, True)  # type: ignore[no-untyped-call]
        return product

    def _expect(self, values: Tensor) -> Tensor:
        def of(states: Tensor) -> Tensor:
            following, chances = self.outcomes(states)
            index = following.flatten().expand(*values.shape[:-1], -1)
            reached = values.gather(-1, index)  # which uses threads, unlike `index_select`
            reached = reached.view(*values.shape[:-1], *following.shape)
            if chances.shape[-1:] == (self.events,) == (chances.numel(),):
                return reached @ chances.flatten()
            return (reached * chances).sum(-1)

        return self._joined(of, values.shape[:-1])

    def _push(self, visits: Tensor) -> Tensor:
        def of(states: Tensor) -> Tensor:
            following, chances = self.outcomes(states)
            moved = visits[..., states, :, None] * chances.expand_as(following)
            mass = moved.new_zeros(*visits.shape[:-2], self.states)
            return mass.index_add(-1, following.flatten(), moved.flatten(-3))

        return reduce(torch.add, (mass for _, mass in self._each(of, visits.shape[:-2])))

    def _each(
        self, function: Callable[[Tensor], Tensor], batch: torch.Size
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each of `parts` with its `function`, which autograd computes again when it needs it."""
        parts = self.parts(batch.numel())
        if len(parts) > 1 and not traced() and self.is_trained:
            function = partial(checkpoint, function, use_reentrant=False)
            parts = self.parts(batch.numel() / RECOMPUTED_PARTS)
        return ((states, function(states)) for states in parts)

    def _joined(self, function: Callable[[Tensor], Tensor], batch: torch.Size) -> Tensor:
        """[*batch, S, A], from the `function` of each part."""
        if traced() or self.is_trained:
            return torch.cat([part for _, part in self._each(function, batch)], -2)
        table = self._empty.new_empty(*batch, *self.shape[:-1])
        for states, part in self._each(function, batch):
            table[..., states, :] = part
        return table

    def mass(self) -> Tensor:
        def of(states: Tensor) -> Tensor:
            following, chances = self.outcomes(states)
            sums = chances.expand(*chances.shape[:-1], self.events).sum(-1)
            return sums.expand(following.shape[:-1])

        return self._joined(of, torch.Size())

    def to_dense(self) -> Tensor:
        check_size(
            "the table of a FunctionKernel", pairs=self.shape[:-1].numel(), states=self.states
        )

        def of(states: Tensor) -> Tensor:
            following, chances = self.outcomes(states)
            rows = chances.new_zeros(len(states), self.actions, self.states)
            return rows.scatter_add(-1, following, chances.expand_as(following))

        return torch.cat([of(states) for states in self.parts()])

    def to_sparse(self) -> SparseKernel:
        """The same kernel, stored as its entries."""
        check_size("the entries", pairs=self.shape[:-1].numel(), events=self.events)
        following, chances = self.outcomes(torch.arange(self.states, device=self.device))
        pairs = torch.arange(self.shape[:-1].numel(), device=self.device).view(self.states, -1, 1)
        keys = pairs * self.states + following
        return SparseKernel(keys.flatten(), chances.expand_as(keys).flatten(), self.shape)

    def entries(self, *index: Tensor) -> Tensor:
        wanted = torch.stack(torch.broadcast_tensors(*index[-3:]), -1)
        sums = []
        for part in self.runs(wanted.view(-1, 3)):
            following, chances = self.outcomes(part[:, 0], part[:, 1])
            sums.append((chances * (following == part[:, 2, None, None])).sum((1, 2)))
        return torch.cat(sums).view(wanted.shape[:-1])

    def sampler(self) -> Sampler:
        def draw(rows: Tensor, generator: torch.Generator) -> Tensor:
            following, chances = self.outcomes(rows // self.actions, rows % self.actions)
            each = torch.arange(len(rows), device=self.device)
            return following[
                each, 0, DenseCategorical(chances.expand_as(following))(each, generator)
            ]

        return lambda rows, generator: torch.cat([draw(x, generator) for x in self.runs(rows)])

    def map(self, convert: Callable[[Tensor], Tensor]) -> Kernel:
        other = copy.copy(self)
        other._empty = convert(self._empty)
        if other.device != self.device:
            with suppress(RuntimeError):  # it closes over tensors, so it stays with them
                other._call = self._calling(other.device)[0]
        return other

    def check(self, name: str, signed: bool = False) -> None:
        for states in self.parts():
            following, chances = self.outcomes(states)
            lowest, highest = following.aminmax()
            if lowest >= 0 and highest < self.states and all_valid(chances, signed):
                continue
            outside = (following < 0) | (following >= self.states)
            faults = (
                ("next state", following, outside, f"is not from 0 to {self.states - 1}"),
                ("probability", chances, *invalid(chances, signed)),
            )
            for what, values, bad, problem in faults:
                if (at := first_true(bad.expand_as(following))) is not None:
                    call = f"step({int(states[at[0]])}, {at[1]}, {at[2]})"
                    value = quoted(values.expand_as(following)[tuple(at)])
                    raise InputError(f"{name}: {call} gives a {what} that {problem}{value}")

    @property
    def _at_once(self) -> int:
        return ON_A_CPU if self.device.type == "cpu" else ON_A_GPU

    def _grid(self, states: Tensor, actions: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        if actions is None:
            actions = torch.arange(self.actions, device=states.device).view(1, -1, 1)
        else:
            actions = actions.view(-1, 1, 1)
        events = torch.arange(self.events, device=states.device)
        return states.view(-1, 1, 1), actions, events.view(1, 1, -1)

    @torch.no_grad()
    def _calling(self, device: torch.device) -> tuple["_Call", torch.dtype]:
        """How `step` can be called on `device`, and the dtype of its probabilities.

        Arguments that only broadcast spare it what does not depend on all three, which is often
        most of its work. So it gets those if they give what equal shapes give on a few states.
        """
        states = torch.linspace(0, self.states - 1, 5, dtype=torch.float64).long().to(device)
        grid = self._grid(states, None)
        flat, broadcast = _Call(device, False), _Call(device, True)
        expected = flat(self.step, *grid)
        with suppress(RuntimeError, IndexError, ValueError, TypeError):
            pairs = zip(broadcast(self.step, *grid), expected, strict=True)
            if all(x.expand_as(y).equal(y) for x, y in pairs):
                return broadcast, expected[1].dtype
        return flat, expected[1].dtype


class _Call(NamedTuple):
    """Calls a step function on `device`, with arguments that `broadcast` or else with vectors."""

    device: torch.device
    broadcast: bool

    def __call__(self, step: Step, *grid: Tensor) -> tuple[Tensor, Tensor]:
        arguments = [x.to(self.device) for x in grid]
        if self.broadcast:
            return self._checked(step(*(x.clone() for x in arguments)))
        shape = torch.broadcast_shapes(*(x.shape for x in grid))
        results = self._checked(step(*(x.expand(shape).flatten().clone() for x in arguments)))
        if any(x.numel() not in (1, shape.numel()) for x in results):
            raise InputError("step must give one next state and one probability for each argument")
        following, chances = (x.flatten().expand(shape.numel()).view(shape) for x in results)
        return following, chances

    def _checked(self, result: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError("step must give two things: the next states and their probabilities")
        following, chances = result
        following = torch.as_tensor(following)
        if following.is_floating_point():
            raise InputError(f"step must give next states as integers, not as {following.dtype}")
        if not (isinstance(chances, Tensor) and chances.is_floating_point()):
            chances = torch.as_tensor(chances, dtype=torch.float64, device=self.device)
        return following.long(), chances


class _Product(torch.autograd.Function):
    """`expect` or `push` in a constant kernel. Each is the other's gradient, so nothing is kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: FunctionKernel, transposed: bool) -> Tensor:
        ctx.other = kernel.expect if transposed else kernel.push
        return kernel._push(x) if transposed else kernel._expect(x)

    @staticmethod
    @row_by_row
    @full_precision
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.other(grad), None, None
