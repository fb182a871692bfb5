"""Work budgets, counted in operations so that results do not depend on the machine."""

from torch import Tensor

from orl_torch.checks import check_range
from orl_torch.metrics.comparison import Comparison

DEFAULT_BUDGET = 1e10
"""Multiply-adds, or their worth in other work: a few seconds on two cores."""

BATCH_NUMBERS = 2**23
"""The size of the largest array in a batch of candidates."""

STEP_OVERHEAD = 5e5
"""What the interpreter costs a step of a sweep, whatever its size."""


class Budget:
    """Work left to spend. It only ever cuts a fixed sequence short, so more never does worse."""

    def __init__(self, work: float) -> None:
        self.left = check_range("budget", work, 0)

    def spend(self, work: float) -> bool:
        """Charge `work`; false from the first time that it cannot be paid."""
        self.left -= work
        return self.left >= 0


def step_cost(pair: Comparison) -> float:
    """One backup in both MDPs, for one policy or reward."""
    kernels = (pair.true.kernel, pair.fitted.kernel)
    stored = sum(tensor.numel() / kernel.steps for kernel in kernels for tensor in kernel.tensors)
    return stored + 50 * pair.states * pair.actions


def sweep_cost(pair: Comparison, batch: int) -> float:
    """One sweep through both MDPs with `batch` policies or rewards."""
    return pair.horizon * (batch * step_cost(pair) + STEP_OVERHEAD)


def batch_size(pair: Comparison) -> int:
    """How many policies or rewards to hold at once."""
    return max(1, BATCH_NUMBERS // ((pair.true.horizon or 1) * pair.states * pair.actions))


def chunks(pair: Comparison, tasks: Tensor) -> tuple[Tensor, ...]:
    """Given `tasks` in batches. No budget counts these, so they can fill groups of eight."""
    size = 2 * batch_size(pair)
    parts: tuple[Tensor, ...] = tasks.split(size if size < 8 else size - size % 8)
    return parts
