"""The loops over trees and rows, for Numba.

The last axis holds one regression for each of `lanes`: a tuple, so that its length is compiled in.
"""

from typing import Any

from orl_torch.planning.backends.numba.jit import loop

__all__ = ["add_up", "boost", "descend", "loop"]


def descend(x: Any, feature: Any, threshold: Any, leaves: Any, lanes: Any) -> None:
    """Level by level, so that no row waits for its own last comparison."""
    inner = feature.shape[1]
    for tree in range(len(feature)):
        width = 1
        while width <= inner:
            for row in range(len(x)):
                node = width - 1 + leaves[tree, row]
                right = x[row, feature[tree, node]] > threshold[tree, node]
                leaves[tree, row] = 2 * leaves[tree, row] + right
            width *= 2


def add_up(leaves: Any, values: Any, total: Any, lanes: Any) -> None:
    for tree in range(len(leaves)):
        for row in range(len(total)):
            leaf = leaves[tree, row]
            for p in range(len(lanes)):
                total[row, p] += values[tree, leaf, p]


def boost(leaves: Any, residuals: Any, values: Any, rates: Any, lanes: Any) -> None:
    for tree in range(len(leaves)):
        for row in range(len(residuals)):
            leaf = leaves[tree, row]
            for p in range(len(lanes)):
                values[tree, leaf, p] += residuals[row, p]
        for leaf in range(values.shape[1]):
            for p in range(len(lanes)):
                values[tree, leaf, p] *= rates[tree, leaf]
        for row in range(len(residuals)):
            leaf = leaves[tree, row]
            for p in range(len(lanes)):
                residuals[row, p] -= values[tree, leaf, p]
