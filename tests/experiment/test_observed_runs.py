"""From a file of measurements to a policy that acts on another file."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

import orl_torch as orl
from orl_torch import experiment

pd = pytest.importorskip("pandas")

OBSERVED = ("log=visits.csv", "columns.observation=[dose,ward]", "columns.step=visit")
QUICK = ("learner=fitted_q",)


@pytest.fixture
def visits(command):
    """Treating pays at a high dose, but only at the first visit."""
    rng, n = np.random.default_rng(0), 600
    rows = pd.DataFrame({"episode": np.arange(n) // 2, "visit": 1 + np.arange(n) % 2})
    rows = rows.assign(dose=rng.uniform(0, 10, n), ward=rng.choice(["<b>", "s"], n))
    rows = rows.assign(action=rng.choice(["=treat", "wait"], n), high=1 * (rows.dose > 5))
    gain = np.where(rows.high & (rows.visit == 1), 1, -1)
    rows["advice"] = np.where(rows.high, "=treat", "wait")
    rows.assign(reward=rng.normal((rows.action == "=treat") * gain, 0.1)).to_csv("visits.csv")
    Path("new.csv").write_text("Visit;dose;ward;high;note\n1;9,5;s;1;=1+1\n2;9;s;1;-2e3\n1;;s;0;\n")


@pytest.fixture
def predict(monkeypatch, capsys):
    from orl_torch.experiment.cli.predict import main

    def predict(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["orl-predict", *arguments])
        main()
        return list(csv.reader(io.StringIO(capsys.readouterr().out)))

    return predict


def test_a_run_gives_curves_a_report_and_a_policy_that_acts(visits, results, predict):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    values = results(*OBSERVED, "target=advice")
    assert values["learned/lower"] < 0.5 < values["learned/upper"] < 0.7
    assert values["target/lower"] < 0 < values["target/upper"]
    curve = [x.value for x in EventAccumulator("out").Reload().Scalars("training/held_out_reward")]
    assert min(curve) < curve[0] / 2
    page = Path("out/report.html").read_text()
    assert all(x in page for x in ("dose &gt; 5", "Always wait", "Which columns matter", "Overlap"))
    header, *rows = predict("out", "new.csv")
    assert header == ["Visit", "dose", "ward", "high", "note", "action"]
    assert rows[:2] == [
        ["1", "9,5", "s", "1", "'=1+1", "'=treat"],
        ["2", "9", "s", "1", "-2e3", "wait"],
    ]
    assert predict("out", "new.csv", "--step", "1")[1][-1] == "wait"


def test_a_table_run_acts_on_new_rows_too(visits, results, predict):
    results("log=visits.csv", "columns.state=[ward,high]", "columns.step=visit", "target=advice")
    assert [row[-1] for row in predict("out", "new.csv")] == ["action", "'=treat", "wait", "wait"]
    assert predict("out", "visits.csv")[0][-1] == "policy_action"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dose\n1\n", "no column 'ward'"),
        ("dose,ward\n1,east\n", "row 2: ward 'east'"),
        ("dose,ward\n1,s\nlots,s\n", "row 3: dose 'lots'"),
        ("dose,ward,visit\n1,s,0\n", "visit '0' is not from 1 to 2"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_written(visits, results, predict, text, message):
    results(*OBSERVED, *QUICK)
    Path("bad.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        predict("out", "bad.csv", "-o", "acted.csv")
    assert not Path("acted.csv").exists()
    with pytest.raises(SystemExit, match="exists"):
        predict("out", "new.csv", "-o", "new.csv")


def test_the_step_column_serves_despite_a_late_entry_but_not_if_it_holds_dates(
    visits, results, predict
):
    rows = pd.read_csv("visits.csv")[1:]
    rows.to_csv("visits.csv")
    results(*OBSERVED, *QUICK, "ends=truncated")
    assert [row[-1] for row in predict("out", "new.csv")[1:3]] == ["'=treat", "wait"]
    rows.assign(visit=rows.visit.map("2024-01-0{}".format)).to_csv("visits.csv")
    results(*OBSERVED, *QUICK, "ends=truncated", folder="dated")
    with pytest.raises(SystemExit, match="pass --step"):
        predict("dated", "visits.csv")


def test_a_function_is_the_same_target_as_its_column(visits, results, monkeypatch):
    Path("my_advice.py").write_text(
        "def rule(rows, step):\n    return ['=treat' if x > 5 else 'wait' for x in rows['dose']]\n"
    )
    monkeypatch.syspath_prepend(".")
    by_function = results(*OBSERVED, *QUICK, "target=my_advice.rule")
    assert by_function == results(*OBSERVED, *QUICK, "target=advice", folder="other")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("target=advise", "no file and no function.*'advise'"),
        ("target=visits.csv", "a function, a column"),
        ("loss=value_aware", "loss has no effect"),
        ("allowed=visits.csv", "allowed has no effect"),
        ("model=opema", "model= is neural"),
        ("learner=lcb", "needs a log of states"),
        ("trainer.devices=2", "one device"),
    ],
)
def test_what_does_not_apply_is_refused_before_anything_is_written(
    visits, results, override, message
):
    with pytest.raises(SystemExit, match=message):
        results(*OBSERVED, override)
    assert not Path("out").exists()


def test_a_simulator_logs_the_truth_and_takes_a_feature_map(results):
    own = "model=neural", "model.features.anchors=3", "trainer.max_epochs=3"
    values = results("env=inventory", "horizon=3", "episodes=200", *own)
    policy = orl.load_policy("out", features=lambda: orl.MLP(5, 3, anchors=3))
    assert values["learned/true_value"] == orl.envs.inventory(3).value(policy).value
    assert values["learned/true_value"] > values["truth/behavior_value"]
    assert values["learned/covered"] == 1


def test_lightning_trains_the_same_model_as_plain_torch():
    log, lightning = (
        orl.envs.inventory(3).sample(50),
        experiment.UnderLightning({"accelerator": "cpu"}),
    )
    learners = orl.learners.Anchors(device="cpu"), orl.learners.Anchors(trainer=lightning)
    assert_close(*(x.policy(log, 3).critics[0].anchor_values for x in learners))
