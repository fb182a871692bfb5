"""Policies act on new rows, and come back from a folder as they were."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import orl_torch as orl

pd = pytest.importorskip("pandas")
pytest.importorskip("duckdb")

NEW = pd.DataFrame({"dose": [9.0, 1.0, np.nan], "ward": ["s", "s", "n"], "other": 0})


def table(episodes=400):
    """Treating pays in the north ward, and elsewhere at a high dose."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"dose": rng.uniform(0, 10, episodes), "ward": rng.choice(["n", "s"], episodes)}
    )
    rows["action"], rows["high"] = rng.choice(["wait", "treat"], episodes), 1 * (rows.dose > 5)
    gain = np.where((rows.ward == "n") | (rows.dose > 5), 1, -1)
    return rows.assign(reward=rng.normal((rows.action == "treat") * gain, 0.1))


def log_of(**columns):
    return orl.read_log(table(), columns, ends="terminated")


@cache
def learned():
    return orl.learn(log_of(observation=["dose", "ward"]), 1, details=True)


class Linear(nn.Module):
    def __init__(self, state_dim, action_dim):
        super().__init__()
        self.layer = nn.Linear(state_dim + action_dim, 5)

    def forward(self, state, action):
        return self.layer(torch.cat([state, action], -1)).softmax(-1)


@pytest.mark.parametrize(
    "rows",
    [
        NEW,
        NEW.to_dict("list"),
        NEW.convert_dtypes(),
        NEW.astype(str),
        NEW.rename(columns=str.upper),
    ],
)
def test_rows_in_any_form(rows):
    assert learned().predict(rows, 0).tolist() == ["treat", "wait", "treat"]
    assert learned().predict_proba(rows, 0).tolist() == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("rows", "step", "message"),
    [
        (NEW.drop(columns="ward"), 0, "no column 'ward'"),
        (NEW.assign(ward="east"), 0, "ward 'east' is not among"),
        (NEW.assign(dose="high"), 0, "dose 'high' is not a number"),
        (NEW.assign(dose=np.inf), 0, "dose.0. is not a finite"),
        ({"dose": [1, 2], "ward": ["n"]}, 0, "one length"),
        (NEW, 1, "step is not from 0 to 0"),
    ],
)
def test_bad_rows_are_named(rows, step, message):
    with pytest.raises(orl.InputError, match=message):
        learned().predict(rows, step)


def test_a_table_acts_on_the_columns_of_its_state(tmp_path):
    found = orl.learn(log_of(state=["ward", "high"]), 1)
    found.save(tmp_path)
    for policy in (found, orl.load_policy(tmp_path)):
        rows = {"high": [1.0, 0.0, 0.0], "ward": ["s", "s", "n"]}
        assert policy.predict(rows, 0).tolist() == ["treat", "wait", "treat"]
        with pytest.raises(orl.InputError, match="high '2' is not among"):
            policy.predict({"high": [2], "ward": ["s"]}, 0)


def test_draws_follow_the_chances_and_the_seed():
    clone = orl.learn(log_of(observation=["dose"]), 1, method="cloning")
    rows = {"dose": np.full(20_000, 5.0)}
    drawn = clone.predict(rows, 0, seed=1)
    assert (drawn == "treat").mean() == pytest.approx(clone.predict_proba(rows, 0)[0, 0], abs=0.02)
    assert (drawn == clone.predict(rows, 0, seed=1)).all()


@pytest.mark.parametrize("part", ["policy", "rule"])
def test_a_stored_policy_is_plain_and_acts_the_same(tmp_path, part):
    orl.save_policy(policy := getattr(learned(), part), tmp_path)
    assert torch.load(tmp_path / "policy.pt", weights_only=True)["format"] == 2
    rows = table(2000)
    assert (orl.load_policy(tmp_path).predict(rows, 0) == policy.predict(rows, 0)).all()


def test_a_feature_map_of_ones_own_is_trained_and_never_imported(tmp_path):
    log = orl.envs.inventory(2).sample(60)
    policy = orl.learners.Anchors(features=Linear).policy(log, 2)
    assert policy.critics[0].anchor_values.shape == (2, 5)
    orl.save_policy(policy, tmp_path)
    with pytest.raises(orl.InputError, match="features=Linear"):
        orl.load_policy(tmp_path)
    rows, loaded = log.observations.rows(), orl.load_policy(tmp_path, features=Linear)
    assert (loaded.predict(rows, 0) == policy.predict(rows, 0)).all()


def trees(stored):
    return stored["policy"]["critics"][0]["stages"][0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: trees(stored)["forests"][1]["feature"].fill_(10**6),
        lambda stored: trees(stored).update(values=[x[..., :3] for x in trees(stored)["values"]]),
        lambda stored: stored["policy"]["critics"][1]["model"]["sizes"].update(hidden=10**6),
        lambda stored: stored["policy"].update(kind="os.system"),
        lambda stored: stored.update(format=3),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    learned().save(tmp_path)
    damage(stored := torch.load(tmp_path / "policy.pt"))
    torch.save(stored, tmp_path / "policy.pt")
    with pytest.raises(orl.InputError, match=r"damaged|newer release"):
        orl.load_policy(tmp_path)
