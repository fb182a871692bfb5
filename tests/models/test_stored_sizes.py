"""A checkpoint's stated sizes are checked, and a model can take on another log's labels."""

from pathlib import Path

import pytest
import torch

import orl_torch as orl

STORED = Path(__file__).parents[1] / "stored/format_1"
HUGE = torch.zeros(1).expand(10**12)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("tabular", lambda x, _: x["_extra_state"].update(states=10**12)),
        ("tabular", lambda x, _: x["_extra_state"].update(actions=10**12)),
        ("tabular", lambda x, _: x.update(times=HUGE)),
        ("tabular", lambda x, _: x.update(starts=x["starts"][1:])),
        ("tabular", lambda x, _: x.update(transitions=x["transitions"] + 10**6)),
        ("tabular", lambda x, _: x.update({"table.weight": x["table.weight"][1:]})),
        ("tabular", lambda x, _: x.pop("pairs")),
        ("anchor", lambda x, _: x.update({"encoder.weights": x["encoder.weights"][..., :1]})),
        ("neural", lambda _, settings: settings.update(hidden=10**6)),
        ("neural", lambda _, settings: settings.update(layers=10**9)),
    ],
)
def test_sizes_that_are_huge_or_do_not_match_are_refused(tmp_path, kind, change):
    stored = torch.load(STORED / kind / "model.ckpt")
    change(stored["state_dict"], stored["settings"])
    torch.save(stored, tmp_path / "model.ckpt")
    with pytest.raises(orl.InputError, match="is damaged"):
        orl.load(tmp_path)


def test_a_model_is_fitted_again_to_a_log_with_new_labels():
    def log(states):
        return orl.Log(
            [0, 0], [0, 1], [0, 0], [1, len(states) - 1], state_labels=states, action_labels=["go"]
        )

    anchors = orl.AnchorModel(torch.eye(2).double()[:, None], 2)
    for model in (orl.TabularModel(2, 1), orl.TabularModel(["a", "b"], 1), anchors):
        assert model.fit(log(["a", "b"])).fit(log(["b", "a"])).state_labels == ("a", "b")
        assert model.fit(log(["x", "y"])).state_labels == ("x", "y")
    grown = orl.TabularModel(2, 1).fit(log(["a", "b"])).fit(log(["a", "b", "c"]))
    assert grown.kernel().to_dense()[1, 0].tolist() == [0, 0, 1]
