"""Calling and differentiating a user's risk or choice."""

from collections.abc import Callable

import torch
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.tracing import traced

NOT_FINITE = (
    "the risk or the choice gave a value that is not finite. A choice gets minus infinity for "
    "masked actions, and a risk may get successors of probability zero"
)


def reduced(name: str, function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """`function` of `arguments` [..., N], which must give a tensor [...]. It may change them."""
    shape = arguments[0].shape
    result = function(*(x.clone() for x in arguments))
    if not isinstance(result, Tensor) or result.shape != shape[:-1]:
        found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
        raise InputError(f"{name} must take {list(shape)} to {list(shape[:-1])}, not to {found}")
    return result.to(arguments[0].dtype)


def slope(name: str, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient [..., N] of each result of `function` in its own row of `x`, in any mode."""
    if traced():
        gradient: Tensor = torch.func.grad(lambda y: function(y).sum())(x)
        return gradient
    differentiable = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone() if differentiable and x.requires_grad else x.detach().clone().requires_grad_()
        total = function(x).sum()
        if not total.requires_grad:
            raise InputError(f"this needs the gradient of the {name}, and autograd finds none")
        return torch.autograd.grad(total, x, create_graph=differentiable, materialize_grads=True)[0]
