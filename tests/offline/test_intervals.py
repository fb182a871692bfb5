"""An interval is a t quantile of standard errors and named widenings, as narrow as the design."""

import numpy as np
import pytest
import torch
from confounded import ALWAYS, KINDS
from scipy import optimize, stats

import orl_torch as orl
from orl_torch.offline.inference.likelihood import upper_margin
from orl_torch.offline.inference.variance import cluster_variance, t_quantile

from logs import bandit, covers, noisy, random_policy
from simulators import wander


def width(estimate):
    return estimate.upper - estimate.lower


def test_the_ends_are_the_standard_errors_and_the_widenings():
    _, log = noisy(0, 300)
    learned = orl.learn(log, 4)
    given = orl.estimate(log, random_policy(0, 4, 4, 3), 4)
    for estimate, risk in (
        (given, 0.025),
        (learned.estimate, 0.0175),
        (learned.improvement, 0.035),
    ):
        margin = stats.t.ppf(1 - risk, 299) * estimate.standard_error
        below, above = np.sum(list(estimate.widenings.values()), 0)
        assert estimate.lower == pytest.approx(estimate.value - margin - below)
        assert estimate.upper == pytest.approx(estimate.value + margin + above)
    assert "Its standard error is" in str(learned)
    assert "for the noise of the fits" in learned.estimate.margins


def test_the_standard_error_of_a_mean_return_is_the_textbooks():
    rewards = np.random.default_rng(0).normal(size=500)
    baseline = orl.learn(bandit([0, 1] * 250, rewards), 1).baseline
    assert baseline.standard_error == pytest.approx(stats.sem(rewards))
    assert baseline.widenings == {}


def test_the_widening_for_cross_fitting_fades_as_the_log_grows():
    def share(episodes):
        estimates = [orl.learn(noisy(seed, episodes)[1], 4).estimate for seed in range(3)]
        return np.mean([x.widenings["cross_fitting"].below / x.standard_error for x in estimates])

    assert share(60) > 3 * share(20_000)


def test_the_best_of_many_equal_actions_is_seldom_called_better():
    rng = np.random.default_rng(1)
    logs = (bandit(rng.integers(10, size=400), rng.normal(size=400)) for _ in range(60))
    learned = [orl.learn(log, 1) for log in logs]
    assert sum(x.better for x in learned) <= 5
    assert sum(covers(x.estimate, 0) for x in learned) >= 54


def test_groups_of_unequal_sizes_get_an_unbiased_variance_and_their_own_quantile():
    rng = np.random.default_rng(0)
    group = torch.tensor(np.repeat(np.arange(12), [60, 25, *[3] * 10]))
    independent = [torch.tensor(rng.normal(size=115)) for _ in range(2000)]
    variances = [cluster_variance(scores, group) for scores in independent]
    assert np.mean(variances) == pytest.approx(1 / 115, rel=0.06)
    shared = [torch.tensor(rng.normal(size=12))[group] + x / 2 for x in independent[:300]]
    ratios = [abs(x.mean()) / cluster_variance(x, group) ** 0.5 for x in shared]
    assert np.mean(np.array(ratios) > stats.t.ppf(0.975, 11)) > 0.12
    assert np.mean(np.array(ratios) > [t_quantile(x, group, 0.975) for x in shared]) < 0.08


@pytest.mark.parametrize("clicks", [0, 3, 40])
def test_the_empirical_likelihood_of_a_rate_is_the_binomials(clicks):
    rate, radius = clicks / 200, 1.92
    sample = (torch.arange(200) < clicks).double()

    def excess(p):
        return stats.binom.logpmf(clicks, 200, rate) - stats.binom.logpmf(clicks, 200, p) - radius

    expected = optimize.brentq(excess, rate + 1e-9, 0.9) - rate
    assert upper_margin(sample - rate, 1 - rate, radius) == pytest.approx(expected, rel=1e-3)


def recommender(seed, kind, barred=0):
    """Twenty items with very uneven propensities, of which a segment never gets `barred` many."""
    rng = np.random.default_rng(seed)
    chances = rng.dirichlet(np.full(20, 0.4), 4) + 0.001
    chances[0, :barred] = 0
    chances /= chances.sum(1, keepdims=True)
    segment = rng.integers(4, size=4000)
    item = (chances[segment].cumsum(1)[:, :-1] < rng.random((4000, 1))).sum(1)
    clicked = rng.random(4000) < 0.02
    table = {"x": np.char.add("g", segment.astype(str)), "action": item, "reward": 1.0 * clicked}
    table["propensity"] = chances[segment, item]
    log = orl.read_log(table, KINDS[kind], ends="terminated")
    estimate = orl.estimate(log, lambda rows, step: np.full((len(rows["x"]), 20), 1 / 20), 1)
    return estimate, 3.92 * np.sqrt((0.02 / chances.clip(0.001)).mean() / 20 / 4000)


@pytest.mark.parametrize("kind", KINDS)
def test_logged_propensities_tell_a_rare_action_from_one_that_was_never_available(kind):
    for seed in range(2):
        estimate, plain = recommender(seed, kind)
        assert covers(estimate, 0.02)
        assert width(estimate) < 3 * plain
    barred, _ = recommender(0, kind, barred=18)
    assert barred.widenings["unsupported"].above > 0.2


def test_a_trial_is_as_narrow_as_with_the_true_means():
    rng = np.random.default_rng(0)
    x, noise, treated = rng.normal(size=3000), rng.normal(size=3000), rng.random(3000) < 0.5
    table = {"x": x, "action": np.where(treated, "b", "a"), "propensity": np.full(3000, 0.5)}
    log = orl.read_log(table | {"reward": x + noise}, KINDS["measurements"], ends="terminated")
    assert width(orl.estimate(log, ALWAYS["b"], 1)) < 1.05 * 3.92 * stats.sem(
        x + 2 * treated * noise
    )


@pytest.mark.parametrize("discount", [1, 0.95])
def test_few_long_episodes_of_measurements_are_pooled(discount):
    world, _, rule = wander(0.5, 0.3, 60, None)
    estimate = orl.estimate(world.sample(25), rule, 60, discount=discount)
    assert estimate.estimator == "pooled_dr"
    assert "nothing changes with the step" in estimate.assumes
    assert covers(estimate, world.value(rule, discount).value)
    assert width(estimate) < 15


def test_a_policy_that_leaves_the_logs_states_is_not_pooled():
    world, episodes, rule = wander(0.9, 0.6, 40, 50)
    estimate = orl.estimate(world.sample(episodes), rule, 40)
    assert estimate.estimator != "pooled_dr"
    assert covers(estimate, world.value(rule).value)
