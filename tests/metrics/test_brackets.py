import numpy as np
import pytest
import scipy.optimize
import torch

import orl_torch as orl
from orl_torch.metrics.mixtures import best_mixture, mixture_ceiling

import cases
import oracles
from oracles import Table, numpy

ROUNDING = 1e-10


def instance(seed, device):
    true, fitted = (mdp.to(device) for mdp in cases.true_and_fitted(seed))
    return true, fitted, Table(true), Table(fitted)


@pytest.mark.parametrize("seed", range(60))
def test_global_bracket_holds_the_enumerated_supremum(seed, device):
    true, fitted, T, F = instance(seed, device)
    lower, upper, witness = orl.global_uniform_error(true, fitted)
    assert lower - ROUNDING <= oracles.global_error(T, F) <= upper + ROUNDING
    assert oracles.policy_errors(T, F, numpy(witness)) == pytest.approx(lower, abs=ROUNDING)


@pytest.mark.parametrize("seed", range(60))
def test_local_witness_is_a_member_and_no_member_beats_the_ceiling(seed, device):
    true, fitted, T, F = instance(seed, device)
    eps_opt = [0.02, 0.1, 0.4][seed % 3] * np.abs(T.r).max()
    lower, upper, witness = orl.local_uniform_error(true, fitted, eps_opt)
    assert oracles.distance_from_optimal(F, numpy(fitted.as_policy(witness))) <= eps_opt
    assert oracles.policy_errors(T, F, numpy(witness)) == pytest.approx(lower, abs=ROUNDING)
    found = oracles.local_error_by_search(T, F, eps_opt, np.random.default_rng(seed))
    assert found <= upper + ROUNDING


@pytest.mark.parametrize("seed", range(60))
def test_reward_witness_is_attained_and_no_reward_beats_the_ceiling(seed, device):
    true, fitted, T, F = instance(seed, device)
    lower, upper, witness = orl.reward_free_gap(true, fitted)
    per_step = max(true.kernel.steps, fitted.kernel.steps) > 1
    assert witness.shape == ((3, 3, 2) if per_step else (3, 2))
    assert 0 <= witness.min() <= witness.max() <= 1
    assert oracles.gaps(T, F, numpy(witness)) == pytest.approx(lower, abs=ROUNDING)
    found = oracles.reward_free_by_search(T, F, per_step, np.random.default_rng(seed))
    assert found <= upper + ROUNDING


def sampled(samples=1000, **options):
    true = orl.envs.random_mdp(**options).mdp
    pairs = torch.cartesian_prod(torch.arange(true.states), torch.arange(true.actions))
    model = orl.TabularModel(true.states, true.actions).fit(orl.sample_pairs(true, pairs, samples))
    return true, model.mdp(true.horizon, true.rewards)


def test_the_local_bracket_closes_on_the_fitted_optimum():
    true, fitted = sampled()
    lower, upper, _ = orl.local_uniform_error(true, fitted, 0)
    exact = orl.pointwise_error(true, fitted, orl.plan(fitted).policy)
    assert (lower, upper) == pytest.approx((exact, exact), abs=1e-8)


def test_searches_beat_random_guesses_by_far():
    true, fitted = sampled()
    rng = np.random.default_rng(0)
    policies, rewards = np.eye(4)[rng.integers(4, size=(200, 20, 20))], rng.random((200, 1, 20, 4))
    assert orl.global_uniform_error(true, fitted).lower > 3 * orl.pointwise_error(
        true, fitted, policies
    )
    assert orl.reward_free_gap(true, fitted).lower > 5 * orl.task_agnostic_gap(
        true, fitted, rewards
    )


def test_a_perfect_model_has_no_error():
    true = orl.envs.gridworld(6).mdp
    assert orl.global_uniform_error(true, true).upper < ROUNDING
    assert orl.local_uniform_error(true, true, 0.1).upper < ROUNDING
    assert orl.reward_free_gap(true, true).upper < ROUNDING


@pytest.mark.parametrize(
    "bracket",
    [
        orl.global_uniform_error,
        orl.reward_free_gap,
        lambda *a, budget: orl.local_uniform_error(*a, 0.3, budget),
    ],
    ids=["global", "reward_free", "local"],
)
def test_a_larger_budget_never_widens_a_bracket(bracket):
    pair = sampled(50, horizon=8, states=8)
    lower, upper, _ = zip(*(bracket(*pair, budget=b) for b in (0, 1e7, 1e8, 1e9)), strict=True)
    assert np.diff(lower).min() >= -ROUNDING
    assert np.diff(upper).max() <= ROUNDING
    assert lower[-1] > lower[0]


def test_large_sparse_mdps_finish_without_a_dense_table():
    env = orl.envs.random_mdp(horizon=4, states=100_000, actions=2, successors=2)
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 1000)
    fitted = orl.TabularModel(100_000, 2).fit(log).mdp(4, env.mdp.rewards)
    for bracket in (orl.global_uniform_error, orl.reward_free_gap):
        lower, upper, _ = bracket(env.mdp, fitted, budget=1e8)
        assert 0 < lower <= upper <= 4 + ROUNDING


@pytest.mark.parametrize("seed", range(30))
def test_mixtures_bracket_the_linear_program(seed):
    rng = np.random.default_rng(seed)
    score, cost, limit = (
        rng.standard_normal(6),
        rng.random(6) * (np.arange(6) > 0),
        rng.random(1) / 2,
    )
    optimum = -scipy.optimize.linprog(-score, [cost], limit, np.ones((1, 6)), [1]).fun
    problem = [torch.from_numpy(x) for x in (score, cost, limit)]
    mix = numpy(best_mixture(*problem))
    assert mix.min() >= 0
    assert mix @ cost <= limit + ROUNDING
    assert mix @ score - ROUNDING <= optimum <= mixture_ceiling(*problem) + ROUNDING
