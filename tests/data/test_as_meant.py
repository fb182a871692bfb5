"""What a user wrote is read as meant, or gets a question."""

import pickle
import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pandas as pd
import pytest

import orl_torch as orl

from tables import content, taken, visits, without

TABLE = visits()


def refused(message, source, *arguments, **options):
    with pytest.raises(orl.InputError, match=message):
        orl.read_log(source, *arguments, **options)


def one_step(write, separator, **columns):
    count = len(next(iter(columns.values())))
    table = pd.DataFrame({"state": "s", "action": "a", **columns}, range(count))
    return write(table.to_csv(sep=separator, index=False))


@pytest.mark.parametrize(
    ("separator", "other", "cells", "expected"),
    [
        (";", "170,5", ["950", "1.250"], [950, 1250]),
        ("\t", "170,5", ["950", "1.250"], [950, 1250]),
        (",", "170,5", ["-2.000", "1.250"], [-2000, 1250]),
        (";", "170.5", ["950", "1.250"], [950, 1.25]),
        (",", "170.5", ["950", "1,250"], [950, 1250]),
        (",", "170", ["950", "1.250"], [950, 1.25]),
        (";", "170", ["950", "1,250"], [950, 1.25]),
        (";", "170,5", ["0.125", "1.250"], [0.125, 1.25]),
        (",", "1.5", ["$52,340", "-$7", "0"], [52340, -7, 0]),
        (";", "1,5", ["52.340 €", "7 €"], [52340, 7]),
        (",", "1", ["12 %", "-2.5%", "0"], [0.12, -0.025, 0]),
    ],
)
def test_a_file_has_one_decimal_mark(write, separator, other, cells, expected):
    path = one_step(write, separator, reward=cells, height=[other] * len(cells))
    assert orl.read_log(path, ends="terminated").reward.tolist() == expected


@pytest.mark.parametrize(
    ("separator", "cells", "message"),
    [
        (";", ["950", "1.250"], "'1.250' could hold decimals or thousands"),
        (",", ["$5", "€7"], "is not a finite number"),
        (",", ["5%", "7"], "is not a finite number"),
    ],
)
def test_numbers_that_nothing_settles(write, separator, cells, message):
    refused(message, one_step(write, separator, reward=cells), ends="terminated")


def test_each_file_keeps_its_own_mark(write):
    german = write("state;action;x;reward\ns;a;0,5;1.250\n", "de.csv")
    english = write("state,action,x,reward\ns,a,0.5,1.250\n", "en.csv")
    assert orl.read_log([german, english], ends="terminated").reward.tolist() == [1250, 1.25]


@pytest.mark.parametrize("mark", ["NA", "nan", "#N/A", "<NA>", ".", "?", "\\N", "Unknown"])
@pytest.mark.parametrize("steps", [1, 4])
def test_a_missing_action_is_no_action_unless_the_user_says_so(saved, mark, steps):
    table = visits(steps=steps)
    table["action"] = np.where(np.arange(len(table["step"])) % 7 == 1, mark, table["action"])
    refused("row 3: action .* marks a missing value", saved(table), ends="terminated")
    assert mark in orl.read_log(saved(table), spellings="keep").action_labels


def test_a_missing_part_of_an_action_or_a_missing_id(saved):
    table = TABLE | {"dose": np.resize(["low", "NA", "high"], 120)}
    refused(r"action\|dose '.\|NA' marks a missing", saved(table), {"action": ["action", "dose"]})
    ids = np.where(TABLE["episode"] == 3, "NA", TABLE["episode"])
    refused("episode 'NA' marks a missing", saved(TABLE | {"episode": ids}))


def test_none_may_be_an_action(saved):
    table = TABLE | {"action": np.where(TABLE["action"], "none", "drug")}
    assert orl.read_log(saved(table)).action_labels == ("drug", "none")


def with_steps(*labels):
    table = visits(steps=len(labels))
    return table, table | {"step": np.array(labels)[table["step"]]}


@pytest.mark.parametrize(
    "labels",
    [
        ("Week 51", "Week 52", "Week 1", "Week 2"),
        (50, 52, 2, 4),
        (30, 31, 1),
        (12, 1),
        (3, 4, 1, 2),
        (5, 25, 14, 3, 23),
        (2230, 2330, 30, 130),
        ("Jan-15", "Feb-03", "Mar-20", "Apr-02"),
        ("Jul-15", "Nov-15", "Mar-15"),
        ("24-01-30", "24-01-31", "24-02-01"),
        ("10:00", "09:30", "09:45"),
    ],
)
def test_steps_that_fall_are_not_sorted_in_silence(saved, labels):
    plain, table = with_steps(*labels)
    expected = content(saved(plain))
    refused("order=rows", saved(table))
    assert content(saved(table), order="rows") == expected


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_wrap_in_rows_that_are_out_of_order(saved, shuffled):
    rows = np.random.default_rng(0).permutation(120) if shuffled else slice(None, None, -1)
    refused("order=rows", saved(taken(with_steps(51, 52, 1, 2)[1], rows)))


@pytest.mark.parametrize("steps", [2, 3, 6])
@pytest.mark.parametrize("how", ["shuffled", "reversed", "as text", "within episodes", "one late"])
def test_rows_that_are_only_out_of_order_get_no_question(saved, steps, how):
    table, rng = visits(steps=steps), np.random.default_rng(0)
    keys = {
        "shuffled": (rng.random(30 * steps),),
        "reversed": (-np.arange(30 * steps),),
        "one late": (np.arange(30 * steps) == 0,),
        "as text": (table["step"].astype(str), table["episode"]),
        "within episodes": (rng.random(30 * steps), table["episode"]),
    }
    assert content(saved(taken(table, np.lexsort(keys[how])))) == content(saved(table))


@pytest.mark.parametrize("steps", [(0, 2, 4, 6), (1, 2, 3, 12), (0, 1, 3, 6), "calendar"])
def test_a_per_step_model_numbers_steps_as_learning_does(saved, steps):
    def counts(table):
        log = orl.read_log(saved(table))
        return orl.TabularModel(3, 2, per_step=True).fit(log).visit_counts(4)

    dated = TABLE | {"step": TABLE["step"] + TABLE["episode"]}
    assert counts(dated if steps == "calendar" else with_steps(*steps)[1]).equal(counts(TABLE))


@pytest.mark.parametrize("column", ["step", "date"])
@pytest.mark.parametrize("turn", [1, -1])
def test_dated_episodes_may_go_on_in_another_file(saved, column, turn):
    table = without(TABLE, "step") | {column: [f"2024-0{k + 1}-15" for k in TABLE["step"]]}
    halves = [saved(taken(table, TABLE["step"] // 2 == k), f"{k}.csv") for k in (0, 1)][::turn]
    refused("goes on from an earlier file", halves)
    assert orl.read_log(halves, reused_ids="split").episodes == 60
    assert content(halves, columns={"step": column}, reused_ids="join") == content(saved(TABLE))


def test_an_id_that_ended_may_come_back_in_a_later_file(saved):
    def month(k):
        dates = [f"2024-0{k}-1{step}" for step in TABLE["step"]]
        return saved(TABLE | {"step": dates, "terminated": TABLE["step"] == 3}, f"{k}.csv")

    assert orl.read_log([month(1), month(2)]).episodes == 60


def to_sqlite(frame, path):
    with closing(sqlite3.connect(path)) as db:
        frame.to_sql("log", db)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("log.dta", pd.DataFrame.to_stata),
        ("log.feather", pd.DataFrame.to_feather),
        ("log.pkl", lambda frame, path: path.write_bytes(pickle.dumps(frame))),
        ("log.csv.bz2", pd.DataFrame.to_csv),
        ("log.csv", pd.DataFrame.to_parquet),
        ("log.db", to_sqlite),
    ],
)
def test_a_binary_format_is_named_as_such(tmp_path, name, save):
    save(pd.DataFrame(TABLE), tmp_path / name)
    refused("a binary format .* save it as .csv", tmp_path / name)


def test_hdf5_links_are_followed_within_the_file_only(tmp_path, saved):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["reward"] = TABLE["reward"]
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(without(TABLE, "reward") | {"kept/paid": TABLE["reward"]})
        file["reward"] = h5py.SoftLink("kept/paid")
    assert content(tmp_path / "log.h5") == content(saved(TABLE))
    with h5py.File(tmp_path / "log.h5", "a") as file:
        del file["reward"]
        file["reward"] = h5py.ExternalLink("other.h5", "reward")
    refused("reward is stored in another file", tmp_path / "log.h5")


@pytest.mark.parametrize(
    ("dropped", "options", "message"),
    [
        ((), {"encoding": "cp1251"}, "encoding has no effect"),
        ((), {"sheet": "2024"}, "sheet= has no effect"),
        ((), {"pretreatment": "age"}, "pretreatment names 'age'"),
        (("step",), {"order": "steps"}, "order=steps needs one"),
        (("step", "episode"), {"reused_ids": "split"}, "reused_ids needs one"),
    ],
)
def test_a_setting_that_does_not_apply(dropped, options, message):
    refused(message, pd.DataFrame(without(TABLE, *dropped)), ends="terminated", **options)
