"""Ridge regression that chooses its own penalty."""

import torch
from torch import Tensor

PENALTIES = 10 ** torch.arange(-2, 6, 0.5, dtype=torch.float64)
WARINESS = 1.2
"""Each degree of freedom counts for so many, since plain cross-validation tends to overfit."""
INTERCEPT = 10.0
"""The constant input. It is large, so that the penalty hardly touches it."""


class Ridge:
    """For inputs F [N, d], given as their `gram` F'F and the number of `rows`."""

    def __init__(self, gram: Tensor, rows: int) -> None:
        strengths, self.axes = torch.linalg.eigh(gram)
        self.strengths = strengths.clamp(min=0)
        self.inverse = 1 / (self.strengths + PENALTIES.unsqueeze(-1))
        free = 1 - WARINESS * (self.inverse @ self.strengths) / max(1, rows)
        self.inflation = free.clamp(min=1e-6).unsqueeze(-1) ** -2

    def solve(self, moments: Tensor, squares: Tensor, easing: int = 0) -> Tensor:
        """Coefficients [d, P] from F'y [d, P] and y'y [P], by generalised cross-validation.

        `easing` lowers the penalty that it chose by so many half powers of ten.
        """
        along = self.axes.T @ moments
        explained = (self.inverse * (2 - self.strengths * self.inverse)) @ along.square()
        errors = (squares - explained).maximum(1e-12 * squares) * self.inflation
        best = (errors.argmin(0) - easing).clamp(min=0)
        coefficients: Tensor = self.axes @ (along * self.inverse[best].T)
        return coefficients


class Regression:
    """The same for `inputs` [N, d] that are at hand."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs, self.ridge = inputs, Ridge(inputs.T @ inputs, len(inputs))

    def fit(self, y: Tensor, easing: int = 0) -> tuple[Tensor, Tensor]:
        """Coefficients [d, ...] for `y` [N] or [N, P], and the residuals."""
        columns = y.unsqueeze(-1) if y.ndim == 1 else y
        found = self.ridge.solve(self.inputs.T @ columns, columns.square().sum(0), easing)
        found = found[:, 0] if y.ndim == 1 else found
        return found, y - self.inputs @ found


def with_intercept(x: Tensor) -> Tensor:
    """[N, d + 1] in float64."""
    return torch.nn.functional.pad(x.double(), (0, 1), value=INTERCEPT)
