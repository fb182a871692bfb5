"""What every learner and estimator owes on both kinds of log, in a world that is read as either."""

import numpy as np
import pandas as pd
import pytest

import orl_torch as orl
from orl_torch.offline.estimators import ESTIMATORS, CrossFitted
from orl_torch.offline.learners import LEARNERS

from logs import covers

KINDS = {"table": {"state": "level"}, "measurements": {"observation": ["level"]}}
NEED_A_TABLE = ("plugin", "lcb", "robust", "spibb")
LEVELS = {"level": np.arange(3)}
both_kinds = pytest.mark.parametrize("kind", KINDS)
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def frame(seed, episodes=400):
    """Two steps, each at a fresh level from 0 to 2. Action b pays level - 0.5, and a nothing."""
    rng = np.random.default_rng(seed)
    level = rng.integers(3, size=2 * episodes)
    takes_b = rng.random(2 * episodes) < 0.3 + 0.2 * level
    return pd.DataFrame(
        {
            "episode": np.arange(episodes).repeat(2),
            "step": np.tile([0, 1], episodes),
            "level": level,
            "action": np.where(takes_b, "b", "a"),
            "reward": rng.normal(takes_b * (level - 0.5), 0.5),
        }
    )


def read(table, kind):
    return orl.read_log(table, KINDS[kind], ends="truncated")


def always_b(rows, step):
    return "b"


def true_value(policy):
    return sum(policy.predict_proba(LEVELS, h)[:, 1] @ (np.arange(3) - 0.5) / 3 for h in range(2))


@both_kinds
@every_estimator
def test_an_estimator_covers_and_its_class_gives_what_its_name_gives(kind, name):
    log = read(frame(0), kind)
    estimate = orl.estimate(log, always_b, 2, estimator=name)
    assert covers(estimate, 1)
    assert estimate.upper - estimate.lower < 1
    assert estimate == ESTIMATORS[name]().estimate(log, always_b, 2)


@both_kinds
@every_estimator
def test_the_order_of_rows_changes_nothing_and_the_unit_of_reward_only_the_unit(kind, name):
    table = frame(1)
    other = table.assign(reward=1024 * table.reward).sample(frac=1, random_state=0)
    plain, scaled = (
        orl.estimate(read(x, kind), always_b, 2, estimator=name) for x in (table, other)
    )
    assert scaled.lower == pytest.approx(1024 * plain.lower, rel=1e-4)


@both_kinds
@pytest.mark.parametrize("parent", [*ESTIMATORS.values(), CrossFitted])
def test_the_score_of_a_subclass_is_used_everywhere(kind, parent):
    class Halved(parent):
        def score(self, held_out):
            scored = plain.score(held_out)
            return scored._replace(scores=scored.scores / 2)

    plain = ESTIMATORS["dr"]() if parent is CrossFitted else parent()
    log = read(frame(2, 150), kind)
    for value in (
        lambda x: orl.estimate(log, always_b, 2, estimator=x),
        lambda x: orl.compare(log, {"b": always_b, "log": None}, 2, estimator=x).values["b"],
        lambda x: orl.learn(log, 2, method="cloning", estimator=x).estimate,
    ):
        assert value(Halved()).value == pytest.approx(value(plain).value / 2)


@both_kinds
@pytest.mark.parametrize("name", LEARNERS)
def test_learn_hands_over_the_learners_policy_with_an_honest_value(kind, name):
    log = read(frame(3), kind)
    if kind == "measurements" and name in NEED_A_TABLE:
        for call in (
            lambda: orl.learn(log, 2, method=name),
            lambda: LEARNERS[name]().policy(log, 2),
        ):
            with pytest.raises(orl.InputError, match="needs a log of states"):
                call()
        return
    learned = orl.learn(log, 2, method=name)
    assert covers(learned.estimate, true_value(learned))
    assert learned.better == (name != "cloning")
    alone = LEARNERS[name]().policy(log, 2)
    for step in range(2):
        chances = alone[step].numpy() if kind == "table" else alone.predict_proba(LEVELS, step)
        assert chances == pytest.approx(learned.predict_proba(LEVELS, step))
        assert name == "cloning" or chances[:, 1].tolist() == [0, 1, 1]
