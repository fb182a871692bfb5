"""Intervals that hold together, by the largest of their standardised errors."""

import torch

from orl_torch.offline.inference.scores import Scored

NORMAL_DRAWS = 20_000


def simultaneous_risk(scores: list[Scored]) -> float:
    """The risk for each end at which all values and all differences hold together at 95%.

    It comes from the largest of their standardised errors, under the scores' own covariance. That
    is less than a union bound asks if the policies are alike.
    """
    sums = torch.stack([x.group.bincount(x.scores - x.value) for x in scores], -1).nan_to_num()
    root = torch.linalg.qr(torch.nn.functional.pad(sums, (1, 0)), mode="r")[1]
    noise = torch.randn(
        NORMAL_DRAWS, len(root), generator=torch.Generator().manual_seed(0)
    ).double()
    largest, alike = noise.new_zeros(NORMAL_DRAWS), 1e-9 * float(root.abs().max()) + 1e-300
    for i in range(1, root.shape[1]):  # the first column is zero: a value is a difference from it
        contrasts = torch.nn.functional.normalize(root[:, :i] - root[:, i, None], dim=0, eps=alike)
        largest = largest.maximum((noise @ contrasts).abs().amax(1))
    return min(0.025, float(torch.special.ndtr(-largest.quantile(0.95))))
