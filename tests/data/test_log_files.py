import gzip

import pytest

import orl_torch as orl

duckdb = pytest.importorskip("duckdb")

CLEAN = """episode,step,state,action,reward,next_state,terminated
e1,0,007,T,1,7,false
e1,1,7,#wait,0.5,NA,false
e1,2,NA,T,-2,Zoë,true
e2,0,10,T,3,007,false
"""
EXPECTED = [
    (0, 0, "007", "T", 1, "7", False),
    (0, 1, "7", "#wait", 0.5, "NA", False),
    (0, 2, "NA", "T", -2, "Zoë", True),
    (1, 0, "10", "T", 3, "007", False),
]
HEADER, *LINES = CLEAN.splitlines()


def rows(log):
    states = [*log.state_labels, None]
    columns = (log.episode, log.step, log.state, log.action, log.reward, log.next_state)
    return [
        (e, h, states[s], log.action_labels[a], r, states[n], done)
        for e, h, s, a, r, n, done in zip(
            *(c.tolist() for c in (*columns, log.terminated)), strict=True
        )
    ]


def test_labels_stay_text_with_numbers_in_order(write):
    log = orl.read_log(write(CLEAN))
    assert rows(log) == EXPECTED
    assert log.state_labels == ("007", "7", "10", "NA", "Zoë")
    assert log.truncated.tolist() == [False, False, False, True]


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "capitals": "\n".join([HEADER.upper().replace("_", " "), *LINES]),
    "title": "Export of visits,,,,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "any order": "\n".join([HEADER, *LINES[::-1]]),
    "steps from 1": CLEAN.replace(",2,", ",3,").replace("e1,1", "e1,2").replace(",0,", ",1,"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_result(write, form):
    assert rows(orl.read_log(write(SAVED[form]))) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(write, encoding):
    assert rows(orl.read_log(write(CLEAN, encoding=encoding))) == EXPECTED


def test_valid_utf_8_is_never_taken_for_windows_text(write):
    log = orl.read_log(write("episode,state,action\n" + "1,Zo\u00eb,{{ \u2212$^ }}\n" * 3))
    assert (log.state_labels, log.action_labels) == (("Zo\u00eb",), ("{{ \u2212$^ }}",))


def test_a_named_encoding_overrules(write):
    path = write(CLEAN.replace("Zoë", "Зоя"), encoding="cp1251")
    assert "Зоя" in orl.read_log(path, encoding="cp1251").state_labels


def test_parquet_and_gzip_under_awkward_names(write, tmp_path):
    folder = tmp_path / "state=x"
    folder.mkdir()
    duckdb.read_csv(write(CLEAN), dtype={"action": "VARCHAR"}).write_parquet(
        str(folder / "g[1].parquet")
    )
    duckdb.sql("SELECT 1 AS decoy").write_parquet(str(folder / "g1.parquet"))
    (folder / "it's.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert rows(orl.read_log(folder / "g[1].parquet")) == EXPECTED
    assert rows(orl.read_log(folder / "it's.csv.gz")) == EXPECTED


def test_column_names_stay_text(write):
    path = write(CLEAN.replace(",state,", ',"x""); DROP TABLE cells; --",'))
    assert rows(orl.read_log(path, {"state": 'x"); DROP TABLE cells; --'})) == EXPECTED


def test_a_late_fraction_is_not_rounded(write):
    lines = [f"{i},a,b,1" for i in range(30_000)] + ["30000,a,b,0.5"]
    log = orl.read_log(write("\n".join(["episode,state,action,reward", *lines])))
    assert log.reward[-1] == 0.5


RAGGED = "episode,step,state,action,reward\n1,0,a,x,1\n1,1,b,x,2\n1,3,c,x,3\n2,0,b,x,4\n"


def test_next_states_never_cross_an_episode_or_a_gap(write):
    log = orl.read_log(write(RAGGED), ends="terminated")
    assert [row[4:] for row in rows(log)] == [
        (1, "b", False),
        (2, None, False),
        (3, None, True),
        (4, None, True),
    ]
    assert not orl.read_log(write(RAGGED), ends="truncated").terminated.any()


def test_terminal_states_end_episodes(write):
    text = "\n".join(line.rsplit(",", 1)[0] for line in CLEAN.splitlines())
    assert rows(orl.read_log(write(text), terminal_states=["Zoë"])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "the file is empty"),
        (HEADER, {}, "no rows below the header"),
        (CLEAN.replace("action", "choice"), {}, "no column 'action' among .*'choice'"),
        (CLEAN, {"columns": {"reward": "score"}}, "no column 'score'"),
        (CLEAN.replace("step", "State"), {}, "more than one column 'state'"),
        (CLEAN.replace("0.5", "high"), {}, "row 3: reward 'high' is not a finite number"),
        (CLEAN.replace("0.5", "inf"), {}, "row 3: reward 'inf' is not a finite number"),
        (
            "Title\n\n" + CLEAN.replace("e1,2", "\ne1,2").replace("-2", ""),
            {},
            "row 7: reward is empty",
        ),
        (CLEAN.replace("e1,2", "e1,1"), {}, "row 4: step '1' is repeated"),
        (CLEAN.replace("e1,2", "e1,1.5"), {}, "row 4: step '1.5' is not a whole number"),
        (CLEAN.replace("NA,T,", "NA,,"), {}, "row 4: action is empty"),
        (CLEAN.replace("#wait", ""), {}, "row 3: action is empty"),
        (CLEAN.replace("true", "maybe"), {}, "row 4: terminated 'maybe' is not true/false"),
        (CLEAN.replace("NA,false", "NA,true"), {}, "row 3: episode 'e1' goes on after"),
        (CLEAN + "e3,0", {}, "row 6: state is empty"),
        (CLEAN + "e3,0,7,T,1,7,false,extra", {}, "Line: 6"),
        (RAGGED, {}, "ends=terminated .* ends=truncated"),
        (CLEAN, {"terminal_states": ["dead"]}, "'dead', which the log never shows"),
    ],
)
def test_faults_name_the_file_row_and_cause(write, text, options, message):
    with pytest.raises(orl.InputError, match=f"table.csv: .*{message}"):
        orl.read_log(write(text), **options)


def test_missing_and_damaged_files(write, tmp_path):
    for path in (tmp_path / "absent.csv", write("no", "a.parquet"), write("no", "a.csv.gz")):
        with pytest.raises(orl.InputError, match=path.name):
            orl.read_log(path)


def test_the_bus_engine_log(bus_engines):
    names = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "decision"}
    log = orl.read_log(bus_engines / "log.csv", names | {"next_state": "next_mileage_bin"})
    assert (len(log), log.episodes, log.horizon, log.reward) == (4292, 37, 116, None)
    assert log.action.bincount().tolist() == [4259, 33]


def test_json_lines_workbooks_and_frames(write, tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(write(CLEAN), dtype={"state": str}, keep_default_na=False)
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    with pandas.ExcelWriter(tmp_path / "log.xlsx") as book:
        pandas.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="visits", startrow=2, startcol=1, index=False)
    indexed = frame[::-1].set_index(["episode", "step"])
    for source in (frame, indexed, tmp_path / "log.jsonl", tmp_path / "log.xlsx"):
        assert rows(orl.read_log(source)) == EXPECTED


def test_a_frame_with_shifted_whole_numbers(write):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"episode": 1, "state": [3, 4, 3], "action": 0, "reward": 0.1})
    frame["next_state"] = frame["state"].shift(-1)
    for source in (frame, write(frame.to_csv())):
        log = orl.read_log(source)
        assert (log.state_labels, log.next_state.tolist()) == (("3", "4"), [1, 0, -1])


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset(tmp_path, monkeypatch):
    minari, gymnasium = pytest.importorskip("minari"), pytest.importorskip("gymnasium")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 4, 5],
        actions=[1, 2],
        rewards=[0.0, 0.5],
        terminations=[False, True],
        truncations=[False, False],
    )
    minari.create_dataset_from_buffers("lake-v0", [episode], gymnasium.make("FrozenLake-v1"))
    expected = [(0, 0, "0", "1", 0, "4", False), (0, 1, "4", "2", 0.5, "5", True)]
    assert rows(orl.read_log(tmp_path / "lake-v0")) == expected


def one_episode(write, column, cells, separator=","):
    other = ["reward", *"123"] if column == "step" else ["step", *"123"]
    lines = zip(
        ["episode", *"111"],
        ["state", *"abc"],
        ["action", *"xxx"],
        other,
        [column, *cells],
        strict=True,
    )
    return orl.read_log(write("\n".join(separator.join(f'"{c}"' for c in line) for line in lines)))


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-10-02", "2024-02-10", "2025-01-01"),
        ("2024-03-01T12:00:00+01:00", "2024-03-01T14:00:00+09:00", "2024-03-01T11:30:00Z"),
        ("02.10.2024", "13.02.2024", "01.01.2025"),
        ("10/2/2024 9:00", "2/13/2024 17:30", "10/2/2024 10:00"),
        ("2/1/24", "1/1/24", "3/1/24"),  # day or month first, the order is the same
        ("2 Oct 2024", "10 Feb 2024", "1 Jan 2025"),
        ("2024-10", "2024-02", "2025-01"),
        ("10:00", "9:30", "23:00"),
        ("20240201", "20240131", "20240202"),
        ("202401", "202312", "202402"),
        ("10 days", "2 days", "3 months"),
    ],
)
def test_dates_and_times_order_the_steps(write, cells):
    log = one_episode(write, "step", cells)
    assert (log.state.tolist(), log.step.tolist(), log.next_state.tolist()) == (
        [1, 0, 2],
        [0, 1, 2],
        [0, 2, -1],
    )


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (("0,5", "-1.250,25", "1.000"), ";", [0.5, -1250.25, 1000]),
        (("1,234", "2", "3"), ";", [1.234, 2, 3]),
        (("0,5", "1,234", "1,5E-3"), "\t", [0.5, 1.234, 0.0015]),
        (("1,234", "\N{MINUS SIGN}2.5", "1 000"), ",", [1234, -2.5, 1000]),
    ],
)
def test_written_numbers(write, cells, separator, values):
    assert one_episode(write, "reward", cells, separator).reward.tolist() == values


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("step", ("01/02/2024", "02/01/2024", "03/03/2024"), "day or month first"),
        ("step", ("2024-01-01", "soon", "2024-01-03"), "row 3: step 'soon' is not a date"),
        ("step", ("2024-01-01", "2024-01-02", "2024-01-01"), "row 4: .* is repeated"),
        ("step", ("first", "second", "third"), "row 2: step 'first' is not a finite number"),
        ("step", ("0", "10", "20"), "few steps of an episode are consecutive"),
        ("reward", ("1", "1,234", "2"), "row 3: reward '1,234' could hold decimals or thousands"),
        ("reward", ("0.5", "0,5", "1.5"), "row 3: reward '0,5' is not a finite number"),
    ],
)
def test_ambiguous_cells_are_refused(write, column, cells, message):
    with pytest.raises(orl.InputError, match=message):
        one_episode(write, column, cells)


def test_a_state_of_several_columns(write):
    path = write("episode,a,b,action\n1,x|y,z,0\n1,x,y|z,0\n1,1,2,0")
    log = orl.read_log(path, {"state": ["a", "b"]})
    assert [log.state_labels[s] for s in log.state] == [r"x\|y|z", r"x|y\|z", "1|2"]


def test_lookalike_labels_need_a_decision(write):
    path = write("episode,state,action\n1,a,wait\n1,A,Wait\n1,e\u0301,wait\n1,\u00e9,wait")
    with pytest.raises(orl.InputError, match="action 'wait' may mean 'Wait'"):
        orl.read_log(path)
    assert orl.read_log(path, spellings="keep").action_labels == ("Wait", "wait")
    merged = orl.read_log(path, spellings="merge")
    assert (merged.state_labels, merged.action_labels) == (("A", "a", "\u00e9"), ("Wait",))


def test_a_closing_row_says_where_the_episode_ended(write):
    text = "episode,state,action,reward\n1,a,x,1\n1,won,none,10\n1,won,,\n2,a,x,2\n2,b,,\n"
    log = orl.read_log(write(text), terminal_states="won")
    assert rows(log) == [(0, 0, "a", "x", 11, "won", True), (1, 0, "a", "x", 2, "b", False)]
    assert log.action_labels == ("x",)
    assert log.reading["Rows that only close an episode"].startswith("3")


VISITS = "episode,group,state,action,p\n1,ann,a,x,0.5\n1,ann,b,y,1\n2,bo,a,x,0.25\n3,ann,a,y,1\n"


def test_propensities_and_groups(write):
    options = {"columns": {"propensity": "p", "group": "group"}, "ends": "truncated"}
    log = orl.read_log(write(VISITS), **options)
    assert (log.propensity.tolist(), (log.group == log.group[0]).tolist()) == (
        [0.5, 1, 0.25, 1],
        [1, 1, 0, 1],
    )
    assert all(log.folds(2, seed)[0] == log.folds(2, seed)[3] for seed in range(5))
    by_name = orl.read_log(write(VISITS.replace(",p", ",Propensity")), ends="truncated")
    assert (by_name.propensity.tolist(), by_name.group) == (log.propensity.tolist(), None)
    for old, new, message in [
        ("0.25", "0", r"row 4: p '0' is not in \(0, 1\]"),
        ("0.25", "25", r"row 4: p '25' is not in \(0, 1\]"),
        ("0.25", "", "row 4: p is empty"),
        ("3,ann", "3,Ann", "may mean"),
        ("1,ann,b", "1,bo,b", "row 3: group 'bo' changes within its episode"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            orl.read_log(write(VISITS.replace(old, new)), **options)
