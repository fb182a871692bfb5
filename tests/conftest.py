from pathlib import Path

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_gpu])])
def device(request):
    return torch.device(request.param)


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
