"""Confounders that the log holds: named as controls, or found in the group or the rows' order."""

import numpy as np
import pytest
import torch
from confounded import ALWAYS, GAIN, KINDS, age, confounded, season, sites, weather

import orl_torch as orl

from logs import bandit, covers

CONTROL, GROUP = {"control": "cause"}, {"group": "cause"}
both_kinds = pytest.mark.parametrize("kind", KINDS)


def read(table, kind="table", columns=None):
    return orl.read_log(table, KINDS[kind] | (columns or {}), ends="truncated")


def gain(log, horizon=2):
    return orl.compare(log, ALWAYS, horizon).differences["b", "a"]


def shuffled(table):
    """With new ids too, so that no order is left."""
    ids = np.random.default_rng(0).permutation(table.episode.max() + 1)
    return table.assign(episode=ids[table.episode]).sort_values(["episode", "step"])


@both_kinds
@pytest.mark.parametrize("cause", [sites(30), sites(200, as_text=False), age, weather, season])
def test_a_named_control_removes_its_bias(kind, cause):
    table = shuffled(confounded(0, cause))
    assert gain(read(table, kind)).lower > 2 * GAIN
    adjusted = gain(read(table, kind, CONTROL))
    assert covers(adjusted, 2 * GAIN)
    assert adjusted.upper - adjusted.lower < 1.1
    assert "adjusted for cause" in adjusted.diagnosis


@pytest.mark.parametrize(("through", "horizon"), [("last", 3), ("next", 2), ("reward", 10)])
def test_a_control_may_act_on_the_last_reward_or_on_the_next_state(through, horizon):
    tables = [confounded(seed, sites(30), 1500, horizon, through) for seed in range(3)]
    assert not any(covers(gain(read(x), horizon), horizon * GAIN) for x in tables)
    assert all(covers(gain(read(x, columns=GROUP), horizon), horizon * GAIN) for x in tables)


@both_kinds
@pytest.mark.parametrize(
    ("cause", "columns", "name"),
    [(sites(30), GROUP, "The named group"), (season, None, "The order of the rows")],
)
def test_a_group_or_an_order_that_confounds_becomes_a_control(kind, cause, columns, name):
    table = confounded(1, cause)
    table["reward"] -= 2 * GAIN * (table.action == "b")  # so that a is the better action
    learned = orl.learn(read(table, kind, columns), 2, method="fitted_q")
    assert f"{name} drives both the actions and the outcomes, so it is a control" in learned.verdict
    assert learned.predict_proba({"x": [0, 1, 2]}, 1)[:, 0].mean() > 0.6
    assert [column.name for column in learned.predictor.columns] == ["x"]


def test_the_order_of_the_file_counts_where_the_ids_say_nothing():
    table = confounded(2, season)
    ids = np.random.default_rng(0).permutation(1200)
    table["episode"] = ids[table.episode]
    halves = [read(table[:1200]), read(table[1200:])]
    for log in (read(table), orl.Log.concat(halves)):
        assert covers(gain(log), 2 * GAIN)


@both_kinds
def test_adjusting_leaves_the_logging_policys_value_as_it_was_logged(kind):
    table = confounded(3, weather, 300, 4)
    table = table[table.step <= table.episode % 4]
    log = orl.read_log(table, KINDS[kind] | CONTROL, ends="terminated")
    logged = orl.compare(log, {"log": None, **ALWAYS}, 4, discount=0.8).values["log"]
    assert logged.value == pytest.approx((table.reward * 0.8**table.step).sum() / 300)


def test_a_value_still_varies_with_the_groups_that_were_drawn():
    estimates = [
        orl.estimate(read(confounded(seed, sites(25), 600), columns=GROUP), ALWAYS["b"], 2)
        for seed in range(20)
    ]
    assert sum(covers(x, 2 * GAIN) for x in estimates) >= 18


@both_kinds
def test_nothing_is_adjusted_where_nothing_confounds(kind):
    for seed in range(3):
        for cause, columns in ((sites(30), GROUP), (season, None)):
            log = read(confounded(seed, cause, 500, habit=0), kind, columns)
            assert "control" not in orl.estimate(log, ALWAYS["b"], 2).diagnosis


@pytest.mark.parametrize("keys", [["reward"], ["action", "reward"], ["action"], ["x", "action"]])
@pytest.mark.parametrize("binary", [False, True])
def test_a_file_that_was_sorted_afterwards_gives_the_unsorted_files_answer(keys, binary):
    table = confounded(4, sites(30), 3000, 1, "next", habit=0).drop(columns=["episode", "step"])
    table["reward"] = 1.0 * (table.reward > 0) if binary else table.reward
    table["person"] = range(3000)
    plain, ordered = (
        gain(orl.read_log(x, {"state": "x", "group": "person"}, ends="terminated"), 1)
        for x in (table, table.sort_values(keys, kind="stable"))
    )
    assert "control" not in ordered.diagnosis
    assert ordered.lower == pytest.approx(plain.lower, abs=0.02)


def test_a_cluster_randomized_trial_is_compared_by_its_groups():
    rng = np.random.default_rng(0)
    group = np.arange(3000) // 50
    action = rng.integers(2, size=60)[group]
    log = bandit(action, rng.normal(action + rng.normal(0, 0.5, 60)[group]), group=group)
    learned = orl.learn(log, 1)
    assert learned.better
    assert covers(learned.estimate, 1)
    assert "groups are compared with each other" in learned.verdict


def test_a_change_of_action_under_drift_shows_no_gain():
    time = np.linspace(0, 1, 2000)
    action, reward = 1 * (time > 0.45), np.random.default_rng(0).normal(2 * time)
    for log, cause in (
        (bandit(action, reward), "drift with the order of the rows"),
        (bandit(action, reward, control={"day": time}), "The control day all but fixes the action"),
    ):
        learned = orl.learn(log, 1)
        assert not learned.better
        assert cause in learned.headline


def test_episodes_without_a_peer_are_counted():
    log = read(confounded(5, sites(1200)), columns=CONTROL)
    assert "of the episodes share cause with no other" in gain(log).diagnosis


def test_what_cannot_adjust_says_so():
    table = confounded(6, sites(10), 400)
    log = read(table, columns=CONTROL)
    with pytest.warns(UserWarning, match="do not adjust for cause"):
        assert orl.uniform_radius(log, 2) == np.inf
    proved = orl.estimate(log, ALWAYS["b"], 2, interval="finite_sample", reward_range=(-9, 9))
    assert (proved.kind, "not proved" in proved.assumes) == ("asymptotic", True)


@both_kinds
def test_an_adjusted_policy_knows_its_own_log(kind):
    log = read(confounded(7, sites(10), 300), kind, CONTROL)
    learned = orl.learn(log, 2, method="fitted_q")
    if kind == "table":
        assert (
            "this log" in str(orl.estimate(log, learned, 2)) + orl.estimate(log, learned, 2).grounds
        )
    else:
        with pytest.raises(orl.InputError, match="learned from this log"):
            orl.estimate(log, learned, 2)


def test_a_model_of_ones_own_is_fitted_to_adjusted_rewards():
    table = confounded(8, sites(30))
    table["reward"] -= 2 * GAIN * (table.action == "b")
    for columns, best in ((None, 1), (CONTROL, 0)):
        log = read(table, columns=columns)
        model = orl.TabularModel(log.state_labels, log.action_labels)
        policy = orl.learn(log, 2, method=model.fit).policy
        assert policy[1].argmax(-1).equal(torch.full((3,), best))


def test_a_last_day_of_follow_up_does_not_hide_a_drift():
    table = confounded(9, season, 800, 4)
    table = table[table.episode + 40 * table.step < 800]
    assert "The order of the rows drives" in gain(read(table), 4).diagnosis


def test_differences_between_groups_do_not_hide_a_drift():
    table = confounded(10, season, 1500, 1)
    rng = np.random.default_rng(0)
    table["cause"] = rng.integers(20, size=1500)
    table["reward"] += rng.normal(0, 3, 20)[table.cause]
    assert covers(gain(read(table, columns=GROUP), 1), GAIN)


def test_a_control_that_is_mostly_zero_is_adjusted_for():
    def spend(rng, episodes, horizon):
        amount = rng.lognormal(size=(episodes, 1)) * (rng.random((episodes, 1)) < 0.08)
        return amount, 4.0 * (amount > 0)

    table = confounded(11, spend, 4000, 1, habit=0.5)
    assert not covers(gain(read(table), 1), GAIN)
    assert covers(gain(read(table, columns=CONTROL), 1), GAIN)


def test_a_trial_that_is_sorted_by_site_and_then_by_arm_is_not_adjusted():
    rng = np.random.default_rng(0)
    site, action = np.arange(3000) // 200, np.arange(3000) // 100 % 2
    learned = orl.learn(bandit(action, rng.normal(rng.normal(size=15)[site])), 1)
    assert "order of the rows" not in learned.verdict


def test_the_standard_error_holds_where_the_peers_of_a_level_mostly_act_alike():
    errors = []
    for rng in map(np.random.default_rng, range(30)):
        family = rng.permutation(np.arange(800) // 4)
        level = rng.normal(size=200)[family]
        action = 1 * ((level > 0) ^ (rng.random(800) < 0.08))
        log = bandit(action, rng.normal(level), control={"family": family.astype(str) + "f"})
        difference = orl.compare(log, {"a": [[1, 0]], "b": [[0, 1]]}, 1).differences["b", "a"]
        errors.append(difference.value / difference.standard_error)
    assert np.sqrt(np.mean(np.square(errors))) < 1.25


def test_a_control_that_fixes_the_action_in_each_state_is_asked_about():
    rng = np.random.default_rng(0)
    site, state = rng.integers(10, size=1000), rng.integers(2, size=1000)
    action = rng.integers(2, size=(10, 2))[site, state]
    log = bandit(action, rng.normal(action), state, control={"site": site})
    assert "The control site all but fixes the action" in orl.learn(log, 1).headline


def test_an_empty_control_is_not_said_to_be_adjusted_for():
    log = read(confounded(12, age, 200).assign(cause=np.nan), columns=CONTROL)
    diagnosis = gain(log).diagnosis
    assert "cause is empty or constant" in diagnosis
    assert "adjusted for cause" not in diagnosis
