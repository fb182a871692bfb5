"""Models of format 4, and the action values that they gave when written. Never regenerate them."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl

FOLDER = Path(__file__).parent / "format_4"
WRITTEN = json.loads((FOLDER / "q.json").read_text())
KINDS = {"neural": orl.AnchorModel, "full_rank": orl.FullRankModel, "rewards": orl.TabularModel}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_plans_as_it_did(kind):
    model = orl.load(FOLDER / kind)
    assert type(model) is KINDS[kind]
    assert_close(orl.plan(model.mdp(4)).q[0], torch.tensor(WRITTEN[kind], dtype=torch.float64))
