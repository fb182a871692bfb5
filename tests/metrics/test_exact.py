import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import orl_torch as orl

import cases
import oracles
from oracles import Table, numpy


@pytest.mark.parametrize("seed", range(30))
def test_exact_metrics_match_their_definitions(seed, device):
    true, fitted = (mdp.to(device) for mdp in cases.true_and_fitted(seed, states=4, actions=3))
    T, F = Table(true), Table(fitted)
    tasks = np.random.default_rng(seed).random((5, 1, 4, 3))
    assert_allclose(orl.pointwise_error(true, fitted), oracles.policy_errors(T, F, T.greedy()))
    lost = (T.v(T.greedy()) - T.v(F.greedy()))[0].max()
    assert_allclose(orl.suboptimality(true, fitted), lost, atol=1e-12)
    worst = oracles.gaps(T, F, tasks).max()
    assert_allclose(orl.task_agnostic_gap(true, fitted, tasks), worst, atol=1e-12)
    difference = T.P - F.P
    distance = (np.abs(difference).sum(-1) + np.abs(difference.sum(-1))) / 2
    found = np.broadcast_to(numpy(orl.total_variation(true, fitted)), distance.shape)
    assert_allclose(found, distance, atol=1e-12)


def test_total_variation_of_large_low_rank_kernels():
    rng, states = np.random.default_rng(0), 3000
    basis, weights = cases.simplex(rng, 2, states), cases.simplex(rng, 2, states, 1, 2)
    true, fitted = (orl.MDP(orl.LowRankKernel(w, basis), w[..., 0], 2) for w in weights)
    expected = (weights[0] - weights[1])[..., 0].abs() * (basis[0] - basis[1]).abs().sum() / 2
    assert_allclose(orl.total_variation(true, fitted), expected, atol=1e-12)


def test_suboptimality_counts_actions_that_the_fit_rules_out():
    true = orl.MDP([[[1], [1]]], [[0, 1]], 5)
    fitted = true.with_allowed([[True, False]])
    assert orl.suboptimality(true, fitted) == orl.reward_free_gap(true, fitted).upper == 5


def test_mismatched_arguments_are_named():
    true = orl.envs.riverswim(5).mdp
    with pytest.raises(orl.InputError, match="differ in horizon: 5 and 6"):
        orl.suboptimality(true, orl.envs.riverswim(6).mdp)
    with pytest.raises(orl.InputError, match="fitted must be one MDP"):
        orl.global_uniform_error(true, true.with_rewards(torch.ones(2, 1, 6, 2)))
    with pytest.raises(orl.InputError, match="one leading axis"):
        orl.task_agnostic_gap(true, true, torch.ones(5, 6, 2))
    with pytest.raises(orl.InputError, match="eps_opt"):
        orl.local_uniform_error(true, true, -1)


@pytest.mark.parametrize("seed", range(5))
def test_the_plugin_value_is_the_fitted_plans_true_value(seed):
    true, fitted = cases.true_and_fitted(seed)
    table = Table(true)
    expected = table.v(numpy(orl.plan(fitted).policy))[0] @ table.initial
    assert orl.plugin_value(true, fitted) == pytest.approx(expected)
