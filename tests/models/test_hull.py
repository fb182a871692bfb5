import numpy as np
import pytest
import scipy.optimize
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases

ANCHORS = [[3, 1], [0, 0], [7, 2], [19, 0], [5, 2]]


def planted(seed, dimensions):
    rng = np.random.default_rng(seed)
    weights = cases.thinned(rng, cases.simplex(rng, 20, 3, 5))
    weights[tuple(torch.tensor(ANCHORS).T)] = torch.eye(5).double()
    corners = rng.standard_normal((5, dimensions)) * 10.0 ** rng.integers(-1, 3, dimensions) + 50
    return weights, weights @ torch.from_numpy(corners)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("dimensions", [4, 5, 12])
def test_planted_weights_and_anchors_are_recovered(seed, dimensions, device):
    weights, phi = (x.to(device) for x in planted(seed, dimensions))
    assert_close(orl.anchor_weights(phi, ANCHORS), weights, atol=1e-8, rtol=0)
    found = orl.find_anchors(phi)
    assert sorted(weights[tuple(found.T)].argmax(-1).tolist()) == [0, 1, 2, 3, 4]
    assert_close(orl.anchor_weights(phi) @ phi[tuple(found.T)], phi)


@pytest.mark.parametrize("seed", range(10))
def test_more_anchors_than_dimensions_still_give_the_features(seed):
    phi = planted(seed, 2)[1]
    weights = orl.anchor_weights(phi, ANCHORS)
    assert weights.min() >= 0
    assert_close(weights @ phi[tuple(torch.tensor(ANCHORS).T)], phi)
    assert_close(orl.anchor_weights(phi) @ phi[tuple(orl.find_anchors(phi).T)], phi)


def test_float32_features_pass():
    weights, phi = planted(0, 12)
    assert_close(orl.anchor_weights(phi.float(), ANCHORS), weights.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("count", "dimensions"), [(1, 3), (4, 6), (9, 3), (30, 2), (25, 8)])
def test_projections_match_scipy(count, dimensions):
    rng = np.random.default_rng(count)
    corners, points = (
        rng.integers(-2, 3, (count, dimensions)),
        2 * rng.standard_normal((50, dimensions)),
    )
    weights, distance = orl.convex_weights(points, corners)
    assert weights.min() >= 0
    for point, found in zip(points, distance, strict=True):
        matrix = np.vstack([(corners - point).T, np.ones(count)])  # a nearest point, by NNLS
        scaled = scipy.optimize.nnls(matrix, np.eye(dimensions + 1)[-1])[0]
        assert found == pytest.approx(
            np.linalg.norm(scaled @ corners / scaled.sum() - point), abs=1e-8
        )


def test_a_pair_outside_the_hull_is_refused_or_projected():
    phi = [[[0, 0], [1, 0]], [[0.5, 0], [0.25, 2]]]
    with pytest.raises(orl.InputError, match="state 1 and action 1, is at distance 2 "):
        orl.anchor_weights(phi, [[0, 0], [0, 1]])
    assert orl.anchor_weights(phi, [[0, 0], [0, 1]], project=True)[1, 1].tolist() == pytest.approx(
        [0.75, 0.25]
    )
