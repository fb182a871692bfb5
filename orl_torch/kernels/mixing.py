"""Other forms of a kernel: its rows mixed by a policy, or its entries as one sparse table."""

import torch
from torch import Tensor

from orl_torch.kernels.axes import common_lead, group
from orl_torch.kernels.base import Kernel
from orl_torch.kernels.dense import DenseKernel
from orl_torch.kernels.function import FunctionKernel
from orl_torch.kernels.listed import Listed
from orl_torch.kernels.low_rank import LowRankKernel
from orl_torch.kernels.scaled import ScaledKernel
from orl_torch.kernels.sparse import SparseKernel
from orl_torch.kernels.sum import SumKernel
from orl_torch.tracing import traced

KEPT_BY_PAIR, ALWAYS_KEPT, MOST_KEPT = 4, 2**24, 2**26
"""One policy's rows of a `FunctionKernel` are kept if they have so many entries for each pair of
the kernel, or no more than the second number; never with more than the third.
"""


def mixed(kernel: Kernel, weights: Tensor) -> Kernel:
    """sum_a weights[s, a] P(. | s, a), as a kernel with one action, in the cheapest form known.

    `weights` are [..., T, S, A]. The result need not be differentiable.
    """
    if type(kernel) is DenseKernel:
        return DenseKernel(weights.unsqueeze(-2) @ kernel.table)
    if type(kernel) is LowRankKernel:
        return LowRankKernel(weights.unsqueeze(-2) @ kernel.weights, kernel.basis)
    if type(kernel) is ScaledKernel:
        scaled = weights * kernel.weights
        return mixed(kernel.rows, scaled.sum_to_size(*scaled.shape[:-1], kernel.rows.actions))
    if type(kernel) is SumKernel:
        return SumKernel(*(mixed(term, weights) for term in kernel.terms))
    if type(kernel) is SparseKernel and not traced():
        return _mixed_sparse(kernel, weights)
    if type(kernel) is FunctionKernel and not traced() and weights.shape[:-2].numel() == 1:
        return _mixed_function(kernel, weights.view(weights.shape[-2:]))
    return _Mixed(kernel, weights)


def as_sparse(kernel: Kernel) -> SparseKernel | None:
    """The same kernel, differentiably; None unless it is made of sparse ones."""
    if type(kernel) is SparseKernel:
        return kernel
    if type(kernel) is ScaledKernel and (rows := as_sparse(kernel.rows)) is not None:
        keys, values = _expanded(rows, kernel.shape)
        weights = kernel.weights.expand(kernel.shape[:-1]).flatten()
        return SparseKernel(keys, values * weights[keys // kernel.states], kernel.shape)
    if type(kernel) is SumKernel:
        terms = [x for x in map(as_sparse, kernel.terms) if x is not None]
        if len(terms) == len(kernel.terms):
            each = zip(*(_expanded(term, kernel.shape) for term in terms), strict=True)
            keys, values = map(torch.cat, each)
            return SparseKernel(keys, values, kernel.shape)
    return None


def member_numbers(lead: tuple[int, ...], own: torch.Size, device: torch.device) -> Tensor:
    """Where each of `group`'s [shared, blocks] lies in the flattened `lead`."""
    numbers = torch.arange(torch.Size(lead).numel(), device=device)
    return group(numbers.view(*lead, 1), lead, own).squeeze(-1)


def _expanded(kernel: SparseKernel, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """The keys and the values of `kernel`, broadcast to `shape`."""
    states, actions = shape[-3:-1]
    state, action, following = kernel.index[-3:]
    members = member_numbers(shape[:-3], kernel.shape[:-3], kernel.device)
    member = members[:, kernel.keys // kernel.shape[-3:].numel()]
    if kernel.actions < actions:
        action = torch.arange(actions, device=kernel.device).view(-1, 1, 1)
    keys = ((member * states + state) * actions + action) * states + following
    return keys.flatten(), kernel.values.expand_as(keys).flatten()


def _mixed_sparse(kernel: SparseKernel, weights: Tensor) -> Kernel:
    states, own = kernel.states, kernel.shape[:-3]
    lead = common_lead(weights.shape[:-2], own)
    rows = kernel.keys // states
    by_entry = group(weights.flatten(-2), lead, own).flatten(1)[:, rows]
    shared, entry = by_entry.nonzero(as_tuple=True)
    state = rows[entry] // kernel.actions
    member = member_numbers(lead, own, kernel.device)[shared, state // states]
    first, following = member * states, kernel.keys[entry] % states
    values = by_entry[shared, entry] * kernel.values[entry]
    return Listed(first + state % states, first + following, values, lead, states)


def _mixed_function(kernel: FunctionKernel, weights: Tensor) -> Kernel:
    """Only the pairs with weight are computed. Successive events with one next state are merged."""
    parts, count = [], 0
    most = min(max(KEPT_BY_PAIR * weights.numel(), ALWAYS_KEPT), MOST_KEPT)
    for pairs in kernel.runs(weights.nonzero()):
        states, actions = pairs.T
        following, chances = kernel.outcomes(states, actions)
        cells = (states.view(-1, 1, 1) * kernel.states + following).flatten()
        shares = (weights[states, actions].view(-1, 1, 1) * chances).expand_as(following)
        cells, slot = torch.unique_consecutive(cells, return_inverse=True)
        values = shares.new_zeros(len(cells)).index_add_(0, slot, shares.flatten())
        rows = cells // kernel.states
        parts.append((rows.int(), (cells - rows * kernel.states).int(), values))
        if (count := count + len(cells)) > most:
            return _on_demand(kernel, weights)
    rows, columns, values = map(torch.cat, zip(*parts, strict=True))
    return Listed(rows, columns, values, (), kernel.states)


def _on_demand(kernel: FunctionKernel, weights: Tensor) -> Kernel:
    if (weights != 0).sum(-1).max() > 1:
        return _Mixed(kernel, weights)
    taken = weights.abs().argmax(-1)
    return ScaledKernel(weights.sum(-1, keepdim=True), kernel.taking(taken))


class _Mixed(Kernel):
    def __init__(self, kernel: Kernel, weights: Tensor) -> None:
        self.weights = weights
        self.kernel = kernel
        lead = common_lead(weights.shape[:-2], kernel.shape[:-3])
        self.shape = torch.Size([*lead, kernel.states, 1, kernel.states])

    def expect(self, values: Tensor) -> Tensor:
        return (self.weights * self.kernel.expect(values)).sum(-1, keepdim=True)

    def push(self, visits: Tensor) -> Tensor:
        return self.kernel.push(visits * self.weights)
