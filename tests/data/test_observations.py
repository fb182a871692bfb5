"""Observation columns, as people save them, against the arrays that they were written from."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl

pd = pytest.importorskip("pandas")
pytest.importorskip("duckdb")

NAMES = ["age", "ward", "smoker"]
ROWS = pd.DataFrame(
    {
        "episode": [1, 1, 2, 2, 3, 3],
        "step": [1, 2, 1, 2, 1, 2],
        "age": [61.5, np.nan, 1200.25, -3.0, 0.5, 7.0],
        "ward": ["north", "south", None, "north", "NA", "south"],
        "smoker": [True, True, False, False, True, False],
        "action": list("ababba"),
        "reward": [0.0, 1, 2, 3, 4, 5],
    }
)


def read(source, names=NAMES, **columns):
    return orl.read_log(source, columns={"observation": names, **columns})


def seen(log, index=None):
    rows = log.observations.select(log.state if index is None else index).rows()
    return {name: [None if x != x else x for x in cells.tolist()] for name, cells in rows.items()}


EXPECTED = {
    "age": [61.5, None, 1200.25, -3, 0.5, 7],
    "ward": ["north", "south", None, "north", "NA", "south"],
    "smoker": [1, 1, 0, 0, 1, 0],
}


@pytest.mark.parametrize(
    "options", [None, {}, {"sep": ";", "decimal": ","}, {"sep": "\t"}], ids=str
)
def test_numbers_categories_and_missing_cells(write, options):
    shuffled = ROWS.sample(frac=1, random_state=0)
    log = read(shuffled if options is None else write(shuffled.to_csv(index=False, **options)))
    assert seen(log) == EXPECTED
    assert log.next_state.tolist() == [1, -1, 3, -1, 5, -1]
    assert (log.headers.step, log.headers.first_step) == ("step", 1)


@pytest.mark.parametrize("word", ["NA", "?", "n/a", "unknown", "-"])
def test_words_for_a_missing_number(word):
    assert seen(read(ROWS.assign(age=["61.5", word, "1200.25", "-3", "0.5", "7"]))) == EXPECTED


def test_a_slip_among_many_numbers_is_named_and_a_few_codes_are_categories():
    rows = pd.DataFrame({"x": [*map(str, range(40)), "12 kg"], "action": "a", "reward": 0})
    with pytest.raises(orl.InputError, match="row 41: x '12 kg' is not a finite number"):
        orl.read_log(rows, {"observation": "x"}, ends="terminated")
    log = read(ROWS.assign(age=["1", "2", "3+", "1", "2", "1"]))
    assert log.observations.columns[0].categories == ("1", "2", "3+")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"observation": ["age", "height"]}, "no column 'height'"),
        ({"observation": ["age", "reward"]}, "'reward' is the reward"),
        ({"observation": ["age", "Age"]}, "twice"),
        ({"observation": []}, "at least one"),
        ({"observation": ["age"], "state": "ward"}, "not both"),
        ({"observation": ["age"], "target": "ward"}, "ward is empty"),
        ({}, "columns.observation"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises(orl.InputError, match=message):
        orl.read_log(ROWS, columns)


def test_measurements_given_as_the_state_are_pointed_to_observations():
    x = np.random.default_rng(0).normal(size=400)
    rows = pd.DataFrame({"state": x, "action": "a", "reward": 0, "episode": np.arange(400) // 2})
    with pytest.raises(orl.InputError, match=r"400 values in 400 rows.*columns\.observation"):
        orl.read_log(rows)
    assert len(orl.read_log(rows.assign(state=x.round())).state_labels) < 10


def test_a_closing_row_and_next_columns_give_the_last_observation():
    closed = pd.concat([ROWS, pd.DataFrame({"episode": [3], "step": [3], "age": [9.5]})])
    log = orl.read_log(closed, {"observation": "age"})
    assert (len(log), seen(log, log.next_state[-1:])) == (6, {"age": [9.5]})
    log = read(ROWS.assign(next_age=[0, 8.5, 0, 0.5, 0, None]), "age")
    assert seen(log, log.next_state[1:2]) == {"age": [8.5]}
    assert log.next_state[3] == log.next_state[5] == -1  # a reset, and an empty cell


@pytest.mark.parametrize("form", ["npz", "h5", "minari"])
@pytest.mark.parametrize("whole", [False, True])
def test_vectors(tmp_path, form, whole):
    h5py = pytest.importorskip("h5py")
    x = np.random.default_rng(0).normal(0, 9, (2, 4, 3)).astype("f4")
    x, columns = (x.round(), {"observation": "observations"}) if whole else (x, None)
    ends = {"terminations": np.zeros(3, bool), "truncations": np.arange(3) == 2}
    each = {"actions": np.arange(3), "rewards": np.ones(3), **ends}
    flat = {name: np.tile(own, 2) for name, own in each.items()}
    flat |= {"observations": x[:, :3].reshape(6, 3), "next_observations": x[:, 1:].reshape(6, 3)}
    path = tmp_path / f"log.{form}"
    if form == "npz":
        np.savez(path, **flat)
    elif form == "h5":
        with h5py.File(path, "w") as file:
            file.update(flat)
    else:
        path.mkdir()
        (path / "metadata.json").write_text(json.dumps({}))
        with h5py.File(path / "main_data.hdf5", "w") as file:
            for i in range(2):
                file.create_group(f"episode_{i}").update(observations=x[i], **each)
    log = orl.read_log(path, columns)
    assert [column.name for column in log.observations.columns][2] == "observations_2"
    for index, name in ((log.state, "observations"), (log.next_state, "next_observations")):
        assert_close(log.observations.values[index], torch.tensor(flat[name]).double())


def test_a_part_of_a_log_holds_only_its_own_observations_and_parts_join_again():
    log = read(ROWS)
    first, rest = log.select(log.episode_index == 0), read(ROWS[2:], NAMES[::-1])
    assert len(first.observations) == 2
    joined = orl.Log.concat([first, rest])
    assert (seen(joined), joined.next_state.tolist()) == (EXPECTED, log.next_state.tolist())


def test_a_table_model_refuses_observations():
    with pytest.raises(orl.InputError, match="needs a log of states"):
        orl.TabularModel(6, 2).fit(read(ROWS))


@pytest.mark.parametrize("as_text", [False, True])
def test_dates_are_refused_and_not_dropped(as_text):
    days = pd.Series(pd.date_range("2024-01-01", periods=40))
    rows = pd.DataFrame({"day": days.astype(str) if as_text else days, "action": "a"})
    with pytest.raises(orl.InputError, match="day holds dates"):
        orl.read_log(rows, {"observation": "day"}, ends="terminated")


def test_a_declared_category_of_numbers_stays_one_under_any_name():
    rows = ROWS.assign(age=pd.Categorical([3, 1, 2, 3, 1, 2])).rename(columns={"age": 0})
    assert read(rows, [0]).observations.columns[0][:2] == ("0", ("1", "2", "3"))


def test_an_empty_cell_stands_for_none_only_if_the_log_had_no_empty_ones():
    for wards, meant in ((["None", "mild"] * 3, "None"), (["None", "mild", None] * 2, None)):
        known = read(ROWS.assign(ward=wards), "ward").observations
        assert known.of({"ward": [np.nan]}, known.columns).rows()["ward"].tolist() == [meant]
