import math

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.offline.core.task import Task
from orl_torch.offline.uniform.resampling import Resampler

from logs import bandit, changed


def sampled(seed, episodes=300, **options):
    env = orl.envs.random_mdp(**{"horizon": 3, "states": 3, "actions": 2, "seed": seed} | options)
    return env.mdp, orl.sample(env.mdp, orl.envs.logging_policy(env), episodes, seed)


def true_error(true, log, rewards=None, per_step=False):
    model = orl.TabularModel(true.states, true.actions, per_step=per_step).fit(log)
    return orl.global_uniform_error(true, model.mdp(true.horizon, rewards)).lower


def test_one_mean_reward_gets_about_the_normal_quantile():
    rewards = np.random.default_rng(0).normal(size=4000)
    found = [orl.uniform_radius(bandit([0] * 4000, rewards), 1, seed=seed) for seed in range(6)]
    assert 1.9 < np.mean(found) / (rewards.std() / math.sqrt(4000)) < 2.5


def test_it_covers_where_most_successors_are_unseen():
    true, log = sampled(0, 2000, states=100)
    assert 1 < orl.uniform_radius(log, 3, true.rewards) / true_error(true, log, true.rewards) < 1.5


@pytest.mark.parametrize(
    ("episodes", "per_step", "most"), [(300, 0, 2.2), (5, 0, 4), (300, 1, 2.2)]
)
def test_it_covers_the_enumerated_error(episodes, per_step, most):
    ratios = []
    for seed in range(6):
        true, log = sampled(seed, episodes, per_step=bool(per_step))
        rewards = true.rewards if seed % 2 else None
        found = orl.uniform_radius(log, 3, rewards, bool(per_step))
        ratios.append(found / true_error(true, log, rewards, bool(per_step)))
    assert sum(ratio < 1 for ratio in ratios) <= 1
    assert np.median(ratios) < most


def test_a_pair_without_rows_may_lead_to_the_best_state_or_the_worst():
    true = orl.envs.combination_lock(6, 3, 2, slip=0).mdp
    log = orl.sample(
        true, orl.plan(true.with_rewards(-torch.eye(3)[1:2].T.expand(3, 2))).policy, 30
    )
    assert log.state.max() == 0
    assert orl.uniform_radius(log, 6, true.rewards) >= true_error(true, log, true.rewards) == 5


def test_what_only_endings_pay_is_not_earned_at_every_step():
    true = orl.envs.gridworld(40, 2, 2).mdp
    log = orl.sample(true, torch.tensor([0.0, 0.5, 0.5, 0.0]).expand(4, 4), 500)
    assert true_error(true, log) <= orl.uniform_radius(log, 40) < 1.2
    assert orl.uniform_radius(log, 40, reward_range=(0, 1)) > 30


def test_smaller_classes_have_smaller_radii():
    true = orl.envs.random_mdp(4, 4, 3).mdp
    log = orl.sample(true, torch.tensor([0.5, 0.498, 0.002]).expand(4, 3), 600)
    mask = torch.tensor([True, True, False]).expand(4, 3)
    everywhere, supported = (orl.uniform_radius(log, 4, min_rows=n) for n in (None, 50))
    assert supported == orl.uniform_radius(log, 4, allowed=mask) < everywhere / 4
    assert orl.uniform_radius(log, 4, min_rows=50, eps_opt=0.01) < supported


def test_a_state_without_support_keeps_its_commonest_allowed_actions():
    visits, allowed = torch.tensor([[9, 5, 1], [2, 3, 1], [0, 0, 0]]), torch.tensor([1, 0, 1]) > 0
    assert orl.supported_pairs(visits, 5).int().tolist() == [[1, 1, 0], [0, 1, 0], [1, 1, 1]]
    found = orl.supported_pairs(visits, 5, allowed)
    assert found.int().tolist() == [[1, 0, 0], [1, 0, 0], [1, 0, 1]]
    with pytest.raises(orl.InputError, match=r"no pair .* 1000 rows"):
        orl.uniform_radius(sampled(0)[1], 3, min_rows=1000)


def hidden(log, kind):
    luck = torch.rand(len(log), generator=torch.Generator().manual_seed(0)).double()
    return {
        "the steps differ": lambda: changed(log, reward=log.reward + log.step),
        "history matters": lambda: changed(
            log, reward=luck + (log.action.roll(1) - 0.5) * ~log.is_first
        ),
        "a time limit": lambda: changed(log, terminated=log.truncated, truncated=None),
        "the propensities": lambda: changed(log, reward=luck, propensity=0.4 + 0.2 * luck),
        "the log has fewer": lambda: changed(log, group=log.episode % 3),
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        "the steps differ",
        "history matters",
        "a time limit",
        "the propensities",
        "the log has fewer",
    ],
)
def test_it_declines_where_the_table_is_rejected(kind):
    with pytest.warns(UserWarning, match=f"no uniform radius, since {kind}") as caught:
        assert orl.uniform_radius(hidden(sampled(0)[1], kind), 3) == math.inf
    assert caught[0].filename == __file__


def test_per_step_counts_stand_where_only_the_steps_differ():
    assert orl.uniform_radius(hidden(sampled(0)[1], "the steps differ"), 3, per_step=True) < 1


def test_groups_are_redrawn_whole():
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=40).repeat(25) + rng.normal(0, 0.01, 1000)
    apart, whole = (
        orl.uniform_radius(bandit([0] * 1000, rewards, group=group), 1)
        for group in (None, np.arange(1000) // 25)
    )
    assert 3 < whole / apart < 8


def test_draws_are_centred_on_the_counts_with_their_variance():
    env = orl.envs.gridworld(8, 2, 2)
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 3000)
    model = orl.TabularModel(4, 4).fit(log)
    resampler, counted = Resampler(log, model.mdp(8), False, 0), model.kernel().to_dense().detach()
    draws = torch.stack([resampler.draw(Task(8, 1.0), 1).kernel.to_dense()[0] for _ in range(100)])
    variance = (counted * (1 - counted) / model.visit_counts().unsqueeze(-1))[:3]
    assert (draws.mean(0) - counted)[:3].abs().max() < 0.005
    assert draws.var(0)[:3].sum() == pytest.approx(float(variance.sum()), rel=0.15)


def test_tasks_give_a_list_that_scales_with_the_rewards(device):
    true, log = sampled(1)
    one, ten = orl.uniform_radius(
        log.to(device), 3, torch.stack([true.rewards, 10 * true.rewards])[:, None]
    )
    assert ten == pytest.approx(10 * one)


def test_a_pair_that_one_group_shows_is_thin_however_many_rows_it_has():
    for seed in range(4):
        rng, group = np.random.default_rng(seed), np.arange(3000) // 100
        rewards = rng.normal(size=30)[group] + rng.normal(0, 0.3, 3000)
        log = bandit(1 * (group == 0), rewards, group=group)
        assert orl.uniform_radius(log, 1, min_rows=30) > abs(rewards[:100].mean())


def test_a_lone_leading_axis_is_not_settled_by_changing_the_model():
    with pytest.raises(orl.InputError, match=r"rewards\[None\] for the steps"):
        orl.uniform_radius(sampled(0)[1], 3, torch.ones(3, 3, 2))
