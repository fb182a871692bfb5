"""scikit-learn's boosted trees, stopped by the rows that were kept back."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

RATE, DAMPING, MIN_ROWS = 0.1, 5.0, 5
ROWS_FOR_THREADS = 10**5


def boosted(
    kind: str, x: Tensor, y: Tensor, training: Tensor, checking: Tensor, **options: Any
) -> tuple[Any, int]:
    """A fitted "Regressor" or "Classifier", and the rounds that suit the `checking` rows best."""
    from sklearn import ensemble

    shared = {"learning_rate": RATE, "l2_regularization": DAMPING, "max_bins": 64, "tol": 1e-12}
    trees = getattr(ensemble, f"HistGradientBoosting{kind}")(
        early_stopping=True, random_state=0, **shared | options
    )
    rows, checked = ((x[own].numpy(), y[own].numpy()) for own in (training, checking))
    trees.fit(*rows, X_val=checked[0], y_val=checked[1])
    return trees, max(1, int(np.argmax(trees.validation_score_)))


@contextmanager
def threads_for(rows: int) -> Iterator[None]:
    """On a small log, the libraries' threads only wait for each other."""
    import sklearn.ensemble  # noqa: F401  (its thread pools must exist to be limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, None if rows < ROWS_FOR_THREADS else "blas"):
        yield
