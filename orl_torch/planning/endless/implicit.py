"""Gradients of a fixed point, without unrolling the iteration that found it."""

from collections.abc import Callable

from torch import Tensor


def implicit(
    x: Tensor, step: Callable[[Tensor], Tensor], solve: Callable[[Tensor], Tensor]
) -> Tensor:
    """The constant `x` = step(x), with the first and second derivatives of that fixed point.

    `solve` applies (I - d step / dx)^-1, as a constant. Each step of Newton's method with it makes
    one more order of derivatives exact. Both steps have a size of zero, so `x` stays as it is.
    """
    change = x.new_zeros(())
    for _ in range(2):
        moved = step(x + change)
        change = change + solve(moved - moved.detach() - change)
    # The last term is zero up to third derivatives. Those would be wrong, and it makes them NaN.
    return x + change + change**2.5
