"""Input checks shared by every layer. Each failure names the argument and the first bad place."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch.tracing import traced, unwrapped

MAX_NUMBERS = 2**28
"""The largest array that is built from a size setting or a file: 2 GiB of float64."""
MAX_HORIZON = 2**24


class InputError(ValueError):
    """Bad input. The message is meant for the user as it stands."""


def as_tensor(name: str, value: Any) -> Tensor:
    """`value` as a dense real tensor. Tensors pass through; Python floats become float64."""
    if not isinstance(value, Tensor):
        try:
            value = torch.from_numpy(np.require(value, requirements=["C", "W"]))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} must be a rectangular array of numbers") from error
    if value.layout != torch.strided or value.is_complex():
        raise InputError(f"{name} must be a dense array of real numbers")
    tensor: Tensor = value
    return tensor


def by_number(name: str, value: Any) -> Any:
    """A pandas frame or series in the order of its labels, which must be an MDP's numbers."""
    if not hasattr(value, "sort_index"):
        return value
    for axis, labels in enumerate(value.axes):
        if set(labels) != set(range(len(labels))):
            raise InputError(
                f"{name} has labels such as {labels[0]!r}, and an MDP only numbers its states and "
                "actions: put it in their order, and pass its .to_numpy()"
            )
        value = value.sort_index(axis=axis)
    return value


def as_floats(name: str, value: Any) -> Tensor:
    """`value` as a floating-point tensor: its own dtype, or float64 if it has none."""
    tensor = as_tensor(name, value)
    return tensor if tensor.is_floating_point() else tensor.double()


def as_flags(name: str, value: Any) -> Tensor:
    """`value`, which holds booleans or only 0 and 1, as a bool tensor."""
    tensor = as_tensor(name, value)
    if tensor.dtype != torch.bool:
        refuse((tensor != 0) & (tensor != 1), name, "is not true or false", tensor)
    return tensor.bool()


def as_indices(name: str, value: Any, lowest: float = 0) -> Tensor:
    """`value`, which holds whole numbers from `lowest` up, as an int64 tensor."""
    tensor = as_tensor(name, value)
    indices = tensor.long()
    if tensor.is_floating_point():
        refuse(indices != tensor, name, "is not a whole number", tensor)
    refuse(indices < lowest, name, f"is below {lowest}", indices)
    return indices


def any_true(flags: Tensor) -> bool:
    """Whether any entry is true: under `vmap`, in any member of the batch."""
    return not flags.is_meta and bool(unwrapped(flags).any())


def first_true(flags: Tensor) -> list[int] | None:
    """The index of the first true entry, if there is one."""
    if not any_true(flags):
        return None
    position = int(unwrapped(flags.flatten().byte().argmax()).max())
    return [int(i) for i in np.unravel_index(position, flags.shape)]


def refuse(bad: Tensor, name: str, problem: str, values: Tensor | None = None) -> None:
    """Raise for the first true entry of `bad`, quoting the same entry of `values`."""
    index = first_true(bad)
    if index is not None:
        found = "" if values is None else quoted(values.expand_as(bad)[tuple(index)])
        raise InputError(f"{name}{index or ''} {problem}{found}")


def quoted(entry: Tensor) -> str:
    """A bad entry for the end of a message; nothing under `vmap`, where it is one of many."""
    entry = unwrapped(entry)
    return f": {entry.item():.9g}" if entry.numel() == 1 else ""


def invalid(values: Tensor, signed: bool) -> tuple[Tensor, str]:
    """Where `values` are not finite or, unless `signed`, negative; and that fault in words."""
    if signed:
        return ~values.isfinite(), "is not finite"
    return ~(values.isfinite() & (values >= 0)), "is negative or not finite"


def all_valid(values: Tensor, signed: bool) -> bool:
    """Whether nothing is `invalid`, in one pass and one synchronisation."""
    if values.is_meta or values.numel() == 0:
        return True
    extremes: list[float] = torch.stack(unwrapped(values.detach()).aminmax()).tolist()
    low, high = extremes
    return high < math.inf and (low > -math.inf if signed else low >= 0)


def check_entries(name: str, values: Tensor, signed: bool = False) -> None:
    """Refuse NaN, infinity and, unless `signed`, negative entries."""
    if not all_valid(values, signed):
        bad, problem = invalid(values, signed)
        refuse(bad, name, problem, values)


def sum_tolerance(dtype: torch.dtype) -> float:
    """How far a distribution's sum may be from one. Admits float32 data cast to float64."""
    return min(max(1e-5, 256 * torch.finfo(dtype).eps), 1e-2)


def check_sums(name: str, sums: Tensor, where: Tensor | bool = True) -> None:
    """Refuse rows, among those flagged by `where`, that do not sum to one."""
    off = (sums - 1).abs() > sum_tolerance(sums.dtype)
    refuse(off & where, name, "does not sum to one", sums)


def check_count(name: str, value: Any, lowest: int = 1) -> int:
    """`value` as an int, if it is a whole number from `lowest` up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < lowest:
        raise InputError(f"{name} must be a whole number of at least {lowest}, not {value!r}")
    return int(value)


def check_horizon(value: Any) -> int:
    """`value` as a number of steps that a plan can be made for."""
    if value is None:
        raise InputError("this needs a horizon: give a number of steps")
    if (horizon := check_count("horizon", value)) > MAX_HORIZON:
        raise InputError(f"a horizon of {horizon:,} is past the limit of {MAX_HORIZON:,} steps")
    return horizon


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number in [low, high]."""
    if isinstance(value, Tensor) and value.ndim == 0:
        if value.requires_grad:
            raise InputError(f"there is no gradient in the {name}: pass it as float({name})")
        value = value.item()
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        raise InputError(f"{name} must be a finite number{_bounds(low, high)}, not {value!r}")
    return float(value)


def check_setting(name: str, value: Any, low: float, high: float = math.inf) -> float | Tensor:
    """`check_range` for a number, or for an array of them.

    An array stays a tensor, unless it is one number that no gradient can reach.
    """
    if not isinstance(value, Tensor | np.ndarray | list | tuple):
        return check_range(name, value, low, high)
    values = as_floats(name, value)
    if values.ndim == 0 and not (values.requires_grad or traced()):
        return check_range(name, values.item(), low, high)
    inside = values.isfinite() & (values >= low) & (values <= high)
    refuse(~inside, name, f"is not a finite number{_bounds(low, high)}", values)
    return values


def _bounds(low: float, high: float) -> str:
    lower = f" from {low:g}" if math.isfinite(low) else ""
    return f"{lower} up to {high:g}" if math.isfinite(high) else lower


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_size(what: str, limit: int = MAX_NUMBERS, /, **axes: int) -> None:
    """Refuse, before it is allocated, an array with more than `limit` entries."""
    if math.prod(axes.values()) > limit:
        sizes = " x ".join(f"{size:,} {axis.replace('_', ' ')}" for axis, size in axes.items())
        raise InputError(f"{what} would hold {sizes}, past the limit of {limit:,} numbers")


def not_ours(path: object) -> InputError:
    """For a file that writing would replace."""
    return InputError(f"{path} exists, and is not one that orl wrote: move it, or write elsewhere")


def name_of(part: Any) -> str:
    """What a message calls a user's function, class or object."""
    part = part.func if isinstance(part, partial) else part
    return str(getattr(part, "__name__", type(part).__name__))


def broadcast(**shapes: Sequence[int]) -> torch.Size:
    """The common shape of the named batch shapes."""
    try:
        return torch.Size(np.broadcast_shapes(*shapes.values()))
    except ValueError:
        listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items() if shape)
        raise InputError(f"batch axes do not broadcast: {listed}") from None
