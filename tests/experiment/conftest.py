import json
import sys

import pytest


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `orl` in this process, from an empty folder."""
    pytest.importorskip("hydra")
    from orl_torch.experiment.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["orl", *arguments])
        main()

    return command


@pytest.fixture
def results(command, tmp_path):
    """Runs `orl` into a folder and gives its metrics."""

    def results(*overrides, folder="out"):
        command("points=1", *overrides, f"hydra.run.dir={folder}")
        stored = json.loads((tmp_path / folder / "results.json").read_text())
        assert stored["format"] == 1
        return stored["metrics"]

    return results


@pytest.fixture
def loopback(monkeypatch):
    """Keeps the processes of a distributed fit on this machine."""
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
