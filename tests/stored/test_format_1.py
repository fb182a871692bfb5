"""Files that release 0.1.0 wrote for this log. Never regenerate them: users hold such files.

episode,state,action,reward,next_state,terminated
1,007,go,1,=b,0
1,=b,stay,2,end,1
2,007,go,3,007,0
2,007,stay,0,=b,0
"""

import json
from pathlib import Path

import pytest

import orl_torch as orl


@pytest.mark.parametrize("kind", ["tabular", "anchor", "neural"])
def test_a_stored_run_opens_whole(kind):
    folder = Path(__file__).parent / "format_1" / kind
    model, results = orl.load(folder), json.loads((folder / "results.json").read_text())
    assert (model.state_labels, model.action_labels) == (("007", "=b", "end"), ("go", "stay"))
    assert model.nll().item() == pytest.approx(results["metrics"]["fit/nll"], abs=1e-12)
    mdp = model.mdp(2)
    assert (mdp.rewards[0].tolist(), mdp.terminal.tolist()) == ([2, 0], [False, False, True])
    policy = orl.read_policy(folder / "policy.csv", model.state_labels, model.action_labels, 2)
    assert policy.values[0, 1].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("kind", ["tabular", "anchor", "neural"])
def test_a_stored_run_acts_on_new_rows(kind):
    policy = orl.load_policy(Path(__file__).parent / "format_1" / kind)
    assert policy.predict({"state": ["007", "=b"]}, step=1).tolist() == ["go", "stay"]
    with pytest.raises(orl.InputError, match="no action for state 'end'"):
        policy.predict({"state": ["end"]}, step=1)
