"""`columns.control`: what it reads, what it refuses, and that it stays with its rows."""

import pandas as pd
import pytest
import torch

import orl_torch as orl

TEXT = """episode,step,state,action,reward,Site,dose,day
2,1,s,a,1,north,1.5,2024-01-03
1,0,s,b,2,south,,2024-01-01
2,0,t,b,3,north,2.5,2024-01-02
1,1,t,a,4,south,4,
"""
CONTROLS = {"control": ["site", "dose", "day"]}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.csv").write_text(TEXT)
    return tmp_path / "log.csv"


def test_controls_are_categories_numbers_or_dates(path):
    for source in (path, pd.read_csv(path), pd.read_csv(path, parse_dates=["day"])):
        log = orl.read_log(source, CONTROLS, ends="truncated")
        rows = pd.DataFrame(log.controls.rows()).fillna(-1)
        assert log.reward.tolist() == [2, 4, 3, 1]
        assert rows.Site.tolist() == ["south", "south", "north", "north"]
        assert rows.dose.tolist() == [-1, 4, 2.5, 1.5]
        assert (rows.day[[2, 3]] - rows.day[0]).tolist() == [86400, 172800]
        assert log.reading["Controls"] == "Site (categories), dose, day"
        assert log.reading["Columns not used"] == "none"


def test_controls_follow_their_rows(path):
    log = orl.read_log(path, {"control": "site"}, ends="truncated")
    assert list(log.select(torch.tensor([3, 0])).controls.rows()["Site"]) == ["north", "south"]
    other = orl.Log([0], [0], [0], [0], [1.0], control={"Site": ["east"]})
    joined = orl.Log.concat([log, other])
    assert list(joined.controls.rows()["Site"]) == ["south", "south", "north", "north", "east"]
    with pytest.raises(orl.InputError, match="do not have the same controls"):
        orl.Log.concat([log, orl.read_log(path, ends="truncated")])
    with pytest.raises(orl.InputError, match="control must have 1 rows"):
        orl.Log([0], [0], [0], [0], control={"site": ["east", "west"]})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"control": "ward"}, "no column 'ward'"),
        ({"control": ["site", "SITE"]}, "names a column twice"),
        ({"control": "state"}, "no policy may act: remove it from columns.state"),
        ({"control": "dose", "observation": "dose"}, "remove it from columns.observation"),
        ({"control": "reward"}, "'reward' is the reward"),
        ({"control": "action"}, "'action' is the action"),
    ],
)
def test_a_bad_control_is_named(path, columns, message):
    with pytest.raises(orl.InputError, match=message):
        orl.read_log(path, columns, ends="truncated")
