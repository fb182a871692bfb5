"""One contract for every estimator, and each against a loop written from its definition."""

import math
from collections import Counter

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.offline.estimators import ESTIMATORS
from orl_torch.offline.nuisance.choice import represented
from orl_torch.offline.nuisance.representation import Request

from logs import bandit, changed, covers, episodes, noisy, random_policy, worth

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
POLICY = random_policy(0, 4, 4, 3)


@every_estimator
@pytest.mark.parametrize("logged", [True, False])
def test_intervals_cover_and_shrink(name, logged):
    found = {}
    for count, seeds in ((300, range(12)), (10_000, [12])):
        drawn = [noisy(seed, count, logged=logged) for seed in seeds]
        found[count] = [orl.estimate(log, POLICY, 4, None, 0.9, estimator=name) for _, log in drawn]
        truths = [worth(mdp.with_discount(0.9), POLICY) for mdp, _ in drawn]
        assert sum(map(covers, found[count], truths)) >= 0.8 * len(seeds)
    narrow, wide = (np.mean([x.upper - x.lower for x in found[n]]) for n in (10_000, 300))
    assert narrow < wide / 3


@every_estimator
def test_the_class_gives_what_its_name_gives_and_says_what_it_assumes(name, device):
    _, log = noisy(0)
    found = ESTIMATORS[name]().estimate(log.to(device), POLICY.to(device), 4)
    assert found == orl.estimate(log, POLICY, 4, estimator=name)
    assert found.estimator in (name, "dr", "pooled_dr")
    assert ("Markov" in found.assumes) == (found.estimator in ("direct", "pooled_dr"))
    assert 1 < found.effective_size <= 300
    assert isinstance(ESTIMATORS[name](), orl.Estimator)


@every_estimator
def test_the_order_of_rows_changes_nothing_and_the_unit_of_reward_only_the_unit(name):
    _, log = noisy(1, logged=False)
    other = changed(log, reward=1e-6 * log.reward).select(torch.randperm(len(log)))
    plain, scaled = (orl.estimate(x, POLICY, 4, estimator=name) for x in (log, other))
    assert scaled.lower == pytest.approx(1e-6 * plain.lower)


@every_estimator
def test_intervals_stay_within_what_the_rewards_allow(name):
    mdp = orl.envs.random_mdp(30, 40, 5).mdp
    log, policy = orl.sample(mdp, torch.full((40, 5), 0.2), 12), orl.plan(mdp).policy
    for options in ({"reward_range": (0, 1)}, {"rewards": mdp.rewards}):
        found = orl.estimate(log, policy, 30, estimator=name, **options)
        assert 0 <= found.lower <= found.value <= found.upper <= 30


@every_estimator
def test_copies_of_an_episode_in_one_group_count_once(name):
    _, log = noisy(2)
    copies = log.select(torch.arange(len(log)).repeat(9))
    episode = copies.episode + 1000 * torch.arange(9).repeat_interleave(len(log))
    copies = changed(copies, episode=episode, group=copies.episode, propensity=copies.propensity)
    policy = torch.full((4, 3), 1 / 3)
    one, many = (orl.estimate(x, policy, 2, per_step=True, estimator=name) for x in (log, copies))
    assert many.upper - many.lower == pytest.approx(one.upper - one.lower, rel=0.3)


@pytest.mark.parametrize("name", ["is", "wis", "dr"])
def test_dead_weights_give_no_bounds(name):
    mdp, log = noisy(0, 100, horizon=30, going=1)
    found = orl.estimate(log, orl.plan(mdp).policy, 30, estimator=name)
    assert not found.bounded
    assert math.isfinite(found.value)


def products(episode, policy):
    return np.cumprod([policy[h, s, a] / p for h, (s, a, _, _, p) in enumerate(episode)])


@pytest.mark.parametrize("seed", range(3))
def test_importance_sampling_is_its_definition(seed):
    _, log = noisy(seed, horizon=6, going=0.8)
    rewards, weights = np.zeros((2, 300, 4))
    for i, episode in enumerate(one[:4] for one in episodes(log)):
        rewards[i, : len(episode)] = [0.9**h * row[2] for h, row in enumerate(episode)]
        weights[i] = np.pad(products(episode, POLICY), (0, 4 - len(episode)), "edge")
    plain, weighted = (orl.estimate(log, POLICY, 4, None, 0.9, estimator=x) for x in ("is", "wis"))
    assert plain.value == pytest.approx((weights * rewards).sum(1).mean())
    assert weighted.value == pytest.approx((weights * rewards / weights.sum(0)).sum())
    # The influences that give the interval are the jackknife's, to first order.
    left_out = ((weights * rewards).sum(0) - weights * rewards) / (weights.sum(0) - weights)
    error = left_out.sum(1).std() * 299**0.5
    assert weighted.upper - weighted.value == pytest.approx(1.97 * error, rel=0.15)


def test_the_direct_method_is_the_counted_models_value():
    _, log = noisy(0)
    expected = worth(orl.TabularModel(4, 3).fit(log).mdp(4, discount=0.9), POLICY)
    assert orl.estimate(log, POLICY, 4, None, 0.9, estimator="direct").value == pytest.approx(
        expected
    )


@pytest.mark.parametrize("name", ["dr", "marginal_dr"])
def test_the_doubly_robust_estimators_are_their_definitions(name):
    _, log = noisy(0, going=1)
    with represented(log, Request(4, discount=0.9, per_step=True)) as (fit,):
        (held_out,) = fit.held_out([fit.given(POLICY).candidate])
    tables = [fold.table.evaluate(POLICY) for fold in fit.folds]
    values = [
        tables[k] for k in log.folds(5, 0)[log.step == 0][log.episode[log.step == 0].argsort()]
    ]
    rows, weight = episodes(log), np.ones(300)
    total = np.mean([v[0, episode[0][0]] for episode, (_, v) in zip(rows, values, strict=True)])
    for h in range(4):
        s, a, r, following, p = map(np.array, zip(*(episode[h] for episode in rows), strict=True))
        if name == "marginal_dr":  # the mean weight of the episodes in the same state
            weight = np.bincount(s, weight)[s] / np.array([Counter(s)[x] for x in s])
        weight = weight * POLICY.numpy()[h, s, a] / p
        errors = [
            r[i] + 0.9 * v[h + 1, following[i]] - q[h, s[i], a[i]]
            for i, (q, v) in enumerate(values)
        ]
        total += 0.9**h * weight @ np.array(errors) / weight.sum()
    assert ESTIMATORS[name]().score(held_out).value == pytest.approx(total)


def test_an_estimator_of_ones_own_is_called_for_each_task():
    class Largest:
        def estimate(self, log, policy, horizon, rewards=None, discount=1.0):
            return orl.Estimate(float(rewards.max()), -1, horizon * discount)

    tasks = torch.arange(2.0).view(2, 1, 1, 1).expand(2, 1, 1, 2)
    found = orl.estimate(bandit([0, 1], None), [[1, 0]], 4, tasks, 0.5, estimator=Largest())
    assert [(x.value, x.upper) for x in found] == [(0, 2), (1, 2)]
    with pytest.raises(orl.InputError, match="estimator must be one of auto, direct, is"):
        orl.estimate(bandit([0, 1], [0, 1]), [[1, 0]], 1, estimator="ips")
