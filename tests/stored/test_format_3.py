"""Files of format 3, and the actions that they gave when written. Never regenerate them."""

import json
from pathlib import Path

import pytest

import orl_torch as orl
from orl_torch.data.origins import is_origin

FOLDER = Path(__file__).parent / "format_3"
WRITTEN = json.loads((FOLDER / "actions.json").read_text())
COLUMNS = {
    "trees": {"observation": ["dose", "ward"]},
    "rule": {"observation": ["dose", "ward"]},
    "table": {"state": "high", "next_state": "later"},
    "run": {"state": "high", "next_state": "later"},
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_stored_policy_acts_as_it_did_and_knows_its_log(kind):
    policy = orl.load_policy(FOLDER / kind)
    actions = policy.predict(WRITTEN["rows"], 0)
    assert (actions.tolist(), actions.dtype.kind) == (WRITTEN["actions"][kind], "i")
    log = orl.read_log(FOLDER / "log.parquet", COLUMNS[kind], ends="terminated")
    assert is_origin(log, policy.sketch, policy.columns if log.observations else ())


def test_it_keeps_how_its_log_was_written():
    assert orl.load_policy(FOLDER / "trees").headers.decimal == ","
    for kind in ("table", "run"):
        assert orl.load_policy(FOLDER / kind).headers.step_values == (0, 6)
