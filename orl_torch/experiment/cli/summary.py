"""The `orl-summary` command."""

import argparse
import sys
from pathlib import Path

from orl_torch.checks import InputError


def main() -> None:
    parser = argparse.ArgumentParser(
        "orl-summary",
        description="Write summary.csv, differences.csv and figures for a folder of runs.",
    )
    parser.add_argument("folder", type=Path, help="searched at any depth")
    folder = parser.parse_args().folder
    from orl_torch.experiment.reporting.summary import summarise  # --help should not wait for it

    try:
        print(summarise(folder))
    except (InputError, OSError) as error:
        sys.exit(f"orl-summary: {error}")
