"""Policies act on new rows, and come back from a folder as they were."""

import zipfile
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
    assert torch.load(tmp_path / "policy.pt", weights_only=True)["format"] == 3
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
        lambda stored: stored.update(format=4),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage):
    learned().save(tmp_path)
    damage(stored := torch.load(tmp_path / "policy.pt"))
    torch.save(stored, tmp_path / "policy.pt")
    with pytest.raises(orl.InputError, match=r"damaged|newer release"):
        orl.load_policy(tmp_path)


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize(
    ("wait", "treat", "dtype"),
    [
        (0, 1, int),
        (10, -5, "Int8"),
        (10, 20, "category"),
        (False, True, bool),
        (0.0, 2.5, float),
        (float(np.float32(0.1)), 2.5, "float32"),
        (b"wait", "tréat".encode("latin-1"), object),
        ("0", "1", str),
    ],
)
def test_actions_come_back_in_their_type(tmp_path, wait, treat, dtype, observed):
    rows = table()
    rows["action"] = rows.action.map({"wait": wait, "treat": treat}).astype(dtype)
    columns = {"observation" if observed else "state": ["ward", "high"]}
    log = orl.read_log(rows, columns, ends="terminated")
    found = orl.learn(orl.Log.concat([log]), 1, method="fitted_q" if observed else "cautious")
    found.save(tmp_path)
    for policy in (found, orl.load_policy(tmp_path)):
        actions = policy.predict({"ward": ["s", "s"], "high": [0, 1]}, 0).tolist()
        assert [(x, type(x)) for x in actions] == [(x, type(x)) for x in (wait, treat)]


def test_so_do_the_labels_of_a_log_built_by_hand():
    action = np.arange(40) % 2
    log = orl.Log(range(40), [0] * 40, action, [0] * 40, action, action_labels=np.array([5, 10]))
    assert orl.learn(log, 1).predict([0], 0).tolist() == [10]


def as_arrow(rows):
    return pytest.importorskip("pyarrow").table(rows)


FRAMES = {
    "index": lambda x: x.set_index("ward"),
    "arrow": as_arrow,
    "bytes": lambda x: x.assign(ward=(x.ward + "é").str.encode("utf-8")),
    "dates": lambda x: x.assign(
        ward=pd.to_datetime(x.ward.map({"n": "2024", "s": "2025"}), utc=True)
    ),
    "durations": lambda x: x.assign(ward=pd.to_timedelta(1 + (x.ward == "s"), "D")),
    "bins": lambda x: x.assign(high=pd.cut(x.dose, [0, 5, 10])),
    "float32": lambda x: x.assign(high=(x.high / 10).astype("float32")),
    "twice": lambda x: pd.concat([x, x[["dose"]]], axis=1),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_predict_takes_every_frame_that_read_log_takes(kind):
    rows = FRAMES[kind](table())
    found = orl.learn(orl.read_log(rows, {"state": ["ward", "high"]}, ends="terminated"), 1)
    assert (found.predict(rows, 0) == "treat").tolist() == list(
        (table().ward == "n") | table().high
    )


def test_an_empty_row_of_a_frame_still_gets_an_action():
    rows = as_arrow(pd.DataFrame({"dose": [None, 9.0], "ward": [None, "s"]}))
    assert len(learned().predict(rows, 0)) == 2


def test_written_numbers_are_read_in_new_rows_as_in_the_log():
    rows = table().assign(
        dose=lambda x: [f"{300 * y:_.1f} €".translate({95: ".", 46: ","}) for y in x.dose]
    )
    log = orl.read_log(rows, {"observation": ["dose", "ward"]}, ends="terminated")
    policy = orl.learners.FittedQ().policy(log, 1)
    new = {"dose": ["2.900,5 €", "950"], "ward": ["s", "s"]}
    assert policy.predict(new, 0).tolist() == ["treat", "wait"]
    with pytest.raises(orl.InputError, match="decimals or thousands"):
        policy.predict({"dose": ["2.900"], "ward": ["s"]}, 0)


def test_a_percentage_without_its_sign_is_asked_about(tmp_path):
    rows = table().assign(dose=lambda x: (10 * x.dose).map("{:.1f}%".format))
    log = orl.read_log(rows, {"observation": ["dose", "ward"]}, ends="terminated")
    orl.save_policy(orl.learners.FittedQ().policy(log, 1), tmp_path)
    policy, ward = orl.load_policy(tmp_path), ["s", "s"]
    for dose in (["10%", "90%"], [0.1, 0.9]):
        assert policy.predict({"dose": dose, "ward": ward}, 0).tolist() == ["wait", "treat"]
    with pytest.raises(orl.InputError, match="write 10 percent as 10%"):
        policy.predict({"dose": [10, 90], "ward": ward}, 0)


@pytest.mark.parametrize("form", ["${:,.0f}", "{:,.0f}"])
def test_a_policy_acts_on_the_thousands_that_it_learned_from(form):
    rows = table().assign(income=lambda x: (1000 + 9000 * x.dose).map(form.format))
    log = orl.read_log(rows, {"observation": ["income", "ward"]}, ends="terminated")
    actions = orl.learners.FittedQ().policy(log, 1).predict(rows, 0)
    assert ((actions == "treat") == ((rows.ward == "n") | rows.high)).mean() > 0.95


@pytest.mark.parametrize("part", ["policy", "rule"])
def test_rare_text_is_not_stored_but_can_still_be_acted_on(tmp_path, part):
    rows = table()
    rows.loc[:2, "ward"] = "Room of Patient X"
    log = orl.read_log(rows, {"observation": ["dose", "ward"]}, ends="terminated")
    orl.save_policy(
        policy := getattr(orl.learn(log, 1, method="fitted_q", details=True), part), tmp_path
    )
    assert b"patient" not in (tmp_path / "policy.pt").read_bytes().lower()
    orl.save_policy(orl.load_policy(tmp_path), tmp_path)
    stored = orl.load_policy(tmp_path)
    assert (stored.predict(rows, 0) == policy.predict(rows, 0)).all()
    with pytest.raises(orl.InputError, match="'east' is not among"):
        stored.predict(NEW.assign(ward="east"), 0)
    with pytest.raises(orl.InputError, match="learned from this log"):
        orl.estimate(log, stored, 1)


def save_model(folder):
    orl.save(orl.TabularModel(2, 2).fit(log_of(state="ward")), folder)


STORED = [
    ("policy.pt", lambda x: learned().save(x), orl.load_policy),
    ("model.ckpt", save_model, orl.load),
]


@pytest.mark.parametrize(("name", "save", "load"), STORED)
def test_one_changed_bit_is_refused(tmp_path, name, save, load):
    save(tmp_path)
    whole = bytearray((tmp_path / name).read_bytes())
    with zipfile.ZipFile(tmp_path / name) as archive:
        numbers = (archive.read(x) for x in archive.namelist() if "/data/" in x)
        whole[whole.index(max(numbers, key=lambda x: len(set(x))))] ^= 1
    (tmp_path / name).write_bytes(whole)
    with pytest.raises(orl.InputError, match="damaged"):
        load(tmp_path)


@pytest.mark.parametrize(("name", "save", "load"), STORED)
def test_saving_replaces_only_our_own_file(tmp_path, name, save, load):
    save(tmp_path)
    save(tmp_path)
    torch.save({"state_dict": {"weight": torch.ones(2)}}, tmp_path / name)
    with pytest.raises(orl.InputError, match="not one that orl wrote"):
        save(tmp_path)
    assert "weight" in torch.load(tmp_path / name)["state_dict"]
