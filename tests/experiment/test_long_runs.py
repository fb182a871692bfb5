import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import orl_torch as orl
from orl_torch.experiment import train
from orl_torch.experiment.training.fitting import Fitting

SMALL = ("env=anchor", "env.states=20", "episodes=60", "horizon=5", "budget=0", "points=2")
NEURAL = (*SMALL, "model=neural", "fit.batch_size=64", "trainer.max_epochs=8")

PLATEAU = ("scheduler=plateau", "scheduler.patience=0", "+scheduler.threshold=0.9")


@pytest.fixture
def interrupt(monkeypatch):
    """Sends this process a real signal in the middle of an epoch."""

    def interrupt(number, at_step):
        steps, step = iter(range(10**6)), Fitting.training_step

        def training_step(self, batch):
            if next(steps) == at_step:
                os.kill(os.getpid(), number)
            return step(self, batch)

        monkeypatch.setattr(Fitting, "training_step", training_step)
        monkeypatch.setattr("orl_torch.experiment.training.checkpoints.WORK_PER_SAVE", 0)

    # A shell's background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield interrupt
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize(
    ("number", "at_step", "overrides"),
    [
        (signal.SIGTERM, 0, NEURAL),
        (signal.SIGTERM, 10, NEURAL),
        (signal.SIGINT, 37, NEURAL),
        (signal.SIGTERM, 30, (*NEURAL, *PLATEAU, "callbacks=checkpoint", "learner=cautious")),
        (signal.SIGTERM, 30, (*NEURAL, "scheduler=exponential", "trainer.precision=32-true")),
        (signal.SIGTERM, 9, (*NEURAL, "fit.patience=3", "fit.learning_rate=0.2", "points=1")),
        (signal.SIGINT, 12, (*SMALL, "model=anchor", "trainer.max_epochs=8")),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(
    results, interrupt, capfd, number, at_step, overrides, device
):
    overrides = (*overrides, f"trainer.accelerator={device.type}")
    unbroken = results(*overrides, folder="unbroken")
    interrupt(number, at_step)
    with pytest.raises(SystemExit) as stop:
        results(*overrides)
    assert stop.value.code == 128 + number
    assert "To resume: orl " in capfd.readouterr().err
    assert not Path("out/results.json").exists()
    with pytest.warns(UserWarning, match="unfinished"):
        orl.load("out")
    with pytest.raises(SystemExit, match="other settings"):
        results(*overrides, "seed=1")
    assert results(*overrides) == unbroken
    assert orl.load("out").rows.equal(orl.load("unbroken").rows)
    assert Path("out/curves.json").read_text() == Path("unbroken/curves.json").read_text()
    assert not list(Path("out").glob("fit-*"))


def test_a_run_from_before_a_setting_existed_is_resumed(results, interrupt):
    interrupt(signal.SIGTERM, 10)
    with pytest.raises(SystemExit):
        results(*NEURAL)
    config = Path("out/config.yaml")
    added = ("allowed", "estimator", "optimizer", "scheduler", "callbacks", "logger", "brackets")
    stored = {key: x for key, x in yaml.safe_load(config.read_text()).items() if key not in added}
    config.write_text(yaml.safe_dump(stored | {"learner": "auto", "loss": {}}))
    for path in (*Path("out").glob("fit-*"), Path("out/job.json")):
        path.unlink()
    assert results(*NEURAL) == results(*NEURAL, folder="unbroken")


def test_a_changed_log_is_not_resumed(results, interrupt, write):
    write("episode,state,action,next_state\n1,a,x,a\n")
    interrupt(signal.SIGTERM, 0)
    with pytest.raises(SystemExit):
        results("log=table.csv")
    write("episode,state,action,next_state\n1,a,x,b\n")
    with pytest.raises(SystemExit, match="the data changed"):
        results("log=table.csv")


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_an_interrupted_script_does_not_report_success(interrupt, number, raised):
    interrupt(number, 1)
    with pytest.raises(raised) as stop:
        train(orl.TabularModel(2, 1), orl.Log([0], [0], [0], [1]), optimizer="adam")
    assert getattr(stop.value, "code", 1)


def test_the_command_spreads_a_fit_over_two_processes(results, loopback):
    overrides = (
        *SMALL,
        "points=1",
        "model=anchor",
        "trainer.max_epochs=5",
        "trainer.accelerator=cpu",
    )
    alone = results(*overrides, folder="alone")
    assert results(*overrides, "trainer.devices=2")["fit/nll"] == pytest.approx(
        alone["fit/nll"], abs=1e-12
    )


@pytest.mark.parametrize(
    ("launcher", "plugin"), [("joblib", "joblib"), ("submitit_local", "submitit")]
)
def test_launchers_finish_a_sweep_past_a_failed_job(tmp_path, launcher, plugin):
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    sweep = ["--multirun", f"launcher={launcher}", "episodes=0,20", "horizon=2", "points=1"]
    done = subprocess.run(
        [Path(sys.executable).with_name("orl"), *sweep],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "episodes must be a whole number" in done.stderr
    assert [path.parent.name for path in tmp_path.glob("runs/*/*/results.json")] == ["1"]


def test_the_slurm_config_composes(command, capfd):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    command("launcher=slurm", "hydra.launcher.partition=short", "--cfg=hydra")
    assert "SlurmLauncher" in capfd.readouterr().out


def test_a_run_removes_no_checkpoint_but_its_own(results):
    Path("out").mkdir()
    Path("out/fit-7.ckpt").write_text("mine")
    results("episodes=20", "brackets=false")
    assert Path("out/fit-7.ckpt").read_text() == "mine"
    Path("other").mkdir()
    Path("other/fit-20.ckpt").write_text("mine")
    with pytest.raises(SystemExit, match="already holds a fit-20"):
        results("episodes=20", "brackets=false", folder="other")
