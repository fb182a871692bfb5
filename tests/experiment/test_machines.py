"""Runs that share a folder, are stopped early, or meet another kind of machine."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import orl_torch as orl
from orl_torch.devices import pick_device

SMALL = ("episodes=20", "horizon=3", "budget=0", "points=1")
ROOT = Path(__file__).parents[2]


def test_a_second_run_in_a_folder_is_refused(results):
    from orl_torch.experiment.cli.folders import claimed

    with claimed(Path("out")), pytest.raises(SystemExit, match="another run is using"):
        results(*SMALL)
    results(*SMALL)
    assert not list(Path("out").glob(".*"))


def test_a_signal_during_a_query_exits_as_in_training(results, write, monkeypatch, capfd):
    def slow(table, *_):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
        table.db.execute("SELECT sum(hash(range)) FROM range(500000000)").fetchall()

    monkeypatch.setattr("orl_torch.data.reading.table.Table.append", slow)
    write("episode,state,action\n1,a,x\n")
    with pytest.raises(SystemExit) as stop:
        results("log=table.csv")
    assert stop.value.code == 128 + signal.SIGTERM
    assert "To resume" in capfd.readouterr().err


@pytest.mark.parametrize("source", ["env=hard_per_step", "env=random", "log=table.csv"])
def test_a_huge_horizon_is_refused(results, write, source):
    write("episode,state,action,reward\n1,a,x,1\n")
    with pytest.raises(SystemExit, match="past the limit"):
        results(source, "horizon=1000000000")


@pytest.mark.parametrize("available", [False, True])
def test_a_gpu_that_does_not_work_is_passed_over(monkeypatch, available):
    if torch.cuda.is_available():
        pytest.skip("this GPU works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(orl.InputError, match="0 GPUs that work"):
        pick_device("cuda")


def test_a_slurm_job_is_one_run_and_finds_its_folder_again(command, monkeypatch, capfd):
    job = {
        "JOB_ID": "77",
        "NTASKS": "4",
        "JOB_NAME": "fit",
        "PROCID": "0",
        "LOCALID": "0",
        "NODEID": "0",
    }
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("ORL_RUN_NAME", "")  # so that it is restored afterwards
    command(*SMALL)
    (folder,) = Path("runs").iterdir()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    command(*SMALL)
    assert "finished before the job was requeued" in capfd.readouterr().out
    (folder / "results.json").unlink()
    command(*SMALL)
    assert list(Path("runs").glob("*/results.json")) == [folder / "results.json"]


@pytest.mark.parametrize(
    "path", [r"C:\new\table 1.csv", r"\\server\share\a.csv", "C:\\runs\\", r"D:\a\'b (1).csv"]
)
def test_windows_paths_survive_the_command_line(path):
    pytest.importorskip("hydra")
    from hydra import compose, initialize_config_module

    from orl_torch.experiment.cli.overrides import quote_text

    overrides = quote_text([f"log=[{path},{path}]", f"target={path}", f"hydra.run.dir={path}"])
    with initialize_config_module("orl_torch.conf", version_base="1.3"):
        config = compose("config", overrides, return_hydra_config=True)
    assert [*config.log, config.target, config.hydra.run.dir] == [path] * 4


@pytest.fixture
def setup(tmp_path):
    """Runs a copy of scripts/setup with a stand-in for Python, whose pip fails as told."""
    if sys.platform == "win32":
        pytest.skip("needs bash")
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/setup", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / name)

    def setup(suits, pip):
        python = tmp_path / "python"
        shutil.rmtree(tmp_path / ".venv", ignore_errors=True)
        venv = 'mkdir -p .venv/bin; cp "$0" .venv/bin/python'
        python.write_text(
            f'#!/bin/sh\ncase "$*" in -c*) {suits};; *venv*) {venv};; *) {pip};; esac\n'
        )
        python.chmod(0o755)
        environment = os.environ | {"PYTHON": str(python)}
        return subprocess.run(
            [tmp_path / "scripts/setup"], env=environment, capture_output=True, text=True
        )

    return setup


def test_setup_says_which_python_to_install(setup):
    done = setup("false", "true")
    assert (done.returncode, "Install Python 3.13" in done.stderr) == (1, True)


def test_setup_drops_the_pin_only_where_it_has_no_wheel(setup):
    assert setup("true", "echo no network; false").returncode == 1
    refusal = 'echo "The user requested (constraint) torch==2.13.0"; false'
    pinned = f'case "$*" in *constraints*) {refusal};; esac'
    assert setup("true", pinned).returncode == 0


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["tabular", "anchor"])
def test_a_run_gives_the_same_on_an_accelerator(model, results, accelerator):
    small = (
        "env=anchor",
        "env.states=12",
        "horizon=4",
        "episodes=50",
        "budget=1e8",
        f"model={model}",
    )
    here = results(*small, "trainer.accelerator=cpu", "trainer.max_epochs=5")
    there = results(
        *small, f"trainer.accelerator={accelerator.type}", "trainer.max_epochs=5", folder="there"
    )
    assert there == pytest.approx(here, rel=1e-6, abs=1e-9)
