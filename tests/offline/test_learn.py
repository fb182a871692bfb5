import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch import envs

import cases
from logs import GRID, GRID_LOG, bandit, changed, covers, worth


def test_a_better_policy_with_an_honest_value(device):
    mdp = GRID.mdp.to(device)
    learned = orl.learn(orl.sample(mdp, envs.logging_policy(GRID), 400), 12)
    truth, logger = worth(mdp, learned.policy), worth(mdp, envs.logging_policy(GRID))
    assert truth > 0.9 > 0.2 > logger
    assert covers(learned.estimate, truth)
    assert covers(learned.baseline, logger)
    assert 0 < learned.improvement.lower < truth - logger
    assert learned.verdict.startswith("Better")


def test_scale_and_names_change_no_decision():
    mdp, rng = envs.random_mdp(6, 8, 3).mdp, np.random.default_rng(0)
    log = orl.sample(mdp, cases.policy(rng, mdp), 80)
    log = changed(log, reward=log.reward + torch.from_numpy(rng.standard_normal(len(log))))
    plain, scaled = orl.learn(log, 6), orl.learn(changed(log, reward=1e-7 * log.reward), 6)
    assert scaled.policy.equal(plain.policy)
    assert scaled.estimate.lower == pytest.approx(1e-7 * plain.estimate.lower)
    s, a = (torch.from_numpy(rng.permutation(n)) for n in (8, 3))
    renamed = changed(log, state=s[log.state], action=a[log.action], next_state=s[log.next_state])
    assert orl.learn(renamed, 6).policy[:, s][:, :, a].equal(plain.policy)
    shuffled = orl.learn(log.select(torch.from_numpy(rng.permutation(len(log)))), 6)
    assert shuffled.improvement.lower == pytest.approx(plain.improvement.lower)


@pytest.mark.parametrize(
    "method", ["cautious", "plugin", orl.TabularModel(16, 4, "zero", True).fit]
)
def test_only_seen_actions_are_taken_even_with_costs(method):
    log = GRID_LOG.first(6)
    seen = orl.TabularModel(16, 4).fit(log).visit_counts() > 0
    policy = orl.learn(
        changed(log, reward=log.reward - 1, state_labels=16), 12, method=method
    ).policy
    assert policy[:, ~seen & seen.any(-1, keepdim=True)].sum() == 0
    assert_close(policy.sum(-1), torch.ones(12, 16).double())


def test_one_lucky_row_fools_only_the_plug_in():
    rng = np.random.default_rng(0)
    log = bandit([0] * 200 + [1] * 200 + [2], [*rng.normal(0.3, 1, 200), *rng.normal(0, 1, 200), 1])
    assert orl.learn(log, 1).policy.argmax() == 0
    assert orl.learn(log, 1, method="plugin").policy.argmax() == 2


def test_a_one_step_estimate_is_the_mean_of_the_arm():
    rewards = np.random.default_rng(0).normal(size=4000)
    found, arm = orl.estimate(bandit([0, 1] * 2000, rewards), [[0, 1]], 1), rewards[1::2]
    assert found.value == pytest.approx(arm.mean(), abs=2e-3)
    assert found.upper - found.lower == pytest.approx(
        2 * 1.96 * arm.std() * (1 / 2000) ** 0.5, rel=0.01
    )


@pytest.mark.parametrize("discount", [1, 0.9])
def test_the_logging_policy_is_worth_its_mean_return(discount):
    kept = GRID_LOG.step < 9
    returns = (GRID_LOG.reward * discount ** GRID_LOG.step.double())[kept].sum().item() / 400
    assert orl.learn(GRID_LOG, 9, discount=discount).baseline.value == pytest.approx(returns)


def test_short_episodes_without_next_states_value_a_longer_horizon():
    mdp = orl.MDP(
        orl.DenseKernel(0.7 * envs.random_mdp(2, 4, 2).mdp.kernel.to_dense()), np.eye(4, 2) + 1, 2
    )
    uniform = torch.full((4, 2), 0.5)
    log = orl.sample(mdp, uniform, 20_000)
    log = changed(log, next_state=log.next_state.masked_fill(log.truncated, -1))
    learned, longer = orl.learn(log, 8), orl.MDP(mdp.kernel, mdp.rewards, 8)
    assert learned.estimate.value == pytest.approx(worth(longer, learned.policy), rel=0.03)
    assert learned.baseline.value == pytest.approx(worth(longer, uniform), rel=0.03)


def test_intervals_cover_on_mdps_of_every_kind():
    covered = []
    for seed in range(30):
        mdp, rng = cases.mdp(seed, states=5, horizon=4), np.random.default_rng(seed)
        if (
            mdp.kernel.steps > 1
            or mdp.rewards.ndim > 2
            or mdp.allowed.ndim > 2
            or mdp.terminal.any()
        ):
            mdp = envs.random_mdp(4, 5, 2, successors=2, seed=seed).mdp
        log, target = orl.sample(mdp, cases.policy(rng, mdp), 300, seed), cases.policy(rng, mdp)
        learned = orl.learn(log, 4, discount=mdp.discount)
        found = orl.estimate(log, target, 4, discount=mdp.discount)
        covered += (
            covers(learned.estimate, worth(mdp, learned.policy)),
            covers(found, worth(mdp, target)),
        )
    assert np.mean(covered) >= 0.9


def test_no_gain_is_claimed_where_actions_change_nothing():
    rng = np.random.default_rng(0)
    noisy = [orl.learn(bandit(rng.integers(4, size=200), rng.random(200)), 1) for _ in range(40)]
    assert sum(one.better for one in noisy) <= 3
    assert orl.learn(bandit([0, 1] * 20, [0.1] * 40), 1).verdict.startswith("Not shown")


def test_each_task_gets_its_own_policy():
    tasks = torch.stack([GRID.mdp.rewards, -GRID.mdp.rewards]).unsqueeze(1)
    with pytest.warns(UserWarning, match="terminal state is never paid"):
        seek, avoid = orl.learn(changed(GRID_LOG, reward=None), 12, tasks)
    assert worth(GRID.mdp, seek.policy) > 0.9
    assert worth(GRID.mdp, avoid.policy) < 0.01
    assert seek.estimate == orl.learn(GRID_LOG, 12, GRID.mdp.rewards * GRID.mdp.live).estimate


def test_an_action_never_shown_has_no_bounds_without_a_reward_range():
    log = bandit([0] * 50, np.linspace(0.4, 0.6, 50))
    found = orl.estimate(log, [[0.5, 0.5]], 1)
    assert (found.lower, found.upper, found.support.unseen) == (-math.inf, math.inf, 0.5)
    assert found.support.wanted[0] == ("0", "1", 0)
    bounded = orl.estimate(log, [[0.5, 0.5]], 1, reward_range=(0, 1))
    assert 0.15 < bounded.lower < 0.25 < 0.75 < bounded.upper < 0.85


def test_unlogged_pairs_widen_the_interval_to_cover():
    mdp = envs.random_mdp(6, 6, 2).mdp
    best = orl.plan(mdp).policy
    logged = 1 - best[0] * (torch.arange(6) < 2).unsqueeze(-1)
    found = orl.estimate(orl.sample(mdp, logged / logged.sum(-1, keepdim=True), 2000), best, 6)
    assert found.value < worth(mdp, best) - 0.2
    assert found.bounded
    assert covers(found, worth(mdp, best))


def test_too_few_episodes_say_so():
    learned = orl.learn(GRID_LOG.first(9), 12)
    assert learned.verdict.startswith("Too few")
    assert (learned.estimate.kind, learned.estimate.lower, learned.better) == (
        "none",
        -math.inf,
        False,
    )


@pytest.mark.parametrize("seed", range(8))
def test_finite_sample_intervals_cover_and_shrink(seed):
    rng = np.random.default_rng(seed)
    kernel = cases.kernel("sparse", rng, (), 3, 2, mass=rng.choice([1, 0.8]))[0]
    mdp = orl.MDP(kernel, None, 3, discount=0.9, transition_rewards=rng.uniform(-1, 1, (3, 2, 3)))
    options, widths = {"discount": 0.9, "interval": "finite_sample", "reward_range": (-1, 1)}, []
    for episodes in (10, 1000, 100_000):
        learned = orl.learn(orl.sample(mdp, torch.full((3, 2), 0.5), episodes, seed), 3, **options)
        assert covers(learned.estimate, worth(mdp, learned.policy))
        widths.append(learned.estimate.upper - learned.estimate.lower)
    assert learned.estimate.kind == "finite_sample"
    assert widths[0] > widths[1] > 5 * widths[2]


def test_bad_requests_are_named():
    measurements = orl.Log(range(10**5), range(10**5), [0] * 10**5, range(10**5), [0] * 10**5)
    for call, message in [
        (lambda: orl.learn(measurements, 1000), "Raw measurements"),
        (lambda: orl.learn(changed(GRID_LOG, reward=None), 3), "rewards must be given"),
        (lambda: orl.learn(GRID_LOG, 3, interval="finite_sample"), "needs reward_range"),
        (lambda: orl.learn(GRID_LOG, 3, reward_range=(0, 0.5)), "does not hold the log's rewards"),
        (lambda: orl.learn(GRID_LOG, 3, torch.ones(3, 16, 4)), "one leading axis"),
        (lambda: orl.estimate(GRID_LOG, torch.zeros(16, 4), 3), "does not sum to one"),
        (lambda: orl.estimate(GRID_LOG, torch.ones(3, 1), 3), r"policy must be \[16, 4\]"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            call()


def three_steps(reward, flagged):
    """Nothing that is done matters. `reward` is a function of the step."""
    rng, step = np.random.default_rng(0), np.tile(np.arange(3), 500)
    state, last = rng.integers(3, size=1500), step == 2
    columns = (
        np.arange(1500) // 3,
        state,
        rng.integers(2, size=1500),
        np.where(last, -1, np.roll(state, -1)),
    )
    return orl.Log(*columns, reward(step), step, last & flagged, last & (not flagged))


@pytest.mark.parametrize("horizon", [2, 3, 7])
def test_a_time_limit_flagged_as_termination_is_no_chance_of_ending(horizon):
    log, truth = three_steps(lambda step: 0 * step - 1.0, flagged=True), -min(horizon, 3)
    learned = orl.learn(log, horizon)
    assert learned.policy.shape == (horizon, 3, 2)
    assert learned.estimate.value == pytest.approx(truth)
    assert orl.estimate(log, learned.policy, horizon).value == pytest.approx(truth)
    assert not learned.better
    assert "a time limit ends every episode after 3 steps" in learned.verdict


def test_rewards_past_the_horizon_are_not_counted():
    learned = orl.learn(three_steps(lambda step: 3.0 * (step == 2), flagged=False), 2)
    assert covers(learned.estimate, 0)
    assert not learned.better
    assert "the steps differ" in learned.verdict
