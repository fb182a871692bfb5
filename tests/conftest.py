import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import orl_torch as orl

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton


def pytest_addoption(parser):
    parser.addoption("--simulate", action="store_true", help="stand in for a GPU on the CPU")


@pytest.fixture(scope="session")
def accelerator(request):
    if request.config.getoption("--simulate"):
        import simulated  # which changes torch for the rest of the process

        return simulated.DEVICE
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.device("cuda")


@pytest.fixture
def simulation(accelerator):
    """The module that simulates a device, for what only it can show."""
    if accelerator.type == "cuda":
        pytest.skip("needs the simulated device")
    return sys.modules["simulated"]


@pytest.fixture
def simulated_triton(simulation, on_triton, monkeypatch):
    if on_triton.type == "cuda":
        pytest.skip("needs Triton's interpreter")
    simulation.use_triton(monkeypatch)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("accelerator")


@pytest.fixture
def compiled():
    with orl.backend("compiled"):
        yield


@pytest.fixture
def on_triton(monkeypatch):
    """Plans with Triton, and gives the device for that: a GPU, or the CPU in the interpreter."""
    if sys.platform != "linux":
        pytest.skip("Triton is for Linux")
    if not torch.cuda.is_available():
        import interpreter  # noqa: F401 - makes it quicker
    monkeypatch.setattr("orl_torch.planning.backends.triton.fallback._given_up", set())
    with orl.backend("triton"):
        yield torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def launched(on_triton, monkeypatch):
    """The names of the Triton programs that have been launched."""
    from orl_torch.planning.backends.triton import launching

    names, launch = [], launching.launch

    def record(program, *arguments, **options):
        names.append(program.fn.__name__)
        launch(program, *arguments, **options)

    monkeypatch.setattr(launching, "launch", record)
    return names


@pytest.fixture
def teams(on_triton, monkeypatch):
    """Tiles so small that small MDPs need teams. Gives the teams' sizes, in the interpreter."""
    from orl_torch.planning.backends.triton import factors, launching, operands, sweeps, tiling

    empty = operands.Batch.empty
    monkeypatch.setattr(operands.Batch, "empty", lambda *x: empty(*x).fill_(torch.nan))
    monkeypatch.setattr(launching, "processors", lambda device, horizon: 4)
    monkeypatch.setattr(sweeps, "tiling", tiling.tiling.__wrapped__)
    monkeypatch.setattr(tiling, "HELD_ALONE", 0)
    monkeypatch.setattr(operands, "PART_LENGTH", 4)
    monkeypatch.setattr(factors, "COPIED_FROM", 0)
    if on_triton.type == "cuda":
        return None
    import interpreter

    return interpreter.run_teams_side_by_side(monkeypatch)


@pytest.fixture
def bus_engines():
    folder = Path(__file__).parents[2] / "shared/data/bus_engines"
    if not folder.is_dir():
        pytest.skip("the bus-engine log is not beside the checkout")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def peak_bytes():
    """Runs a script in a process of its own, and gives that process's peak memory."""
    if sys.platform != "linux" or torch.version.cuda is not None:
        pytest.skip("needs Linux's memory figures, without CUDA's libraries in them")

    def peak_bytes(script):
        script += "\nprint(open('/proc/self/status').read())"
        status = subprocess.check_output([sys.executable, "-c", script], text=True)
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    return peak_bytes
