"""When to stop, and what is then known.

If a backup T shrinks differences by a factor beta, then |V - V*| <= |TV - V| / (1 - beta). The
factor 1 / (1 - beta) is called `steps` here: without a discount, the expected steps to the end
take its place. Everything is a float, or a tensor with one entry for each member of a batch.
"""

from typing import Any, NamedTuple

ACCURACY = 1e-12
"""The bound that is aimed at by default, relative to the largest value."""

TIE_LOSS = 1e-10
"""The share of the values on its way that a policy may lose, by taking near ties as ties."""


class Certificate(NamedTuple):
    """`residual` is max |TV - V|, and `size` the largest value. `eps` is that of their dtype."""

    residual: Any
    size: Any
    steps: Any
    eps: float
    tolerance: float | None

    @property
    def rounding(self) -> Any:
        """What rounding may hide in the residual."""
        return 4 * self.eps * self.size

    @property
    def bound(self) -> Any:
        """On max |V - V*|."""
        return (self.residual + self.rounding) * self.steps

    @property
    def wanted(self) -> Any:
        return ACCURACY * self.size if self.tolerance is None else self.tolerance

    @property
    def aim(self) -> Any:
        """A residual that is small enough to stop at, with room to spare."""
        return (self.wanted / self.steps + self.rounding) / 4

    def suffices(self, earlier: Any) -> Any:
        """Whether the bound is as wanted, or rounding keeps the residual from falling further."""
        stalled = (self.residual <= 64 * self.rounding) & (self.residual > earlier / 2)
        return (self.bound <= self.wanted) | (self.residual <= self.rounding) | stalled

    def tie_width(self, values: Any) -> Any:
        """For each state, whose value has the size of `values` [..., S].

        Equal action values can differ by twice the bound. This is about that, but below the
        width at which a policy would lose too much.
        """
        error, affordable = 4 * self.bound, TIE_LOSS * values / self.steps
        return 8 * self.eps * values + affordable * (error / (error + affordable + 1e-300))
