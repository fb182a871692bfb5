"""Runs with `horizon=null`."""

import math

import pytest

import orl_torch as orl

SMALL = "horizon=null", "episodes=60", "points=1"


@pytest.mark.parametrize(
    ("name", "env"),
    [("riverswim", orl.envs.riverswim), ("perishable", orl.envs.perishable_inventory)],
)
def test_a_run_gives_what_python_does(results, capsys, name, env):
    found = results(f"env={name}", "discount=0.9", *SMALL)
    true = env(None).mdp.with_discount(0.9)
    behavior = orl.envs.logging_policy(env(None))
    model = orl.TabularModel(true.states, true.actions).fit(orl.sample(true, behavior, 60))
    fitted = model.mdp(None, true.rewards, 0.9)
    assert found["truth/optimal_value"] == pytest.approx(float(orl.plan(true).value))
    assert found["plugin/suboptimality"] == pytest.approx(orl.suboptimality(true, fitted), abs=1e-9)
    assert found["ope/pointwise_error"] == pytest.approx(orl.pointwise_error(true, fitted))
    assert "ope/global_lower" not in found
    assert "the reward-free gap need a horizon" in capsys.readouterr().out


def test_without_a_discount_an_undefined_metric_says_why(results, capsys):
    found = results("env=gridworld", "env.slip=0", *SMALL)
    assert found["truth/optimal_value"] == pytest.approx(1)
    assert found["task_agnostic/gap"] is None or math.isnan(found["task_agnostic/gap"])
    assert "No task_agnostic/gap: a loop through" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env=riverswim"], "no policy ever ends from state 0"),
        (["env=two_state", "discount=0.9"], "nothing can vary by step"),
        (["env=inventory"], "a simulator needs a horizon"),
        *(
            (["discount=0.9", setting], "needs a horizon")
            for setting in (
                "learner=lcb",
                "target=optimal",
                "radius=true",
                "model=opema",
                "budget=5",
            )
        ),
    ],
)
def test_what_needs_a_horizon_says_so(command, settings, message):
    with pytest.raises(SystemExit, match=message):
        command(*SMALL, *settings)
