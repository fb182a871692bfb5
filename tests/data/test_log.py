import pytest
import torch

import orl_torch as orl
from orl_torch.data import count

ROWS = {
    "episode": [7, 3, 7, 3, 3],
    "state": [0, 1, 1, 1, 0],
    "action": [0, 1, 0, 1, 0],
    "next_state": [1, 1, 2, 0, 1],
}


def test_steps_follow_the_order_within_each_episode():
    log = orl.Log(**ROWS)
    assert log.step.tolist() == [0, 0, 1, 1, 2]
    assert (len(log), log.episodes, log.horizon) == (5, 2, 3)
    assert (len(log.state_labels), len(log.action_labels)) == (3, 2)
    assert log.first(1).episode.tolist() == [3, 3, 3]


def test_counts():
    counts = count(orl.Log(**ROWS, reward=[1, 2, 3, 4, 5], terminated=[0, 0, 1, 0, 1]))
    assert counts.transitions.T.tolist() == [
        [0, 0, 0, 1],
        [0, 0, 0, 3],  # state 1 is no terminal state, so this ending is an outcome of its own
        [0, 1, 0, 2],
        [0, 1, 1, 0],
        [0, 1, 1, 1],
    ]
    assert counts.times.tolist() == [1] * 5
    assert counts.visits.tolist() == [2, 1, 2]
    assert counts.reward_sums.tolist() == [6, 3, 6]
    assert counts.starts.tolist() == [1, 1, 0]
    assert counts.terminal.tolist() == [False, False, True]


def test_relabelling_matches_by_name():
    log = orl.Log(**ROWS, state_labels=["a", "b", "c"])
    assert log.relabel(("c", "x", "b", "a"), range(2)).state.tolist() == [3, 2, 2, 2, 3]
    with pytest.raises(orl.InputError, match="row 2: state 'c'"):
        log.relabel(("a", "b"), range(2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": []}, "non-empty"),
        ({"action": [0, 1]}, r"action must be \[5\]"),
        ({"state": [0, -1, 0, 0, 0]}, r"state\[1\] is below 0"),
        ({"action": [0, 0.5, 0, 0, 0]}, r"action\[1\] is not a whole number"),
        ({"next_state": [0, 0, -1, 0, 0]}, r"next_state\[2\] is -1"),
        ({"reward": [0, 0, 0, torch.nan, 0]}, r"reward\[3\] is not finite"),
        ({"state_labels": ["a", "b"]}, r"next_state\[2\] is not one of 2 states"),
        ({"state_labels": ["a", "b", "a"]}, "'a' more than once"),
    ],
)
def test_bad_columns_are_named(change, message):
    with pytest.raises(orl.InputError, match=message):
        orl.Log(**ROWS | change)


def test_a_bad_propensity_or_group_is_named_with_its_row():
    columns = [0, 0, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]
    with pytest.raises(orl.InputError, match=r"propensity\[2\] is not in \(0, 1\]: 1.5"):
        orl.Log(*columns, propensity=[1, 0.5, 1.5])
    with pytest.raises(orl.InputError, match=r"group\[1\] changes within its episode"):
        orl.Log(*columns, group=[4, 5, 5])
