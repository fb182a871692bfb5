"""Each test states a result of [S] or [T]."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch import theory

import cases

seeds = pytest.mark.parametrize("seed", range(12))


@seeds
def test_lemma_b1_an_absorbing_state_is_worth_its_remaining_pay(seed):
    mdp, pay = cases.mdp(seed).with_discount(1), torch.tensor([0.3, -1, 2]).double()
    assert_close(orl.plan(theory.absorbing(mdp, 0, pay)).v[:-1, 0], pay.flip(0).cumsum(0).flip(0))


@seeds
def test_lemma_b2_q_is_lipschitz_in_the_pay(seed):
    pay = torch.from_numpy(np.random.default_rng(seed).random((2, 6)))
    q = orl.plan(theory.absorbing(cases.mdp(seed, horizon=6), 1, pay)).q
    assert 0 < (q[0] - q[1]).nan_to_num(0).abs().max() <= 6 * pay.diff(dim=0).abs().max()


@seeds
def test_lemma_b3_the_singleton_pay_is_non_negative_if_stationary(seed):
    mdp = orl.envs.random_mdp(8, 5, 2, successors=2, seed=seed).mdp
    assert theory.singleton_absorbing(mdp, seed % 5).rewards.min() >= 0


def test_remark_b4_but_not_otherwise():
    leave, rewards = [[[0, 1]], [[0, 1]]], [[[0], [0]], [[1], [0]]]
    assert (
        theory.singleton_absorbing(orl.MDP(leave, rewards, 2, per_step=True), 0).rewards.min() == -1
    )


@seeds
def test_lemma_b5_the_singleton_absorbing_mdp_keeps_the_optimal_values(seed):
    mdp = cases.mdp(seed, horizon=6)
    assert_close(orl.plan(theory.singleton_absorbing(mdp, seed % 3)).v, orl.plan(mdp).v)


@seeds
def test_the_error_terms_sum_to_the_error(seed):
    true, other = cases.true_and_fitted(seed)
    fitted = orl.MDP(
        other.kernel,
        other.rewards,
        3,
        None,
        true.discount,
        true.allowed,
        true.terminal,
        per_step=True,
    )
    policy = cases.policy(np.random.default_rng(seed), true)
    error = (orl.evaluate(fitted, policy).q - orl.evaluate(true, policy).q)[0].nan_to_num(0)
    assert_close(theory.error_terms(true, fitted, policy).sum(0), error)


@pytest.mark.parametrize("horizon", [2, 8, 32])
def test_lemma_f3_summed_deviations_are_at_most_h_to_the_three_halves(horizon):
    for env in (
        orl.envs.hard_stationary(horizon),
        orl.envs.riverswim(horizon),
        orl.envs.two_state(horizon),
    ):
        assert (
            0
            < theory.summed_deviations(env.mdp, orl.envs.logging_policy(env)).max()
            <= horizon**1.5
        )


def test_one_fair_toss_for_the_rest_of_the_episode_deviates_by_half_of_it():
    env = orl.envs.hard_stationary(9, tau=0)
    assert theory.summed_deviations(env.mdp, orl.envs.logging_policy(env))[3, 0] == pytest.approx(4)


@seeds
def test_at_two_steps_the_global_error_is_the_largest_total_variation(seed):
    true, fitted = (orl.envs.random_mdp(states=30, seed=s).mdp for s in (seed, seed + 99))
    distance = (true.kernel.to_dense() - fitted.kernel.to_dense()).abs().sum(-1).max().item() / 2
    bracket = orl.global_uniform_error(*map(theory.two_step_reduction, (true, fitted)))
    assert bracket[:2] == pytest.approx((distance, distance))


@seeds
def test_the_simulation_lemma_is_a_ceiling(seed):
    true, other = (orl.envs.random_mdp(4, 3, 2, seed=s).mdp for s in (seed, seed + 99))
    fitted = other.with_rewards(true.rewards)
    assert orl.global_uniform_error(true, fitted).upper <= theory.simulation_lemma(true, fitted)


def test_minimal_occupancy_in_both_senses():
    mdp, policy = orl.MDP([[[0, 1]] * 2] * 2, np.eye(2), 4, [1, 0]), [[0.2, 0.8], [0.5, 0.5]]
    assert theory.minimal_occupancy(mdp, policy) == pytest.approx(0.2 / 4)
    assert theory.minimal_occupancy(mdp, policy, per_step=True) == pytest.approx(0.2)


def test_the_rates_have_the_theorems_exponents():
    H, S, n = 4, 9, 100
    assert theory.global_lower_rate(H, S, n) == pytest.approx((1.2, S))
    assert theory.global_upper_rate(H, S, n).value == pytest.approx(2.4)
    assert theory.local_rate(H, n) == theory.suboptimality_rate(H, n) == pytest.approx((0.4, H))
    assert theory.local_rate(H, n, per_step=True) == pytest.approx((0.8, H**2))
    assert theory.task_agnostic_rate(H, math.e**3, n).value == pytest.approx(0.8)
    assert theory.reward_free_rate(H, S, n) == pytest.approx((1.2, H * S))
    assert theory.anchor_rate(H, S, n) == pytest.approx((0.8, H**2 * S))
    assert (theory.local_radius(H, S), theory.local_radius(H, S, True)) == pytest.approx(
        (2 / 3, 2 / 9)
    )


sizes = pytest.mark.parametrize(("H", "S", "n"), [(4, 9, 100), (30, 7, 12.5), (2, 500, 1e9)])


@sizes
def test_theorem_4_1_and_corollary_4_2_have_a_second_term(H, S, n):
    bound = math.sqrt(H**2 / n) + H**2.5 * S**0.5 / n
    assert theory.local_rate(H, n, states=S) == pytest.approx((bound, H))
    assert theory.suboptimality_rate(H, n, states=S) == pytest.approx((bound, H))
    inexact = theory.suboptimality_rate(H, n, states=S, eps_opt=0.05)
    assert inexact == pytest.approx((bound + 0.05, H))
    assert theory.local_rate(H, n, True, states=S) == pytest.approx((math.sqrt(H**3 / n), H**2))


def test_the_second_term_is_as_large_as_the_first_at_h_cubed_s_visits():
    first = theory.local_rate(horizon=20, visits=20**3 * 7).value
    assert theory.local_rate(20, 20**3 * 7, states=7).value == pytest.approx(2 * first)


@sizes
def test_theorem_5_3_has_the_second_term_for_each_task(H, S, n):
    union = 1 + math.log(50)
    bound = math.sqrt(H**2 * union / n) + H**2.5 * S**0.5 * union / n
    assert theory.task_agnostic_rate(H, 50, n, states=S) == pytest.approx((bound, H * union))


@sizes
def test_the_per_step_rates_invert_the_sample_complexities_of_table_2(H, S, n):
    for stochastic, power in ((True, 4), (False, 3)):
        eps = theory.global_upper_rate(H, S, n, stochastic).value
        assert H**power * S / eps**2 == pytest.approx(n)
    assert H**3 / theory.local_rate(H, n, True).value ** 2 == pytest.approx(n)


@sizes
def test_theorem_e6_one_fixed_policy(H, S, n):
    bound = math.sqrt(H**2 / n) + math.sqrt(H**4 * S * 3 / n**2)
    assert theory.pointwise_rate(H, S, 3, n).value == pytest.approx(bound)


@pytest.mark.parametrize("wrong", [{"states": 0}, {"eps_opt": -1}, {"visits": 0}])
def test_a_rate_names_what_is_out_of_range(wrong):
    with pytest.raises(orl.InputError, match=next(iter(wrong))):
        theory.suboptimality_rate(**{"horizon": 4, "visits": 100} | wrong)


TWO = orl.envs.two_state(3)
UNIFORM, TARGET = orl.envs.logging_policy(TWO), orl.plan(TWO.mdp).policy


def fictitious_estimate(log, episodes):
    """[T] C.1: OPEMA with the truth in place of pairs seen less than half as often as expected."""
    model = orl.TabularModel(2, 2, "zero", per_step=True).fit(log)
    fitted = model.mdp(3)
    enough = model.visit_counts() >= episodes * orl.occupancy(TWO.mdp, UNIFORM) / 2
    rows = torch.where(enough[..., None], fitted.kernel.to_dense(), TWO.mdp.kernel.to_dense())
    rewards = torch.where(enough, fitted.rewards, TWO.mdp.rewards)
    return orl.evaluate(
        orl.MDP(rows, rewards, 3, fitted.initial, per_step=True), TARGET
    ).value.item()


def test_the_fictitious_estimator_is_unbiased_where_opema_is_not():
    logs = [orl.sample(TWO.mdp, UNIFORM, 4, seed) for seed in range(200)]
    truth = orl.plan(TWO.mdp).value.item()
    fictitious = np.array([fictitious_estimate(log, 4) for log in logs])
    assert abs(fictitious.mean() - truth) < 3 * fictitious.std() / 200**0.5
    assert np.mean([theory.opema_estimate(log, TARGET, 3) for log in logs]) < 0.8 * truth


def test_lemma_c3_with_enough_data_it_is_opema():
    log = orl.sample(TWO.mdp, UNIFORM, 1000)
    assert fictitious_estimate(log, 1000) == pytest.approx(theory.opema_estimate(log, TARGET, 3))


def test_splitting_goes_from_opema_to_single_episodes():
    log = orl.sample(TWO.mdp, UNIFORM, 30)
    assert theory.split_estimate(log, TARGET, 3, folds=1) == theory.opema_estimate(log, TARGET, 3)
    followed = TARGET[log.step, log.state, log.action].view(30, 3).cumprod(1)
    expected = (followed * log.reward.view(30, 3)).sum(1).mean()
    assert_close(theory.split_estimate(log, TARGET, 3, folds=30), expected)
