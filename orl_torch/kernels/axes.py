"""Indexing and contraction over leading axes that broadcast."""

from collections.abc import Sequence

import torch
from torch import Tensor


def at_step(tensor: Tensor, step: int | None, trailing: int = 2) -> Tensor:
    """One step of a tensor whose axis T, if any, precedes `trailing` axes. None keeps all."""
    axis = -trailing - 1
    if step is None or tensor.ndim <= trailing or tensor.shape[axis] == 1:
        return tensor
    return tensor.narrow(axis, step, 1)


def with_axes(setting: float | Tensor, axes: int) -> float | Tensor:
    """A number as it is, or a batch of them [...] with `axes` more of size one."""
    return setting[(..., *(None,) * axes)] if isinstance(setting, Tensor) else setting


def as_tasks(table: Tensor) -> Tensor:
    """[S, A] or [..., T, S, A] as [tasks, T, S, A]."""
    return table.flatten(0, -4) if table.ndim > 3 else table.reshape(1, -1, *table.shape[-2:])


def align(index: Sequence[Tensor], shape: Sequence[int]) -> tuple[Tensor, ...]:
    """`index` fitted to `shape` from the right, as broadcasting would read it."""
    pairs = zip(index[len(index) - len(shape) :], shape, strict=True)
    return tuple(i if size > 1 else torch.zeros_like(i) for i, size in pairs)


def ravel(index: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Positions in a flattened array of size `shape`."""
    position = index[0]
    for i, size in zip(index[1:], shape[1:], strict=True):
        position = position * size + i
    return position


def find(keys: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
    """The `values` stored under the sorted `keys` for each of `wanted`; zero where absent."""
    if len(keys) == 0:
        return values.new_zeros(wanted.shape)
    position = torch.searchsorted(keys, wanted.contiguous()).clamp(max=len(keys) - 1)
    return values[position] * (keys[position] == wanted)


def group(tensor: Tensor, lead: Sequence[int], own: Sequence[int]) -> Tensor:
    """[..., N], broadcast to `lead`, as [shared, blocks, N].

    The blocks run over an operator's `own` leading axes. All other axes share one block, so
    they become the columns of one matrix product and the operator is never repeated.
    """
    tensor = tensor.expand(*lead, tensor.shape[-1]).movedim(*_moves(own))
    return tensor.reshape(-1, torch.Size(own).numel(), tensor.shape[-1])


def ungroup(tensor: Tensor, lead: Sequence[int], own: Sequence[int]) -> Tensor:
    """The inverse of `group`: [shared, blocks, N] to [*lead, N]."""
    source, target = _moves(own)
    shared = [size for axis, size in enumerate(lead, -len(lead) - 1) if axis not in source]
    blocks = [size for size in own if size > 1]
    return tensor.reshape(*shared, *blocks, tensor.shape[-1]).movedim(target, source)


def _moves(own: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    source = tuple(axis for axis, size in enumerate(own, -len(own) - 1) if size > 1)
    return source, tuple(range(-len(source) - 1, -1))


def common_lead(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The broadcast of shapes that are known to agree; cheap enough for every step of a loop."""
    if len(given := {tuple(shape) for shape in shapes if shape}) <= 1:
        return next(iter(given), ())
    ndim = max(map(len, shapes))
    padded = [(1,) * (ndim - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(map(max, zip(*padded, strict=True)))


def summed_outer(left: Tensor, right: Tensor, own: Sequence[int]) -> Tensor:
    """Outer products of [..., M] and [..., N], summed down to [*own, M, N] in one product."""
    lead = common_lead(left.shape[:-1], right.shape[:-1], own)
    outer = group(left, lead, own).permute(1, 2, 0) @ group(right, lead, own).transpose(0, 1)
    return outer.reshape(*own, *outer.shape[-2:])
