import csv

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases

pytest.importorskip("duckdb")

LABELS = ("low", "007"), ("keep", "swap")
REWARDS = "state,action,reward\nlow,keep,1\nlow,swap,2\n007,keep,3\n007,swap,4\n"


def test_rewards_without_steps_hold_at_every_step(write):
    values, tasks = orl.read_rewards(write(REWARDS), *LABELS, horizon=5)
    assert (values.tolist(), tasks) == ([[[[1, 2], [3, 4]]]], None)


def test_rewards_by_task_and_step(write):
    path = write("Task;Step;State;Action;Reward\nb;1;007;swap;-1\na;0;low;keep;2\n")
    values, tasks = orl.read_rewards(path, *LABELS, horizon=2, needed=False)
    assert tasks == ("a", "b")
    assert (values[0, 0, 0, 0], values[1, 1, 1, 1], values.isfinite().sum()) == (2, -1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REWARDS.replace("007,swap", "7,swap"), "row 5: state '7' is not one of the 2 known"),
        (REWARDS.replace("007,swap", "007,keep"), "row 5: action 'keep' is listed twice"),
        (REWARDS.replace("007,swap,4\n", ""), "no reward for action 'swap' in state '007'"),
        ("step,state,action,reward\n2,low,keep,1", "row 2: step '2' is not from 0 to 1"),
    ],
)
def test_bad_rewards_are_named(write, text, message):
    with pytest.raises(orl.InputError, match=message):
        orl.read_rewards(write(text), *LABELS, horizon=2)


def test_policies_survive_a_round_trip_and_a_spreadsheet(tmp_path):
    states, actions = ("=1+1", "'=1+1", "-3", 'a,"b"\nc', "Zoë", "'tis"), ("@home", "+", "NA")
    policy = cases.thinned(
        np.random.default_rng(0), cases.simplex(np.random.default_rng(1), 2, 4, 6, 3)
    )
    path = tmp_path / "policy.csv"
    orl.write_policy(path, policy, states, actions, tasks=("-x", "y"))
    values, tasks = orl.read_policy(path, states, actions, horizon=4)
    assert tasks == ("-x", "y")
    assert_close(values, policy, atol=1e-15, rtol=0)
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if cell[0] in "=+-@"} == {"-3"}


def test_a_policy_needs_no_probabilities_but_they_must_sum_to_one(write):
    policy = orl.read_policy(write("state,action\nlow,swap"), *LABELS, horizon=3).values
    assert policy.equal(torch.tensor([[[[0, 1], [0, 0]]]]).double())
    with pytest.raises(orl.InputError, match="sum to 2 in state 'low'"):
        orl.read_policy(write("state,action\nlow,swap\nlow,keep"), *LABELS, horizon=3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("state,action\nlow,swap\n", [[[0, 1], [1, 1]]]),
        ("State;Action;Allowed;Why\nlow;swap;no;unsafe\n007;swap;yes;\n", [[[1, 0], [0, 1]]]),
        ("step,state,action,allowed\n1,007,keep,0\n", [[[1, 1], [1, 1]], [[1, 1], [0, 1]]]),
    ],
)
def test_allowed_actions(write, text, expected):
    assert orl.read_allowed(write(text), *LABELS, horizon=2).int().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("state,action,forbidden\nlow,swap,yes\n", "must be called allowed"),
        ("state,action,allowed\nlow,swap,no\nlow,keep,no\n", "no action is allowed in state 'low'"),
        ("task,state,action\na,low,swap\n", "hold for all tasks"),
    ],
)
def test_unclear_allowed_actions_are_refused(write, text, message):
    with pytest.raises(orl.InputError, match=message):
        orl.read_allowed(write(text), *LABELS, horizon=2)


def test_tables_may_list_states_that_the_log_lacks(write):
    rule = write("state,action\nlow,swap\nhigh,operate\n007,keep\nhigher,keep\n")
    assert orl.read_policy(rule, *LABELS, horizon=1).values.tolist() == [[[[0, 1], [1, 0]]]]
    rewards = write(REWARDS + "high,keep,9\nlow,operate,9\n")
    assert orl.read_rewards(rewards, *LABELS, horizon=1).values.tolist() == [[[[1, 2], [3, 4]]]]
    for text, message in [("low,operate", "known actions"), ("high,keep", "known states")]:
        with pytest.raises(orl.InputError, match=message):
            orl.read_policy(write(f"state,action\n{text}\n"), *LABELS, horizon=1)
