"""A run's final values: the stored file and the table for the terminal."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from orl_torch.files import atomic

FORMAT = 1
FILE_NAME = "results.json"
POLICY_FILE, REPORT_FILE = OTHER_FILES = "policy.csv", "report.html"


def write_results(folder: Path, values: Mapping[str, float]) -> None:
    metrics = {tag: value if math.isfinite(value) else None for tag, value in values.items()}
    with atomic(folder / FILE_NAME) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT, "metrics": metrics}, indent=2) + "\n")


def format_table(values: Mapping[str, float]) -> str:
    """One line a value, with each lower and upper pair on one line."""
    rows = {}
    for tag, value in values.items():
        stem = tag.removesuffix("lower").removesuffix("upper")
        if stem != tag and {f"{stem}lower", f"{stem}upper"} <= values.keys():
            low, high = values[f"{stem}lower"], values[f"{stem}upper"]
            rows[f"{stem}{{lower,upper}}"] = f"[{low:.4g}, {high:.4g}]"
        else:
            rows[tag] = f"{value:.4g}"
    width = max(map(len, rows))
    return "\n".join(f"  {name:<{width}}  {text}" for name, text in rows.items())
