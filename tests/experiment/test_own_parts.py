"""Learners, estimators and metrics by config, in a known MDP."""

import json
import sys
from pathlib import Path

import pytest
import torch

import orl_torch as orl

SMALL = "env=gridworld", "horizon=8", "episodes=120", "brackets=false"
ENV = orl.envs.gridworld(8)
LOG = orl.sample(ENV.mdp, orl.envs.logging_policy(ENV), 120)
PARTS = """
import torch, orl_torch as orl

class Always:
    def __init__(self, action: int = 0): self.action = action
    def policy(self, log, horizon, rewards=None, discount=1.0):
        return torch.eye(4)[self.action].expand(horizon, 16, 4)
class Flat:
    def policy(self, log, horizon, rewards=None, discount=1.0): return torch.ones(3)
class Opens:
    def policy(self, log, horizon, rewards=None, discount=1.0): open("absent.npy")
class Counts:
    def estimate(self, log, policy, horizon, rewards=None, discount=1.0):
        return orl.Estimate(log.episodes, 0, 1000)
class Bare:
    def estimate(self, log, policy, horizon, rewards=None, discount=1.0): return 0.5
def states(true, fitted, times: int = 1): return times * true.states
def bracket(true, fitted): return orl.Bracket(1, 2, None)
def table(true, fitted): return true.rewards
def misuses(true, fitted): return orl.plan(fitted, -1)
def divides(model, batch): return 1 / 0
"""


@pytest.fixture(autouse=True)
def parts(write, monkeypatch, tmp_path):
    write(PARTS, "parts.py")
    write("import no_such_package", "broken.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "parts", raising=False)


def test_a_learners_estimate_stands_beside_its_true_value(results):
    found = results(*SMALL, "learner=spibb", "learner.threshold=20", "points=2")
    learned = orl.learn(LOG, 8, method=orl.learners.Spibb(20))
    truth = orl.evaluate(ENV.mdp, learned.policy).value.item()
    assert found["learned/true_value"] == pytest.approx(truth)
    assert found["learned/value"] == pytest.approx(learned.estimate.value)
    assert found["learned/error"] == pytest.approx(learned.estimate.value - truth)
    assert found["learned/covered"] == (learned.estimate.lower <= truth <= learned.estimate.upper)
    written = orl.read_policy("out/policy.csv", range(16), range(4), 8).values[0]
    torch.testing.assert_close(written, learned.policy * ENV.mdp.live)
    assert list(json.loads(Path("out/curves.json").read_text())["metrics"]) == ["60", "120"]


@pytest.mark.parametrize("choice", ["learner=parts.Always", "learner._target_=parts.Always"])
def test_a_learner_of_ones_own(results, choice):
    truth = orl.evaluate(ENV.mdp, torch.eye(4)[[1] * 16]).value.item()
    assert results(*SMALL, choice, "+learner.action=1")["learned/true_value"] == pytest.approx(
        truth
    )
    assert json.loads(Path("out/job.json").read_text())["choices"]["learner"] == "parts.Always"


def test_an_estimator_values_the_optimal_policy_or_the_learners(results):
    found, best = results(*SMALL, "estimator=wis"), orl.plan(ENV.mdp)
    assert found["target/true_value"] == pytest.approx(best.value.item())
    assert found["target/value"] == pytest.approx(
        orl.estimate(LOG, best.policy, 8, estimator="wis").value
    )
    found = results(*SMALL, "estimator=dr", "learner=lcb", folder="both")
    expected = orl.learn(LOG, 8, method="lcb", details=True).estimators["dr"]
    assert found["learned/value"] == pytest.approx(expected.value)


def test_an_own_estimator_sees_only_held_out_episodes_of_a_learned_policy(results):
    found = results(*SMALL, "estimator=parts.Counts", "learner=cautious", "target=uniform")
    assert (found["learned/value"], found["target/value"]) == (120 / 5, 120)


def test_metrics_give_numbers_or_brackets(results):
    metrics = "+metrics.n._target_=parts.states", "+metrics.b._target_=parts.bracket"
    found = results(*SMALL, *metrics, "+metrics.n.times=2")
    custom = {tag: x for tag, x in found.items() if tag.startswith("custom/")}
    assert custom == {"custom/n": 32, "custom/b_lower": 1, "custom/b_upper": 2}


@pytest.mark.parametrize(("overrides", "name"), [([], "plugin"), (["learner=cloning"], "cloning")])
def test_a_name_in_a_users_file_still_chooses_the_learner(command, results, write, overrides, name):
    write("defaults: [config, _self_]\nlearner: plugin\nestimator: auto\n", "mine.yaml")
    command(
        "--config-dir=.", "--config-name=mine", *SMALL, "points=1", *overrides, "hydra.run.dir=a"
    )
    assert json.loads(Path("a/results.json").read_text())["metrics"] == results(
        *SMALL, f"learner={name}"
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learner=parts.Flat", r"the learner Flat: policy must be .* not \[3\]"),
        ("learner=parts.Counts", "parts.Counts is no Learner"),
        ("estimator=parts.Bare", "the estimator Bare must return an orl.Estimate, not float"),
        ("+metrics.t._target_=parts.table", r"metrics.t must return one number .* \[16, 4\]"),
        ("+learner.threshold=3", "learner.threshold has no effect"),
        ("interval=finite_sample", "no effect without learner="),
    ],
)
def test_a_part_of_the_wrong_shape_is_named(results, capfd, override, message):
    with pytest.raises(SystemExit, match=message):
        results(*SMALL, override)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("override", "line"),
    [
        ("learner=parts.Opens", 'open("absent.npy")'),
        ("+metrics.m._target_=parts.misuses", "orl.plan(fitted, -1)"),
        ("loss=parts.divides", "1 / 0"),
        ("learner=broken.Learner", "import no_such_package"),
    ],
)
def test_a_part_that_raises_shows_its_own_traceback(results, capfd, override, line):
    with pytest.raises(SystemExit):
        results(*SMALL, override)
    assert line in capfd.readouterr().err


def test_the_command_line_wins_over_a_target_in_a_users_file(command, results, write):
    write("defaults: [config, _self_]\nlearner: {_target_: parts.Always, action: 1}\n", "mine.yaml")
    mine = "--config-dir=.", "--config-name=mine", *SMALL, "points=1"
    chosen = "learner=spibb", "learner.threshold=3"
    command(*mine, *chosen, "hydra.run.dir=a")
    command(*mine, "hydra.run.dir=b")
    assert json.loads(Path("a/results.json").read_text())["metrics"] == results(*SMALL, *chosen)
    labels = [json.loads(Path(x, "job.json").read_text())["choices"]["learner"] for x in "ab"]
    assert labels == ["spibb", "parts.Always"]


def test_the_log_can_record_the_true_propensities(results):
    found = results(*SMALL, "estimator=is", "target=behavior", "propensities=true")
    assert found["target/value"] == pytest.approx(LOG.reward.sum().item() / 120)  # every ratio is 1
