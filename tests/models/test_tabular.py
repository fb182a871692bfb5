import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.models.checkpoint import save

from oracles import count_estimate, numpy


def random_log(episodes=30, seed=0):
    env = orl.envs.random_mdp(horizon=4, states=8, actions=3)
    return orl.sample(env.mdp, orl.envs.logging_policy(env), episodes, seed)


SMALL = orl.Log(
    episode=[0, 0, 1, 2],
    state=[0, 1, 0, 0],
    action=[0, 0, 0, 1],
    next_state=[1, 2, 0, 1],
    reward=[1, 8, 3, 8],
    action_labels=3,
)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize(("unvisited", "fill"), [("uniform", 1 / 8), ("zero", 0)])
def test_fit_is_the_count_estimate_bit_for_bit(unvisited, fill, per_step, device):
    log = random_log(12)
    expected = count_estimate(log, 8, 3, per_step)
    assert np.isnan(expected).any()
    model = orl.TabularModel(8, 3, unvisited, per_step).to(device).fit(log)
    table = numpy(model.kernel().to_dense())
    assert table.shape == ((4, 8, 3, 8) if per_step else (8, 3, 8))
    assert (table == np.nan_to_num(expected, nan=fill)).all()
    assert model.count_error() == 0


def test_the_pooled_fill_rewards_and_start():
    mdp = orl.TabularModel(3, 3).fit(SMALL).mdp(2)
    table = numpy(mdp.kernel.to_dense())
    assert_allclose(table[0], [[1 / 2, 1 / 2, 0], [0, 1, 0], [1 / 3, 2 / 3, 0]])
    assert_allclose(table[1], [[0, 0, 1]] * 3)
    assert_allclose(table[2], [[1 / 4, 1 / 2, 1 / 4]] * 3)
    assert mdp.rewards.tolist() == [[2, 8, 4], [8, 8, 8], [5, 5, 5]]
    assert mdp.initial.tolist() == [1, 0, 0]


def test_opema_has_no_data_past_the_log():
    model = orl.TabularModel(3, 3, "zero", per_step=True).fit(SMALL)
    first_action = torch.eye(3)[[0, 0, 0]]
    values = [orl.evaluate(model.mdp(h), first_action).value.item() for h in (1, 2, 5)]
    assert values == [2, 2 + 8 / 2, 2 + 8 / 2]


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_termination_is_dynamics_and_truncation_is_not(flag):
    log = orl.Log([0, 0], [0, 0], [0, 0], [0, 0], [1, 1], **{flag: [False, True]})
    value = orl.plan(orl.TabularModel(1, 1).fit(log).mdp(3)).value
    assert value == (1.75 if flag == "terminated" else 3)


def test_a_row_without_an_outcome_counts_for_its_reward_alone():
    log = orl.Log([0, 0], [0, 0], [0, 0], [0, -1], [1, 3], truncated=[False, True])
    assert orl.plan(orl.TabularModel(1, 1, "zero").fit(log).mdp(3)).value == 6


def test_such_a_row_still_shows_that_the_episode_went_on():
    flags = {"terminated": [0, 1, 0, 0], "truncated": [0, 0, 0, 1]}
    log = orl.Log([0, 0, 1, 1], [0] * 4, [0] * 4, [0, -1, 0, -1], **flags)
    assert orl.TabularModel(1, 1).fit(log).kernel().mass().item() == pytest.approx(3 / 4)


@pytest.mark.parametrize("unvisited", ["pooled", "uniform", "zero"])
def test_opema_values_the_logging_policy_at_its_mean_return(unvisited):
    env = orl.envs.gridworld()
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 500)
    model = orl.TabularModel(16, 4, unvisited, per_step=True).fit(log)
    visits = model.visit_counts().double() + 1e-100
    value = orl.evaluate(model.mdp(20), visits / visits.sum(-1, keepdim=True)).value
    assert value.item() == pytest.approx(log.reward.sum().item() / 500, abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_one_multiplicative_step_from_any_interior_start(seed, device):
    model = orl.TabularModel(8, 3).to(device).observe(random_log(100, seed))
    start = torch.from_numpy(np.random.default_rng(seed).random(len(model.table.rows)))
    model.table.reset(model.table.rows, start)
    assert model.count_error() > 0.1
    model.nll().backward()
    orl.Multiplicative(model).step()
    assert model.count_error() < 1e-15


def test_likelihoods_in_and_out_of_sample():
    model = orl.TabularModel(3, 3).fit(SMALL)
    assert model.nll().item() == pytest.approx(math.log(2) / 2)
    held_out = orl.Log([0, 1, 2], [0, 0, 2], [0, 2, 1], [1, 1, 2])
    assert model.nll(held_out).item() == pytest.approx(-math.log(1 / 2 * 2 / 3 * 1 / 4) / 3)
    assert model.nll(orl.Log([0], [1], [0], [0])) == math.inf


def test_a_plan_is_differentiable_in_the_model():
    model = orl.TabularModel(3, 3, "zero").fit(SMALL)
    orl.evaluate(model.mdp(2), torch.eye(3)[[0, 0, 0]]).value.backward()
    assert model.table.weight.grad.tolist() == [2, 8, 0, 0]  # the next state's reward


def test_refitting_forgets():
    refitted = orl.TabularModel(8, 3).fit(random_log(seed=1)).fit(random_log())
    assert (
        refitted.kernel()
        .to_dense()
        .equal(orl.TabularModel(8, 3).fit(random_log()).kernel().to_dense())
    )


@pytest.mark.parametrize("unvisited", ["pooled", "uniform", "zero"])
def test_memory_follows_the_transitions_seen(unvisited):
    model = orl.TabularModel(1_000_000, 3, unvisited).fit(SMALL)
    assert sum(parameter.numel() for parameter in model.parameters()) == 4
    assert orl.plan(model.mdp(2)).value == 16


def test_labels_are_matched_by_name():
    log = orl.Log([0], [0], [0], [1], state_labels=["2", "5"], action_labels=["go"])
    assert orl.TabularModel(["5", "2"], ["go"]).fit(log).kernel().to_dense()[1, 0, 0] == 1
    assert orl.TabularModel(6, 1, "zero").fit(log).kernel().to_dense()[2, 0, 5] == 1
    assert orl.TabularModel(2, 1).fit(log).state_labels == ("2", "5")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_saved_model_loads_whole(tmp_path, dtype):
    model = orl.TabularModel(["a", "007", "c"], 3, "uniform", per_step=True).to(dtype).fit(SMALL)
    save(model, tmp_path)
    loaded = orl.load(tmp_path)
    assert (loaded.state_labels, loaded.dtype) == (("a", "007", "c"), dtype)
    assert_close(orl.plan(loaded.mdp(3)).q, orl.plan(model.mdp(3)).q, atol=0, rtol=0)


def test_misuse_is_named(tmp_path):
    (tmp_path / "model.ckpt").write_text("junk")
    reward_free = orl.Log([0], [0], [0], [0])
    for call, message in [
        (lambda: orl.TabularModel(3, 3).kernel(), "call fit"),
        (lambda: orl.TabularModel(3, 3, "ones"), "unvisited must be one of"),
        (lambda: orl.TabularModel(2, 3).fit(SMALL), "row 1: state 2 is not one of 2"),
        (lambda: orl.TabularModel(1, 1).fit(reward_free).mdp(2), "rewards must be given"),
        (lambda: orl.load(tmp_path), "damaged"),
        (lambda: orl.load(tmp_path / "absent"), "No such file"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            call()
