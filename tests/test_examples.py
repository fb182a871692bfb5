import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_published_bus_engine_costs(bus_engines):
    command = [sys.executable, EXAMPLES / "bus_engines.py", bus_engines / "log.csv"]
    lines = subprocess.check_output(command, text=True).splitlines()
    found = [float(line.split()[-1]) for line in lines]
    assert found == pytest.approx([10.075, 2.293, -163.584], abs=5e-4)
