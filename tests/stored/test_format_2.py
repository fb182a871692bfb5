"""Files of format 2, and the chances that they gave when written. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

import orl_torch as orl
from orl_torch.experiment.reporting import results

FOLDER = Path(__file__).parent / "format_2"
WRITTEN = json.loads((FOLDER / "chances.json").read_text())


@pytest.mark.parametrize("kind", ["blend", "rule", "clone", "table", "run"])
def test_a_stored_policy_acts_as_it_did(kind):
    policy = orl.load_policy(FOLDER / kind)
    found = [policy.predict_proba(WRITTEN["rows"], step)[:, 0] for step in (0, 1)]
    np.testing.assert_allclose(found, WRITTEN["chances"][kind], atol=1e-5)
    assert policy.action_labels == ("treat", "wait")
    assert (policy.headers.step, policy.headers.first_step) == ("visit", 1)


def test_a_stored_run_keeps_its_shrinkage_its_curves_and_its_job():
    model, curves = orl.load(FOLDER / "run"), results.read_curves(FOLDER / "run")
    assert model.shrinkage > 0
    assert model.nll().item() == pytest.approx(curves[200]["fit/nll"], abs=1e-12)
    assert results.read(FOLDER / "run/job.json")["choices"]["model"] == "neural"
