"""The commands use each setting or refuse it, keep users' files, and stop without a traceback."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orl_torch as orl
from orl_torch.experiment.cli import predict, reproduce, summary
from orl_torch.experiment.training.observed import UnderLightning

from tables import visits

SMALL = ("env=riverswim", "episodes=20", "horizon=3", "brackets=false")
OWN_LEARNER = """
import orl_torch as orl

class Worst:
    def policy(self, log, horizon, rewards=None, discount=1.0):
        mdp = orl.TabularModel(log.state_labels, log.action_labels).fit(log).mdp(horizon)
        return orl.plan(mdp.with_rewards(-mdp.rewards), 0.5).policy
"""
OBSERVED = ("log=log.csv", "columns.observation=[state]")


@pytest.fixture
def log(command):
    pd.DataFrame(visits(60)).to_csv("log.csv", index=False)


@pytest.fixture
def run(command, monkeypatch, capsys):
    """Runs another command's module in this process, and gives what it prints."""

    def run(module, *arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["command", *arguments])
        module.main()
        return capsys.readouterr().out

    return run


def acted(run, text, *options):
    Path("new.csv").write_text(text)
    return pd.read_csv(io.StringIO(run(predict, "out", "new.csv", *options)), dtype=str)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ((*SMALL, "epsilon=0.3"), "epsilon"),
        ((*SMALL, "behavior=uniform", "epsilon=0.1"), "epsilon"),
        ((*SMALL, "budget=1e6"), "budget"),
        ((*SMALL, "eps_opt=0.1"), "eps_opt"),
        ((*SMALL, "propensities=true"), "propensities"),
        ((*SMALL, "encoding=cp1251"), "encoding"),
        ((*SMALL, "rewards=log.csv", "tasks=4"), "tasks"),
        ((*SMALL, "launcher=joblib"), "launcher"),
        ((*SMALL, "fit.patience=3"), "patience"),
        ((*SMALL, "optimizer=adam", "+optimizer.lr=1", "fit.logit_learning_rate=1"), "logit_l"),
        (("log=log.csv", "learner=anchors", "optimizer=adamw"), "optimizer"),
        ((*OBSERVED, "learner=fitted_q", "trainer.max_epochs=2"), "trainer"),
        ((*OBSERVED, "learner=cloning", "callbacks=[checkpoint]"), "callbacks"),
    ],
)
def test_a_setting_without_effect_is_refused(results, log, overrides, key):
    with pytest.raises(SystemExit, match=f"{key}\\w* has no effect"):
        results(*overrides)
    assert not Path("out").exists()


def test_so_is_one_in_a_file(command, log):
    Path("mine.yaml").write_text("defaults: [config, _self_]\nlog: log.csv\nepisodes: 10\n")
    with pytest.raises(SystemExit, match="episodes has no effect with log="):
        command("--config-dir=.", "--config-name=mine")


def test_the_trainer_reaches_the_anchors_of_a_table(results, log, monkeypatch):
    epochs, fit = [], UnderLightning._fit

    def record(self, course, whole):
        fit(self, course, whole)
        epochs.append(course.epoch)

    monkeypatch.setattr(UnderLightning, "_fit", record)
    results("log=log.csv", "learner=anchors", "learner.hidden=4", "trainer.max_epochs=1")
    assert epochs == [1] * 6


def test_points_trace_a_log_of_observations(results):
    pd.DataFrame(visits(200, 1)).to_csv("log.csv", index=False)
    results(*OBSERVED, "learner=cloning", "points=2")
    assert list(json.loads(Path("out/curves.json").read_text())["metrics"]) == ["100", "200"]


def test_a_column_can_be_confirmed(results):
    table = pd.DataFrame(visits(300, 1)).assign(x=np.random.default_rng(0).normal(size=300))
    table["x"] += table.action / 2
    table.assign(reward=table.x + table.action).to_csv("log.csv", index=False)
    overrides = "log=log.csv", "columns.observation=[x]", "learner=fitted_q"
    assert results(*overrides)["learned/improvement_lower"] < 0
    assert "The column x all but equals" in Path("out/report.html").read_text()
    assert results(*overrides, "pretreatment=x", folder="again")["learned/improvement_lower"] > 0


def test_only_proved_intervals_are_called_so(results, log):
    results("log=log.csv", "interval=finite_sample", "reward_range=[0,8]")
    rows = Path("out/report.html").read_text().split("<tr>")
    proved = {row.split("</td>")[0].split("<td>")[1] for row in rows if "(proved)" in row}
    assert proved == {"Logging policy", "Learned policy", "Default"}


@pytest.mark.parametrize("target", ["out", "out/policy.csv"])
@pytest.mark.parametrize(
    "source", [("log=log.csv",), ("env=random", "episodes=60", "brackets=false")]
)
def test_a_runs_policy_is_known_by_its_origin(results, log, source, target):
    Path("contrary.py").write_text(OWN_LEARNER)
    results(*source, "learner=contrary.Worst")
    assert results(*source, f"target={target}", folder="again")["target/value"] is None


@pytest.mark.parametrize("model", ["tabular", "opema"])
@pytest.mark.parametrize("months", [(0, 2, 4, 6), (1, 2, 3, 12)])
def test_new_rows_are_numbered_as_the_log_was(results, run, months, model):
    """Only action k pays at the k-th visit."""
    table = pd.DataFrame(visits(200)).assign(action=np.random.default_rng(0).integers(4, size=800))
    table = table.assign(reward=1 * (table.action == table.step), step=np.array(months)[table.step])
    table.to_parquet("log.parquet")
    results("log=log.parquet", f"model={model}")
    rows = "step,state\n" + "".join(f"{month},0\n" for month in months)
    assert acted(run, rows).action.tolist() == list("0123")
    assert orl.load_policy("out").predict([0], 2).tolist() == [2]
    with pytest.raises(SystemExit, match="step '5' is not one of the log's steps"):
        acted(run, "step,state\n5,0\n")


def test_new_rows_keep_the_logs_decimal_mark(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"income": rng.uniform(0, 3000, 300), "action": rng.integers(2, size=300)})
    table["reward"] = rng.normal(table.action == (table.income > 1500), 0.1)
    table.to_csv("log.csv", sep=";", decimal=",", index=False)
    log = orl.read_log("log.csv", {"observation": ["income"]}, ends="terminated")
    orl.learn(log, 1, method="fitted_q").save("out")
    assert acted(run, "id;income\na;2.750\nb;950\n").action.tolist() == ["1", "0"]
    with pytest.raises(SystemExit, match="decimals or thousands"):
        acted(run, "income\n2.750\n950\n")


def test_draws_are_fresh_and_can_be_read_back(run):
    names = ["=A1", "-5%", "'+1", "@home", "+5"]
    label = np.arange(200) % 5
    ended = np.ones(200, bool)
    labels = {"state_labels": names, "action_labels": names}
    log = orl.Log(range(200), label, np.arange(200) // 40, -1 * ended, label, None, ended, **labels)
    orl.learn(log, 1, method="cloning").save("out")
    rows = "state,reward,-note\n" + "=A1,-1,+x\n''+1,-2.5,@y\n" * 40
    first, second, seeded, again = (acted(run, rows, *x) for x in [(), (), *[["--seed=1"]] * 2])
    assert not first.equals(second)
    assert seeded.equals(again)
    texts = [*seeded.columns, *seeded.drop(columns="reward").to_numpy().flat]
    assert all(text == "+5" or text[0] not in "=+-@" for text in texts)
    run(predict, "out", "new.csv", "--seed=1", "-o", "next.csv")
    back = orl.read_log("next.csv", {"group": "-note"}, ends="terminated")
    assert (set(back.action_labels), set(back.state_labels)) == (set(names), {"=A1", "'+1"})


def test_a_policy_table_that_was_cut_short_is_refused(results, log):
    results("log=log.csv")
    lines = Path("out/policy.csv").read_text().splitlines(keepends=True)
    Path("out/policy.csv").write_text("".join(lines[:-3]))
    with pytest.raises(orl.InputError, match="damaged"):
        orl.load_policy("out")


def mine(name):
    (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize("name", ["job.json", "curves.json", "config.yaml", "model.ckpt"])
def test_a_run_keeps_a_users_file(results, name):
    path = mine(name)
    with pytest.raises(SystemExit, match="choose another"):
        results(*SMALL)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("name", ["summary.csv", "differences.csv", "figures/fit_nll.png"])
def test_a_summary_keeps_a_users_file(results, run, name):
    results(*SMALL, folder="out/1")
    path = mine(name)
    with pytest.raises(SystemExit, match="not one that orl wrote"):
        run(summary, "out")
    assert path.read_text() == "mine"
    path.unlink()
    assert run(summary, "out") == run(summary, "out")


@pytest.mark.parametrize("name", ["summary.csv", "multirun.yaml"])
def test_a_sweep_says_so_before_it_starts(command, name):
    path = mine(name)
    with pytest.raises(SystemExit, match="not one that orl wrote"):
        command("--multirun", *SMALL, "hydra.sweep.dir=out")
    assert [*Path("out").iterdir(), path.read_text()] == [path, "mine"]


@pytest.mark.parametrize("name", ["tasks.csv", "summary.json"])
def test_a_reproduction_keeps_a_users_file(run, name):
    path = mine(name)
    with pytest.raises(SystemExit, match="not one that orl wrote"):
        run(reproduce, "tasks", "--quick", "--out=out")
    assert path.read_text() == "mine"


def installed(name):
    return Path(sys.executable).with_name(name)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("name", "library"), [("orl", "libtorch"), ("orl", "scipy"), ("orl-predict", "duckdb")]
)
def test_ctrl_c_prints_no_traceback(log, name, library):
    orl.learn(orl.read_log("log.csv"), 4).save("out")
    os.mkfifo("endless.csv")
    arguments = ["out", "endless.csv"] if name == "orl-predict" else []
    with subprocess.Popen(
        [installed(name), *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while (
            process.poll() is None and library not in Path(f"/proc/{process.pid}/maps").read_text()
        ):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        try:
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
@pytest.mark.parametrize("limit", [100, 3000, 12000])
def test_a_full_disk_names_the_path(command, limit):
    import resource

    done = subprocess.run(
        [installed("orl"), *SMALL, "points=1", "hydra.run.dir=full"],
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "File too large" in line
    assert "full" in line
