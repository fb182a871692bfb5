import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import orl_torch as orl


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


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("accelerator")


@pytest.fixture
def compiled():
    with orl.backend("compiled"):
        yield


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
