import numpy as np
import pytest
import scipy.optimize
import torch

import orl_torch as orl

from logs import bandit, changed, noisy, worth


def test_a_bandit_is_filled_like_water():
    log = bandit([0] * 100 + [1] * 30 + [2] * 10, None)
    assert orl.design(log, 1, 60)[0, 0].tolist() == pytest.approx([0, 1 / 3, 2 / 3], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("per_step", [False, True])
def test_it_reaches_the_optimum_of_a_general_solver(seed, per_step):
    env = orl.envs.random_mdp(3, 3, 2, successors=2, seed=seed)
    log = orl.sample(env.mdp, torch.tensor([0.9, 0.1]).expand(3, 2), 20, seed)
    model = orl.TabularModel(3, 2, "uniform", per_step).fit(log)
    mdp, rows = model.mdp(3), model.visit_counts()

    def loss(policy):
        visits = orl.occupancy(mdp, policy).detach()
        return float(((rows + 50 * (visits if per_step else visits.sum(0)) + 1) ** -0.5).sum())

    def of_chances(x):
        return loss(np.stack([x, 1 - x], -1).reshape(3, 3, 2))

    best = scipy.optimize.minimize(of_chances, np.full(9, 0.5), bounds=[(0, 1)] * 9).fun
    assert loss(orl.design(log, 3, 50, per_step=per_step)) <= 1.002 * best


def test_rounds_open_a_lock_that_uniform_logging_does_not(device):
    env = orl.envs.combination_lock(15, 8)
    true, tasks = env.mdp.to(device), torch.eye(8)[:, None, :, None].expand(-1, -1, -1, 3)
    designed, overall = orl.envs.collect(true, 300, 50)
    uniform = orl.sample(true, orl.envs.logging_policy(env), 300)
    ours, theirs = (
        orl.task_agnostic_gap(true, orl.TabularModel(8, 3).fit(log).mdp(15), tasks)
        for log in (designed, uniform)
    )
    assert designed.episodes == 300
    assert designed.propensity[designed.episode < 50].tolist() == pytest.approx([1 / 3] * 750)
    assert ours < theirs / 10
    assert designed.reward.sum().item() / 300 == pytest.approx(worth(true, overall), abs=0.3)


@pytest.mark.parametrize("steps", [(), (4,)])
@pytest.mark.parametrize("floor", [None, -10])
def test_it_keeps_to_the_mask(steps, floor):
    allowed = torch.rand(*steps, 4, 3, generator=torch.Generator().manual_seed(0)) < 0.5
    allowed[..., 1] = True
    policy = orl.design(noisy(0)[-1], 4, 100, "own", allowed, floor)
    assert not (policy * ~allowed).any()
    torch.testing.assert_close(policy.sum(-1), torch.ones(4, 4).double())


def test_tasks_draw_the_episodes_to_their_contenders():
    rng, actions = np.random.default_rng(0), np.arange(200) % 4
    log = bandit(actions, np.array([1, 1, -3, -3])[actions] + rng.normal(size=200))
    assert orl.design(log, 1, 100)[0, 0].tolist() == pytest.approx([0.25] * 4, abs=0.01)
    assert orl.design(log, 1, 100, "own")[0, 0, :2].sum() > 0.95
    assert orl.design(log, 1, 100, torch.eye(4)[3:])[0, 0, 3] > 0.95


def test_a_floor_holds_and_still_explores():
    for seed in range(2):
        true = orl.envs.random_mdp(5, 4, 3, seed=seed).mdp
        best = orl.plan(true).policy
        log = orl.sample(true, 0.7 * best + 0.1, 1500, seed)
        log = changed(log, reward=log.reward + torch.randn(len(log)).double() / 2)
        free, top = worth(true, orl.design(log, 5, 1500)), worth(true, best)
        floor = (free + top) / 2
        assert (
            free < floor <= worth(true, orl.design(log, 5, 1500, floor=floor)) < (floor + top) / 2
        )


def test_a_floor_avoids_an_action_that_was_never_tried():
    rng, actions = np.random.default_rng(0), np.arange(400) % 2
    log = bandit(actions, 1.0 * (rng.random(400) < 0.9), action_labels=3)
    assert orl.design(log, 1, 100)[0, 0, 2] > 0.99
    assert orl.design(log, 1, 100, floor=0.6)[0, 0, 2] == 0
    assert 0 < orl.design(log, 1, 100, floor=0.6, reward_range=(-2, 1))[0, 0, 2] < 0.1


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (300, {"floor": 100}, "no policy to be worth 100: the most is"),
        (5, {"floor": 0}, "fewer than 10"),
        (300, {"floor": 0, "rewards": torch.ones(2, 1, 4, 3)}, "one task"),
        (300, {"tasks": "mine"}, "own"),
        (300, {"tasks": torch.ones(2, 4, 3)}, "tasks has one leading axis"),
    ],
)
def test_bad_input_is_named(episodes, options, message):
    with pytest.raises(orl.InputError, match=message):
        orl.design(noisy(0, episodes)[-1], 4, 100, **options)
