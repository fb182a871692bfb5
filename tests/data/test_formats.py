"""Every format gives the CSV file's log, and a harmful file is refused."""

import gzip
import json
import zipfile

import numpy as np
import pytest

import orl_torch as orl

from tables import as_text, content, taken, visits, without

TABLE = visits()
LAST = TABLE["step"] == 3
D4RL = {
    "observations": TABLE["state"][:, None],
    "actions": TABLE["action"],
    "rewards": TABLE["reward"].astype("f4"),
    "next_observations": TABLE["next_state"][:, None],
    "terminals": LAST & False,
    "timeouts": LAST,
    "infos/position": np.random.default_rng(0).random((120, 3)),
    "metadata/weights": np.zeros(7),
}


@pytest.fixture
def expected(saved):
    return content(saved(TABLE, "clean.csv"))


@pytest.mark.parametrize("options", [{"delimiter": ","}, {}, {"fmt": "%6d"}, {"delimiter": "\t"}])
def test_numpys_text(tmp_path, expected, options):
    header = options.get("delimiter", " ").join([*TABLE, "truncated"])
    np.savetxt(
        tmp_path / "log.txt", np.column_stack([*TABLE.values(), LAST]), header=header, **options
    )
    assert content(tmp_path / "log.txt") == expected


@pytest.mark.parametrize(
    "arrays", [TABLE, D4RL, {"log": np.rec.fromarrays(list(TABLE.values()), names=list(TABLE))}]
)
def test_archives_of_arrays(tmp_path, expected, arrays):
    h5py = pytest.importorskip("h5py")
    np.savez(tmp_path / "log.npz", **arrays)
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(arrays)
    assert content(tmp_path / "log.npz") == content(tmp_path / "log.h5") == expected


def test_arrays_by_episode_and_arrays_of_text(tmp_path, saved):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file["num_episodes"] = 30
        for i in range(30):
            own = taken(without(D4RL, "metadata/weights"), TABLE["episode"] == i)
            file.update(
                {f"{name}_{i}": own[name] for name in ("observations", "actions", "rewards")}
            )
            file[f"terminated_{i}"] = True
    assert content(tmp_path / "log.h5") == content(
        saved(without(TABLE, "next_state")), ends="terminated"
    )
    named = TABLE | {"action": np.array(["wait", "zoë"])[TABLE["action"]]}
    np.savez(tmp_path / "log.npz", **named)
    assert content(tmp_path / "log.npz") == content(saved(named))


def test_harmful_arrays_are_refused(tmp_path, saved):
    h5py = pytest.importorskip("h5py")
    np.savez(tmp_path / "pickled.npz", **TABLE | {"state": TABLE["state"].astype(object)})
    np.savez(tmp_path / "uneven.npz", **TABLE | {"state": np.zeros(5)})
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in TABLE:
            file.create_dataset(name, (2**40,), "i8", chunks=True)
    for name, message in [
        ("pickled.npz", "allow_pickle"),
        ("uneven.npz", "differ in length"),
        ("huge.h5", "limit"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            orl.read_log(tmp_path / name)


def test_a_folder_of_parquet_parts(tmp_path, saved, expected):
    import duckdb

    folder = tmp_path / "state=x" / "parts"
    folder.mkdir(parents=True)
    for part in range(12):  # episodes span parts, whose numbers give the order
        rows = duckdb.read_csv(
            saved(taken(without(TABLE, "step"), slice(10 * part, 10 * part + 10)))
        )
        rows.write_parquet(str(folder / f"part-{part}.parquet"))
    (folder / "_SUCCESS").touch()
    assert content(folder) == expected
    duckdb.read_csv(saved(TABLE)).write_parquet(
        str(folder.with_name("keyed")), partition_by=["action"]
    )
    assert content(folder.with_name("keyed")) == expected


def test_pandas_intervals_and_periods(expected):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(TABLE)
    for frequency in "MQWD":
        periods = pandas.period_range("2023-12-01", periods=4, freq=frequency)[TABLE["step"]]
        assert content(frame.assign(step=periods, idle=periods)[::-1]) == expected
    binned = frame.drop(columns="next_state").assign(state=pandas.cut(frame.state, [-1, 0, 2]))
    assert orl.read_log(binned).state_labels == ("(-1, 0]", "(0, 2]")


@pytest.mark.parametrize(
    "notes", [{80: '"call back'}, {20: '"call', 90: '"again'}, {20: '"a', 22: 'b"'}]
)
def test_a_quote_left_open_is_refused(write, notes):
    lines = [f"{line},{notes.get(i, 'note')}" for i, line in enumerate(as_text(TABLE).splitlines())]
    with pytest.raises(orl.InputError, match=f"row {min(notes) + 1}: a quote is left open"):
        orl.read_log(write("\n".join(lines)))


def test_quoted_line_breaks_and_inch_marks_are_text(write, expected):
    assert content(write(as_text(TABLE | {"note": ["one,\ntwo"] * 120}))) == expected
    lines = (f'{line},a 5" nail' for line in as_text(TABLE).splitlines())
    assert content(write("\n".join(lines))) == expected


def test_a_late_accent_decides_the_encoding(write):
    text = "episode,state,action\n" + "1,plain,x\n" * 40_000 + "1,Zoë,x\n"
    log = orl.read_log(write(text, encoding="cp1252"))
    assert (log.state_labels, log.reading["Form"]) == (("Zoë", "plain"), "text in windows-1252")


def workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path / "log.xlsx")
    return path / "log.xlsx"


ROWS = [list(TABLE), *np.column_stack(list(TABLE.values())).tolist()]


@pytest.mark.parametrize("header", [[], ROWS[:1]])
def test_rows_that_go_on_in_a_second_sheet(tmp_path, expected, header):
    path = workbook(tmp_path, about=[["Exported in March"]], old=ROWS[:81], new=header + ROWS[81:])
    with pytest.raises(orl.InputError, match=r"'old' and 'new' both hold such rows.*sheet="):
        orl.read_log(path)
    assert content(path, sheet=["old", "new"]) == expected
    assert (
        content(workbook(tmp_path, codes=[["code", "means"], [0, "wait"]], rows=ROWS)) == expected
    )


def test_a_formula_without_a_value_is_refused_where_it_matters(tmp_path, expected):
    def with_formulas(name):
        return workbook(tmp_path, rows=[[*ROWS[0], name], *([*row, "=B2=3"] for row in ROWS[1:])])

    assert content(with_formulas("unused")) == expected
    with pytest.raises(orl.InputError, match="row 2: terminated is a formula with no stored value"):
        orl.read_log(with_formulas("terminated"))


def test_a_file_that_expands_past_the_limit_is_refused_in_little_memory(
    tmp_path, saved, peak_bytes
):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(bytes(2**24)) * 200)
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<a/>")
        archive.infolist()[0].file_size = 2**32 - 2
    script = f"""
import orl_torch as orl, pytest
for name in ("log.csv.gz", "log.xlsx"):
    with pytest.raises(orl.InputError, match="over the limit"):
        orl.read_log({str(tmp_path)!r} + "/" + name)
"""
    assert peak_bytes(script) < 2**29


def test_thousands_of_unused_columns(write, expected):
    wide = without(TABLE, "step") | {f"x{i}": TABLE["action"] for i in range(3000)}
    assert content(write(as_text(wide))) == expected
    lines = (json.dumps({name: int(x[row]) for name, x in wide.items()}) for row in range(120))
    assert content(write("\n".join(lines), "log.jsonl")) == expected


def test_a_minari_folder_imports_nothing_and_needs_no_final_observation(
    tmp_path, monkeypatch, saved
):
    h5py = pytest.importorskip("h5py")
    (tmp_path / "data").mkdir()
    (tmp_path / "named_module.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    spec = json.dumps({"id": "Mine-v0", "entry_point": "named_module:Env"})
    (tmp_path / "data/metadata.json").write_text(
        json.dumps({"env_spec": spec, "data_format": "hdf5"})
    )
    with h5py.File(tmp_path / "data/main_data.hdf5", "w") as file:
        for number, observations in enumerate(([0, 4, 5], [0, 4])):
            ends = {"terminations": [False, False], "truncations": [False, True]}
            file.create_group(f"episode_{number}").update(
                observations=observations, actions=[1, 2], rewards=[0, 1], **ends
            )
    assert orl.read_log(tmp_path).next_state.tolist() == [1, 2, 1, -1]
