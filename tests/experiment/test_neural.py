"""Trained networks against the table, and the losses that go through the planner."""

import csv

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.experiment import train

QUICK = "brackets=false", "tasks=1"


def logged(env, episodes, seed=0):
    return orl.sample(env.mdp, orl.envs.logging_policy(env), episodes, seed)


def distance(env, model):
    return orl.total_variation(env.mdp, model.mdp(env.mdp.horizon)).nanmean().item()


@pytest.mark.parametrize("model", ["neural", "full_rank"])
@pytest.mark.parametrize("env", ["gridworld", "riverswim", "sparse", "lock"])
def test_a_network_is_no_worse_than_the_table(results, env, model):
    run = f"env={env}", "episodes=200", *QUICK
    table, neural = results(*run), results(*run, f"model={model}", folder="neural")
    assert neural["fit/mean_tv"] <= 1.15 * table["fit/mean_tv"]
    assert neural["fit/count_weight"] > 0.5


def test_where_features_tell_the_rows_the_network_gets_the_weight(results):
    run = "env=anchor", "env.states=100", "episodes=200", *QUICK
    table, neural = results(*run), results(*run, "model=neural", folder="neural")
    assert neural["fit/mean_tv"] < 0.4 * table["fit/mean_tv"]
    assert neural["fit/count_weight"] < 0.2
    assert 4 < neural["fit/anchors_in_use"] <= 16


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(64 + 4, 16), nn.Softmax(-1))

    def forward(self, state, action):
        return self.head(torch.cat([self.image(state), action], -1))


def test_a_convolution_takes_pictures_and_is_stored_with_them(device, tmp_path):
    env = orl.envs.gridworld(height=6, width=6, pictures=True)
    log = logged(env, 300)
    torch.manual_seed(0)
    model = orl.AnchorModel(Convolution(), 36, 4, state_features=env.features)
    train(model, log, accelerator=device.type, max_epochs=30)
    assert distance(env, model) <= 1.3 * distance(env, orl.TabularModel(36, 4).fit(log))
    orl.save(model, tmp_path)
    assert orl.load(tmp_path, Convolution()).kernel().to_dense().equal(model.kernel().to_dense())


RIVER = orl.envs.riverswim(horizon=20)


def two_anchors():
    torch.manual_seed(0)
    return orl.AnchorModel(orl.MLP(6, 2, anchors=2), 6, 2)


def test_nothing_follows_a_loss_of_ones_own_unless_asked_for():
    def own(model, batch):
        return model(batch)

    log = logged(RIVER, 300)
    plain = train(two_anchors(), log, own, max_epochs=3)
    assert (plain.concentration, plain.shrinkage) == (None, 0)
    asked = train(two_anchors(), log, own, max_epochs=3, use_counts=True)
    assert asked.rows.equal(plain.rows)
    assert distance(RIVER, asked) < 0.2 * distance(RIVER, plain)


def test_a_loss_that_names_the_log_gets_the_episodes_of_its_batch():
    sizes = set()

    def loss(model, batch, log):
        sizes.add((len(log), int(batch.times.sum())))
        return model(batch)

    train(two_anchors(), logged(RIVER, 100), loss, max_epochs=1)
    assert sizes == {(1800, 1800), (200, 200)}


def test_two_anchors_plan_optimally_under_the_decision_loss_alone():
    log, best = logged(RIVER, 1000), orl.plan(RIVER.mdp).value.item()

    def value(model):
        return orl.evaluate(RIVER.mdp, orl.plan(model.mdp(20)).policy).value.item()

    assert value(train(two_anchors(), log, orl.Decision(20))) > 0.995 * best
    assert value(train(two_anchors(), log, use_counts=False)) < 0.5 * best


def test_a_reward_is_trained_to_what_fit_reward_finds(device):
    mdp = orl.envs.random_mdp(horizon=5, states=5, actions=3).mdp
    features = torch.randn(5, 3, 2, generator=torch.Generator().manual_seed(0)).double()
    mdp = mdp.with_rewards(4 * features.sum(-1))
    log = orl.sample(mdp, orl.plan(mdp, temperature=1.0).policy, 300)
    loss = orl.MaxCausalEntropy(orl.LinearReward(features), horizon=5)
    model = train(orl.TabularModel(5, 3), log, loss, accelerator=device.type)
    expected = orl.fit_reward(orl.TabularModel(5, 3).fit(log).mdp(5), log, features)
    assert_close(loss.reward.weights, expected.weights, atol=0, rtol=0.02)
    assert model.count_error() < 0.01
    assert_close(model.learned_rewards, features @ loss.reward.weights)


def test_a_run_learns_rewards_from_a_log_that_has_none(results, tmp_path):
    env = orl.envs.gridworld(horizon=8, height=3, width=3)
    log = orl.sample(env.mdp, 0.8 * orl.plan(env.mdp).policy + 0.05, 200)
    columns = "episode", "state", "action", "next_state", "terminated"
    with (tmp_path / "log.csv").open("w", newline="") as file:
        rows = torch.stack([getattr(log, name) for name in columns], 1).tolist()
        csv.writer(file).writerows([columns, *rows])
    results("log=log.csv", "loss=max_causal_entropy", "trainer.max_epochs=60")
    model = orl.load("out")
    policy = orl.plan(model.mdp(8)).policy
    assert orl.evaluate(env.mdp, policy).value > 0.95 * orl.plan(env.mdp).value
    assert (tmp_path / "out/learned_rewards.csv").exists()
