"""scikit-learn's boosted trees as plain tensors, which can be stored, and refitted cheaply."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from orl_torch.checks import InputError

DEPTH = 4
LEAVES = 2**DEPTH
LANES = 8
"""The most regressions that share a pass."""


@dataclass(frozen=True)
class Forest:
    """T complete trees [T, 15]. Node n goes to 2n + 1 if x[feature] <= threshold, else 2n + 2."""

    feature: Tensor
    threshold: Tensor

    @classmethod
    def of(cls, boosted: Any, rounds: int, output: int = 0) -> tuple["Forest", Tensor]:
        """The first `rounds` trees of a HistGradientBoosting model, and their values [T, 16]."""
        trees = [predictors[output].nodes for predictors in boosted._predictors[:rounds]]
        nodes, sizes = np.concatenate(trees), list(map(len, trees))
        roots = np.cumsum([0, *sizes[:-1]])[:, None]
        here, levels = roots, []
        for _ in range(DEPTH):  # a shallower leaf stands for the nodes below it
            levels.append(level := nodes[here])
            sides = (np.where(level["is_leaf"], here, roots + level[x]) for x in ("left", "right"))
            here = np.stack(list(sides), -1).reshape(len(trees), -1)
        inner = np.hstack(levels)
        threshold = np.where(inner["is_leaf"], np.inf, inner["num_threshold"])
        forest = cls(torch.tensor(inner["feature_idx"].astype(int)), torch.tensor(threshold))
        return forest, torch.tensor(nodes[here]["value"].copy())

    @classmethod
    def empty(cls) -> "Forest":
        return cls(torch.zeros(0, LEAVES - 1).long(), torch.zeros(0, LEAVES - 1).double())

    def leaves(self, x: Tensor) -> Tensor:
        """The leaf [T, N] that each row of `x` [N, D] falls into."""
        shaped = self.feature.shape == self.threshold.shape == (len(self.feature), LEAVES - 1)
        if not shaped or ((self.feature < 0) | (self.feature >= x.shape[1])).any():
            raise InputError("its trees do not fit its inputs")  # compiled loops check no index
        found = torch.zeros(len(self.feature), len(x), dtype=torch.uint8)
        _run("descend", 1, x.float(), self.feature.long(), self.threshold.double(), found)
        return found

    def __call__(self, x: Tensor, values: Tensor) -> Tensor:
        """The sum over the trees [N], given their leaves' `values` [T, 16]."""
        return torch.cat([total(self.leaves(part), values) for part in x.split(2**13)])


def total(leaves: Tensor, values: Tensor) -> Tensor:
    """The sum [N, ...] of the `values` [T, 16] or [T, 16, P] at `leaves` [T, N]."""
    if values.ndim == 2:
        return total(leaves, values.unsqueeze(-1))[:, 0]
    if values.shape[:-1] != (len(leaves), LEAVES):
        raise InputError("its trees do not fit their values")
    wide = _in_lanes(values)
    found = wide.new_zeros(leaves.shape[1], wide.shape[-1])
    _run("add_up", wide.shape[-1], leaves, wide, found)
    return found[:, : values.shape[-1]]


def leaf_sizes(leaves: Tensor) -> Tensor:
    """The rows [T, 16] in each leaf."""
    sizes = [np.bincount(own, minlength=LEAVES) for own in leaves.numpy()]
    return torch.tensor(np.array(sizes), dtype=torch.float64).view(-1, LEAVES)


def refit(residuals: Tensor, leaves: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
    """Boosting with the splits held fixed: values [T, 16, P], and the `residuals` [N, P] left.

    Tree by tree, each leaf takes its residuals' sum times its entry of `rates` [T, 16].
    """
    left, count = _in_lanes(residuals), residuals.shape[1]
    values = left.new_zeros(len(leaves), LEAVES, left.shape[1])
    _run("boost", left.shape[1], leaves, left, values, rates)
    return values[..., :count], left[:, :count]


def _in_lanes(values: Tensor) -> Tensor:
    """A copy with one lane or with all, so that there are only two loops to compile."""
    count = values.shape[-1]
    return pad(values.double(), (0, 0 if count == 1 else LANES - count)).contiguous()


def _run(name: str, lanes: int, *tensors: Tensor) -> None:
    from orl_torch.models.observed import compiled  # only those who use trees wait for Numba

    arrays = (x.contiguous().numpy() for x in tensors)
    compiled.loop(getattr(compiled, name), lanes)(*arrays, (0,) * lanes)
