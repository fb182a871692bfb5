from itertools import permutations

import numpy as np
import pytest
import torch
from scipy import stats

import orl_torch as orl
from orl_torch.offline.inference.scores import Scored
from orl_torch.offline.inference.simultaneous import simultaneous_risk

from logs import covers, noisy, random_policy, worth


def scored(columns):
    return [Scored(torch.tensor(x), torch.arange(len(x)), "", len(x)) for x in columns]


def test_the_risk_is_that_of_the_studentized_range():
    # If the values share an error as large as their own, they and zero are exchangeable.
    noise = np.random.default_rng(0).normal(size=(7, 50_000))
    critical = stats.studentized_range.ppf(0.95, 7, np.inf) / np.sqrt(2)
    assert stats.norm.isf(simultaneous_risk(scored(noise[1:] - noise[0]))) == pytest.approx(
        critical, abs=0.04
    )
    assert simultaneous_risk(scored(noise[[0, 0, 0]])) == pytest.approx(0.025, abs=0.003)


@pytest.mark.parametrize("logged", [True, False])
def test_all_intervals_hold_together(logged):
    held = []
    for seed in range(12):
        true, log = noisy(seed, logged=logged)
        policies = {str(i): random_policy(10 * seed + i, 4, 3) for i in range(6)}
        found, truth = (
            orl.compare(log, policies, 4),
            {k: worth(true, x) for k, x in policies.items()},
        )
        gaps = (
            covers(found.differences[a, b], truth[a] - truth[b]) for a, b in permutations(truth, 2)
        )
        held.append(all(gaps) and all(covers(found.values[k], truth[k]) for k in truth))
    assert sum(held) >= 11


def test_pairing_tells_close_policies_apart(device):
    true, log = noisy(0, 3000)
    best, worst = (orl.plan(true.with_rewards(x * true.rewards)).policy for x in (1, -1))
    close = best.lerp(worst, 0.03)
    found = orl.compare(
        log.to(device), {"worst": worst, "close": close, "today": None, "best": best}, 4
    )
    assert list(found.values) == ["best", "close", "today", "worst"]
    assert found.values["close"].upper > found.values["best"].lower
    assert found.contenders == ["best"]
    assert found.beaten_by("today") == ["best", "close"]
    ahead, behind = found.differences["best", "close"], found.differences["close", "best"]
    assert (ahead.lower, ahead.upper) == pytest.approx((-behind.upper, -behind.lower))
    alone = orl.estimate(log, best, 4)
    assert found.values["best"].value == alone.value
    assert found.values["best"].lower < alone.lower
    assert "4. worst" in str(found)


def test_a_plan_from_the_same_log_does_not_win_by_its_noise():
    wins = 0
    for seed in range(6):
        _, log = noisy(seed, 200, states=12)
        log.reward = torch.randn(len(log), generator=torch.Generator().manual_seed(seed)).double()
        found = orl.compare(log, {"plan": orl.learn(log, 4).policy, "today": None}, 4)
        wins += found.differences["plan", "today"].lower > 0
    assert wins == 0


def test_tasks_give_a_list_and_few_episodes_no_bounds():
    true, log = noisy(1)
    policies = {"a": random_policy(0, 4, 3), "b": lambda rows, step: rows["state"] % 3}
    tasks = torch.stack([true.rewards, -true.rewards])[:, None]
    one, other = (x.differences["a", "b"].value for x in orl.compare(log, policies, 4, tasks))
    assert one == pytest.approx(-other)
    few = orl.compare(log.first(6), policies, 4)
    assert not few.differences["a", "b"].bounded
    assert sorted(few.contenders) == ["a", "b"]


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"a": None}, "2 to 100"),
        ([None, None], "dictionary"),
        ({"a": None, "b": torch.ones(4, 3)}, "^b: "),
    ],
)
def test_bad_input_is_named(policies, message):
    with pytest.raises(orl.InputError, match=message):
        orl.compare(noisy(0)[-1], policies, 4)


def test_rules_are_compared_on_observations():
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=1500), rng.integers(2, size=1500)
    reward, ended = x * action + rng.normal(size=1500), [True] * 1500
    log = orl.Log(
        range(1500), range(1500), action, [-1] * 1500, reward, None, ended, observations={"x": x}
    )
    rules = {"never": lambda rows, step: 0, "sign": lambda rows, step: 1 * (rows["x"] > 0)}
    found = orl.compare(log, rules | {"today": None}, 1)
    assert found.contenders == ["sign"]
    assert covers(found.differences["sign", "never"], stats.norm.pdf(0))
    assert covers(found.differences["never", "today"], 0)
