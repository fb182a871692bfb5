import os
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.optimize
import torch

import orl_torch as orl
from orl_torch.metrics import box_ceilings, pair_ceilings, policy_search, spectral_ceilings
from orl_torch.metrics.budget import Budget
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.mixtures import best_mixture, mixture_ceiling
from orl_torch.metrics.policy_search import PolicySearch
from orl_torch.metrics.transport import Transport

import cases
import oracles
from oracles import Table, numpy

ROUNDING = 1e-10
SEEDS = range(int(os.environ.get("ORL_INSTANCES", 40)))
SIZES = [(3, 2, 3), (2, 2, 5), (3, 3, 2), (2, 3, 3), (4, 2, 3), (3, 2, 1)]


def instance(seed, device):
    sizes = dict(zip(("states", "actions", "horizon"), SIZES[seed % len(SIZES)], strict=True))
    true, fitted = (mdp.to(device) for mdp in cases.true_and_fitted(seed, **sizes))
    return true, fitted, Table(true), Table(fitted)


def policy_ceilings(true, fitted, eps_opt=None):
    pair = Comparison(true, fitted)
    policies = PolicyClass(pair, eps_opt)
    pairwise = [pair_ceilings.policy_ceiling(pair, policies, sweeps) for sweeps in (0, 8)]
    spectral = spectral_ceilings.policy_ceiling(policies)
    return [box_ceilings.policy_ceiling(pair, policies), spectral, *pairwise]


def reward_ceilings(true, fitted):
    pair = Comparison(true, fitted)
    pairwise = [pair_ceilings.reward_ceiling(pair, sweeps) for sweeps in (0, 8)]
    return [box_ceilings.reward_ceiling(pair), spectral_ceilings.reward_ceiling(pair), *pairwise]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_global_bracket_closes_on_the_enumerated_supremum(seed, device):
    true, fitted, T, F = instance(seed, device)
    lower, upper, witness = orl.global_uniform_error(true, fitted)
    supremum = oracles.global_error(T, F)
    assert (lower, upper) == pytest.approx((supremum, supremum), abs=ROUNDING)
    assert orl.pointwise_error(true, fitted, witness) == pytest.approx(lower, abs=ROUNDING)
    assert supremum <= min(policy_ceilings(true, fitted)) + ROUNDING


def test_the_search_alone_is_nearly_always_exact():
    found = []
    for seed in range(30):
        true, fitted, T, F = instance(seed, "cpu")
        witness = PolicySearch(Comparison(true, fitted)).run(Budget(1e10))
        found.append(oracles.policy_errors(T, F, numpy(witness)) - oracles.global_error(T, F))
    assert np.isclose(found, 0).mean() > 0.9


def test_a_million_policies_are_enumerated():
    true, fitted = sampled(30, horizon=11, states=2, actions=2)
    lower, upper, _ = orl.global_uniform_error(true, fitted)
    assert lower == upper >= orl.global_uniform_error(true, fitted, budget=1e8).lower - ROUNDING


@pytest.mark.parametrize("seed", SEEDS)
def test_local_witness_is_a_member_and_no_member_beats_a_ceiling(seed, device):
    true, fitted, T, F = instance(seed, device)
    eps_opt = [0.02, 0.1, 0.4, 0.005, 1][seed % 5] * np.abs(T.r).max()
    lower, upper, witness = orl.local_uniform_error(true, fitted, eps_opt)
    assert oracles.distance_from_optimal(F, numpy(fitted.as_policy(witness))) <= eps_opt
    assert oracles.policy_errors(T, F, numpy(witness)) == pytest.approx(lower, abs=ROUNDING)
    found = oracles.local_error_by_search(T, F, eps_opt, np.random.default_rng(seed))
    assert max(found, lower) <= min(upper, *policy_ceilings(true, fitted, eps_opt)) + ROUNDING


@pytest.mark.parametrize("seed", SEEDS)
def test_reward_witness_is_attained_and_no_reward_beats_a_ceiling(seed, device):
    true, fitted, T, F = instance(seed, device)
    lower, upper, witness = orl.reward_free_gap(true, fitted)
    per_step = max(true.kernel.steps, fitted.kernel.steps) > 1
    assert witness.shape == ((T.H, T.S, T.A) if per_step else (T.S, T.A))
    assert 0 <= witness.min() <= witness.max() <= 1
    assert oracles.gaps(T, F, numpy(witness)) == pytest.approx(lower, abs=ROUNDING)
    found = oracles.reward_free_by_search(T, F, per_step, np.random.default_rng(seed))
    assert max(found, lower) <= min(upper, *reward_ceilings(true, fitted)) + ROUNDING


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_gradient_ascent_on_stochastic_policies_breaks_no_ceiling(seed):
    true, fitted, T, _ = instance(seed, "cpu")
    logits = torch.randn(32, T.H, T.S, T.A, generator=torch.Generator().manual_seed(seed)).double()
    optimizer, eps_opt = torch.optim.Adam([logits.requires_grad_()], 0.3), 0.2 * np.abs(T.r).max()
    everywhere, nearby = (min(policy_ceilings(true, fitted, eps)) for eps in (None, eps_opt))
    for _ in range(60):
        policy = logits.masked_fill(~true.allowed, -torch.inf).softmax(-1)
        in_truth, in_fit = orl.evaluate(true, policy), orl.evaluate(fitted, policy)
        error = (in_fit.q - in_truth.q)[:, 0].nan_to_num(0).abs().amax((1, 2))
        outside = ((orl.plan(fitted).v - in_fit.v).amax((1, 2)) - eps_opt).relu()
        assert (
            error <= torch.where(outside > 0, everywhere, error.new_tensor(nearby)) + ROUNDING
        ).all()
        optimizer.zero_grad()
        (torch.linspace(0, 8, 32) * outside - error).sum().backward()
        optimizer.step()


@pytest.mark.parametrize("seed", range(10))
def test_transport_costs_at_least_the_optimum_and_comes_close(seed):
    rng = np.random.default_rng(seed)
    weights, cost = np.subtract(*rng.dirichlet(np.ones(8), 2)), rng.random((8, 8)) + 1
    margins = np.vstack([np.kron(np.eye(8), np.ones(8)), np.kron(np.ones(8), np.eye(8))])
    totals = np.concatenate([weights.clip(0), (-weights).clip(0)])
    optimum = scipy.optimize.linprog(cost.ravel(), A_eq=margins, b_eq=totals).fun
    plain, better = (Transport(torch.tensor(weights), n)(torch.tensor(cost)) for n in (0, 8))
    assert optimum - ROUNDING <= better <= min(plain, 1.06 * optimum)


def sampled(samples=1000, **options):
    true = orl.envs.random_mdp(**options).mdp
    pairs = torch.cartesian_prod(torch.arange(true.states), torch.arange(true.actions))
    model = orl.TabularModel(true.states, true.actions).fit(orl.sample_pairs(true, pairs, samples))
    return true, model.mdp(true.horizon, true.rewards)


@pytest.mark.parametrize("seed", range(6))
@torch.no_grad()
def test_chasing_bounds_the_reward_free_gap_of_sparse_rows(seed):
    true, fitted = sampled(200, horizon=12, states=8, actions=3, successors=2, seed=seed)
    true, fitted = (mdp.with_discount([1, 0.9][seed % 2]) for mdp in (true, fitted))
    lower = orl.reward_free_gap(true, fitted).lower
    assert lower <= pair_ceilings.reward_ceiling(Comparison(true, fitted), 8) <= 10 * lower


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


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_brackets_scale_with_the_rewards(scale):
    pair = sampled(horizon=6, states=8)
    scaled = [mdp.with_rewards(scale * mdp.rewards) for mdp in pair]
    expected = [scale * end for end in orl.local_uniform_error(*pair, 0.2)[:2]]
    assert orl.local_uniform_error(*scaled, scale * 0.2)[:2] == pytest.approx(expected, rel=1e-4)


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


def check_search_pass(seed, local, candidates=11, device="cpu"):
    rng = np.random.default_rng(seed)
    sizes = dict(zip(("states", "actions", "horizon"), rng.integers(2, 8, 3).tolist(), strict=True))
    pair = Comparison(*(mdp.to(device) for mdp in cases.true_and_fitted(seed, **sizes)))
    drawn = rng.standard_normal((3, candidates, pair.horizon, pair.states))
    *weights, slack = torch.from_numpy(drawn).to(device)
    floor = orl.plan(pair.fitted).v[:-1] - slack.abs() / 4 if local else None
    policy, errors = policy_search.fastest_improve(pair, weights, floor)
    their_policy, their_errors = policy_search.improve(pair, weights, floor)
    for mdp in (pair.fitted, pair.true):  # equally good mixtures may differ
        found, expected = (orl.evaluate(mdp, x).v for x in (policy, their_policy))
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(errors, their_errors, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("local", [False, True])
def test_the_compiled_search_pass_agrees_with_torch(seed, local, compiled, monkeypatch):
    from orl_torch.metrics import numba_search

    monkeypatch.setattr(numba_search, "improve", spy := Mock(wraps=numba_search.improve))
    check_search_pass(seed, local)
    spy.assert_called_once()


@pytest.mark.triton
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("local", [False, True])
def test_the_triton_search_pass_agrees_with_torch(seed, local, on_triton, launched, request):
    if seed % 3 == 0:
        request.getfixturevalue("teams")
    check_search_pass(seed, local, 2, on_triton)
    assert launched.count("_improve") == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_reused_coupling_still_bounds_every_later_cost(seed):
    rng = np.random.default_rng(seed)
    weights = np.subtract(*rng.dirichlet(np.full(6, 0.05), (2, 50)))
    weights[0] = 0
    transport = Transport(torch.tensor(weights), 8)
    for scale in 10.0 ** rng.integers(-8, 8, 12):
        values = scale * rng.standard_normal(6)
        cost = np.subtract.outer(values, values) + scale * rng.random((6, 6)) * rng.integers(2)
        assert (transport(torch.tensor(cost)).numpy() >= weights @ values - 1e-12 * scale).all()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("actions", "eps_opt"), [(1, None), (2, 0.0)])
def test_rounding_does_not_grow_where_the_ceiling_is_tight(seed, actions, eps_opt):
    true, fitted = (orl.envs.random_mdp(60, 4, actions, seed=seed + i).mdp for i in (0, 100))
    pair, exact = (
        Comparison(true, fitted),
        orl.pointwise_error(true, fitted, orl.plan(fitted).policy),
    )
    for sweeps in (0, 8):
        ceiling = pair_ceilings.policy_ceiling(pair, PolicyClass(pair, eps_opt), sweeps)
        assert exact <= ceiling <= exact + 1e-6
