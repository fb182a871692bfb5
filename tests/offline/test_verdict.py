"""The verdict lists what this log makes it assume, and hands over nothing that looks worse."""

import numpy as np
import pytest
from confounded import ALWAYS, KINDS, confounded, sites

import orl_torch as orl

from logs import bandit

both_kinds = pytest.mark.parametrize("kind", KINDS)


def plain_table(seed, horizon=2):
    return confounded(seed, sites(1), 600, horizon, habit=0)


@both_kinds
def test_dropout_is_named_with_its_share_by_action(kind):
    table = plain_table(0)
    starts = table[table.step == 0]
    leavers = starts[starts.action == "b"].episode[::4]
    share = len(leavers) / (starts.action == "b").sum()
    cut = table[(table.step == 0) | ~table.episode.isin(leavers)]
    whole, partial = (
        orl.estimate(orl.read_log(x, KINDS[kind], ends="truncated"), ALWAYS["b"], 2).assumes
        for x in (table, cut)
    )
    assert "dropout" not in whole
    assert f"cut short is {100 * share:.3g}% for b, 0% for a" in partial


@both_kinds
def test_rare_outcomes_are_named_until_a_range_is_given(kind):
    log = orl.read_log(plain_table(1, 1), KINDS[kind], ends="terminated")
    assert "rare outcome" in (verdict := orl.learn(log, 1, method="cloning").verdict)
    assert "reward_range" in verdict
    assert "rare" not in orl.learn(log, 1, method="cloning", reward_range=(-9, 9)).verdict


@both_kinds
def test_a_deterministic_logging_policy_is_named(kind):
    table = plain_table(2, 1)
    strict = table.assign(action=np.where(table.x > 0, "b", "a"))
    for rows, is_named in ((table, False), (strict, True)):
        log = orl.read_log(rows, KINDS[kind], ends="terminated", pretreatment="x")
        verdict = orl.learn(log, 1, method="fitted_q").verdict
        assert ("logging policy is nearly deterministic" in verdict) == is_named


@both_kinds
def test_the_default_hands_over_no_plan_that_is_estimated_below_the_logging_policy(kind):
    method = "cautious" if kind == "table" else orl.learners.Blend(members=[orl.learners.FittedQ()])
    rivals = []
    for seed in range(8):
        table = plain_table(seed, 1)
        table["reward"] = np.random.default_rng(seed + 100).normal(size=len(table))
        learned = orl.learn(orl.read_log(table, KINDS[kind], ends="terminated"), 1, method=method)
        is_clone = learned.rival == "a clone of the logging policy"
        assert is_clone or learned.estimate.value >= learned.baseline.value
        rivals.append(is_clone)
    assert any(rivals)


def test_a_named_learner_keeps_its_policy_and_the_verdict_advises_against_it():
    class Worst:
        def policy(self, log, horizon, rewards=None, discount=1.0):
            return [[1, 0]]

    rng = np.random.default_rng(0)
    action = rng.integers(2, size=400)
    learned = orl.learn(bandit(action, rng.normal(action)), 1, method=Worst())
    assert learned.policy.tolist() == [[[1, 0]]]
    assert "Keep the logging policy." in learned.verdict


def test_a_clone_does_not_replace_a_plan_that_beats_it():
    """The logging policy's best action is forbidden, so that nothing is worth as much."""
    rng = np.random.default_rng(0)
    action = rng.choice(3, 3000, p=[0.1, 0.1, 0.8])
    learned = orl.learn(bandit(action, rng.normal(action)), 1, allowed=[[1, 1, 0]])
    assert learned.policy.tolist() == [[[0, 1, 0]]]
