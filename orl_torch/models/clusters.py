"""Starting anchor rows from a log, by clustering the rows of its pairs."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import softmax
from torch import Tensor

from orl_torch.data import Transitions

ROUNDS = 5


def cluster_rows(data: Transitions, anchors: int, pseudo_counts: Tensor, seed: int) -> Tensor:
    """Counts [outcomes, K] of K clusters of the pairs in `data`, with the `pseudo_counts` added.

    The clusters are seeded by k-means++ (Arthur and Vassilvitskii, 2007) in Hellinger distance,
    with each pair weighted by its count. A few rounds of EM for a mixture of multinomials follow.

    Args:
        pseudo_counts: [outcomes], all positive, so that no cluster rules out an outcome.
    """
    data = data.to(torch.device("cpu"))
    prior = pseudo_counts.cpu().double().numpy()[:, None]
    pair = (data.state * (int(data.action.max()) + 1) + data.action).unique(return_inverse=True)[1]
    shape = (int(pair.max()) + 1, len(prior))
    counts = csr_array((data.times.double(), (pair, data.outcome)), shape)
    seeds = _seeds(counts, anchors, np.random.default_rng(seed))
    clusters = counts[seeds].toarray().T + prior
    for _ in range(ROUNDS):
        membership = softmax(counts @ np.log(clusters / clusters.sum(0)), axis=1)
        clusters = counts.T @ membership + prior
    return torch.from_numpy(clusters).contiguous()


def _seeds(counts: csr_array, anchors: int, rng: np.random.Generator) -> list[int]:
    """Each row is drawn in proportion to its count times its squared distance from those before."""
    totals = counts.sum(1)
    roots = csr_array(counts / totals[:, None]).sqrt()
    distance = np.ones(len(totals))
    seeds: list[int] = []
    for _ in range(anchors):
        odds = totals * distance.clip(min=1e-12)  # with more anchors than rows, some repeat
        seeds.append(int(rng.choice(len(odds), p=odds / odds.sum())))
        distance = np.minimum(distance, 1 - roots @ roots[seeds[-1:]].toarray()[0])
    return seeds
