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
