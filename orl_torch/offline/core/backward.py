"""The one backward recursion, which planning, evaluation and bounds all run."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from torch import Tensor

Q = TypeVar("Q")


def backward(
    steps: range,
    terminal: Tensor,
    backup: Callable[[int, Tensor], Q],
    value: Callable[[int, Q], Tensor],
) -> Iterator[tuple[int, Q, Tensor]]:
    """Q_h = backup(h, V_(h+1)) and V_h = value(h, Q_h), from the last of the `steps` to the first.

    Args:
        terminal: the values after the last step.

    Yields:
        h, Q_h and V_h.
    """
    v = terminal
    for step in reversed(steps):
        q = backup(step, v)
        v = value(step, q)
        yield step, q, v


def sweep(
    steps: range,
    terminal: Tensor,
    backup: Callable[[int, Tensor], Q],
    value: Callable[[int, Q], Tensor],
) -> Tensor:
    """Run `backward` to its end, and give the first step's values; `terminal` if there is none."""
    last = deque(backward(steps, terminal, backup, value), maxlen=1)
    return last[0][2] if last else terminal
