"""Which rows form an episode, in which order, and how it ends."""

import time

import numpy as np
import pytest

import orl_torch as orl

from tables import content, taken, visits, without

TABLE = visits()
SHUFFLED = np.random.default_rng(0).permutation(120)


def with_steps(*labels):
    return TABLE | {"step": np.array(labels)[TABLE["step"]]}


def refused(message, source, **options):
    with pytest.raises(orl.InputError, match=message):
        orl.read_log(source, **options)


@pytest.mark.parametrize(
    "labels",
    [
        ("30/01/24", "31/01/24", "01/02/24", "02/02/24"),
        ("30-12-99", "31-12-99", "01-01-00", "13-01-00"),
        ("12/30/23 23:10", "12/31/23 08:00", "1/1/24 07:00", "1/1/24 13:00"),
        ("Nov-23", "Dec-23", "Jan-24", "Feb-24"),
        ("November 2023", "December 2023", "January 2024", "February 2024"),
        ("11/2023", "12/2023", "01/2024", "02/2024"),
        ("30NOV2023", "01DEC2023", "02JAN2024", "01FEB2024"),
        ("2023-W51", "2023-W52", "2024-W01", "2024-W10"),
        ("2023Q3", "2023Q4", "2024Q1", "2024Q2"),
        ("Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024"),
        ("2023M9", "2023M10", "2024M1", "2024M2"),
        (
            "2023-12-25/2023-12-31",
            "2024-01-01/2024-01-07",
            "2024-01-08/2024-01-14",
            "2024-02-05/2024-02-11",
        ),
        (45290, 45291.5, 45300, 45366),
        (1_700_000_000, 1_700_000_001, 1_700_003_600, 1_710_000_000),
        ("Week 1", "Week 2", "Week 10", "Week 11"),
        ("(-1, 5]", "(5, 10]", "(10, 20]", "(20, 100]"),
    ],
)
def test_periods_and_short_years_order_the_steps(saved, labels):
    assert content(saved(taken(with_steps(*labels), SHUFFLED))) == content(saved(TABLE))


@pytest.mark.parametrize(
    "labels",
    [
        ("22:30", "23:30", "00:30", "01:30"),
        ("08:00", "20:00", "08:05", "19:00"),
        ("Nov", "Dec", "Jan", "Feb"),
        (11, 12, 1, 2),
    ],
)
def test_an_order_that_may_wrap_around_is_asked_about(saved, labels):
    expected, path = content(saved(TABLE)), saved(with_steps(*labels))
    refused("may lie in the next .* order=rows", path)
    assert content(path, order="rows") == expected != content(path, order="steps")


def test_a_night_shift_sorted_by_the_clock_is_asked_about(saved):
    refused("next day", saved(with_steps("00:30", "01:30", "22:30", "23:30")))


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs tzset")
def test_times_without_a_zone_do_not_take_the_machines(saved, monkeypatch):
    """New York's clocks skipped from 2:00 to 3:00 that night."""
    times = (f"2024-03-10 0{clock}" for clock in ("1:50", "2:30", "3:10", "3:30"))
    monkeypatch.setenv("TZ", "America/New_York")
    assert content(saved(with_steps(*times))) == content(saved(TABLE))
    mixed = "2024-01-01 10:00", "2024-01-01T11:00:00Z", "2024-01-02 10:00", "2024-01-03 10:00"
    refused("has no time zone, but other rows have", saved(with_steps(*mixed)))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("seen", [f"2024-03-1{i}" for i in range(4)]),
        ("VisitNo", (2, 5, 9, 11)),
        ("k", (1, 2, 3, 4)),
    ],
)
def test_an_unused_column_that_disagrees_with_the_rows_is_asked_about(saved, name, labels):
    table = without(TABLE, "step") | {name: np.array(labels)[TABLE["step"]]}
    expected = content(saved(table))
    backwards = saved(taken(table, slice(None, None, -1)))
    refused(f"row 3: {name} .* columns.step={name} .* order=rows", backwards)
    assert (
        content(backwards, columns={"step": name}) == expected != content(backwards, order="rows")
    )


def test_other_unused_columns_raise_no_question(saved):
    rng = np.random.default_rng(0)
    others = {
        "born": [f"19{90 - e}-05-17" for e in TABLE["episode"]],
        "stage": rng.integers(4, size=120),
    }
    others |= {"flag": rng.integers(2, size=120), "dose": rng.random(120), "": np.arange(120)}
    log = orl.read_log(saved(without(TABLE, "step") | others))
    assert content(log) == content(saved(TABLE))
    assert log.reading["Columns not used"] == "born, stage, flag, dose"


@pytest.mark.parametrize("column", ["step", "terminated", "truncated", None])
def test_an_id_that_a_later_episode_uses_again(saved, column):
    table = (
        without(TABLE, "step") | {"step": TABLE["step"]}
        if column == "step"
        else without(TABLE, "step")
    )
    table |= {column: TABLE["step"] == 3} if column in ("terminated", "truncated") else {}
    expected, path = content(saved(table)), saved(table | {"episode": TABLE["episode"] % 10})
    refused("reused_ids=split", path)
    assert content(path, reused_ids="split") == expected


def test_episodes_may_be_mixed_row_by_row(saved):
    mixed = taken(without(TABLE, "step"), TABLE["step"].argsort(stable=True))
    assert content(saved(mixed)) == content(saved(TABLE))


def test_flags_end_episodes_that_have_no_ids(saved):
    last, odd = TABLE["step"] == 3, TABLE["episode"] % 2 == 1
    table = TABLE | {"terminated": last & odd, "truncated": last & ~odd}
    expected = content(saved(table))
    assert content(saved(without(table, "episode"))) == expected
    assert content(saved(without(table, "episode", "step"))) == expected
    refused("starts again, though no flag", saved(without(table, "episode", "truncated")))
    forgotten = without(table, "episode", "step", "truncated") | {"patient_id": TABLE["episode"]}
    refused("columns.episode=patient_id", saved(forgotten))


def test_each_row_is_an_episode_only_when_told(saved):
    table = without(visits(steps=1), "next_state")
    expected = content(saved(table), ends="terminated")
    assert content(saved(without(table, "episode", "step")), ends="terminated") == expected
    refused("no column 'episode' .* ends=terminated", saved(without(table, "episode", "step")))
    refused(
        "no column 'episode' .* columns.episode",
        saved(without(table, "episode")),
        ends="terminated",
    )


@pytest.mark.parametrize("nothing", ["", "NA", "NaN", "null", "None"])
def test_an_outcome_row_pays_the_decision_before_it(write, nothing):
    path = write(
        "episode,state,action,reward\n"
        + "".join(f"{e},ill,treat,-1\n{e},well,{nothing},5\n" for e in "12")
    )
    if nothing == "None":
        refused("only ever ends an episode: pass spellings=merge", path, ends="terminated")
        assert orl.read_log(path, spellings="keep").action_labels == ("None", "treat")
    options = {"ends": "terminated", "spellings": "merge" if nothing == "None" else None}
    assert content(path, **options) == [[("ill", "treat", "well", 4, True)]] * 2


def test_na_in_a_last_row_is_no_state_and_no_reward(write):
    text = (
        "episode,state,action,reward,next_state\n1,a,x,1,b\n1,b,x,2,NA\n2,a,x,3,b\n2,b,NA,NA,NA\n"
    )
    log = orl.read_log(write(text), ends="truncated")
    assert (log.state_labels, log.next_state.tolist(), log.reward.tolist()) == (
        ("a", "b"),
        [1, -1, 1],
        [1, 2, 3],
    )


def test_a_reset_state_is_no_next_state(saved):
    mdp = orl.envs.riverswim(8).mdp
    log = orl.sample(mdp, [[0.2, 0.8]] * 6, 200)
    table = {name: getattr(log, name).numpy() for name in (*TABLE, "truncated")}
    assert orl.read_log(saved(table)).next_state.min() == 0
    reset = np.where(table["truncated"], np.roll(table["state"], -1), table["next_state"])
    found = orl.read_log(saved(table | {"next_state": reset}))
    assert found.next_state.equal(log.next_state.masked_fill(log.truncated, -1))
    assert "as after a reset" in found.reading["Next states of cut-off rows"]


@pytest.mark.parametrize("seed", range(10))
def test_a_real_return_to_a_start_is_kept(saved, seed):
    table = visits(60, 3, seed)
    assert orl.read_log(saved(table | {"truncated": table["step"] == 2})).next_state.min() == 0


@pytest.mark.parametrize("role", ["episode", "state", "action"])
@pytest.mark.parametrize("spellings", [("1", "1.0"), ("No", "no")])
def test_two_spellings_in_any_column_are_asked_about(saved, role, spellings):
    table = {"episode": "ee", "state": "ss", "action": "aa", "reward": "01"} | {role: spellings}
    refused("spellings=merge or spellings=keep", saved(table))
    merged = orl.read_log(saved(table), spellings="merge")
    assert (merged.episodes, len(merged.state_labels), len(merged.action_labels)) == (1, 1, 1)


def test_one_state_column_in_a_list_keeps_the_next_states(saved):
    assert content(saved(TABLE), columns={"state": ["state"]}) == content(saved(TABLE))


def test_several_files_share_labels_but_not_episodes(saved):
    other = visits(seed=1)
    floats = other | {"state": 1.0 * other["state"], "next_state": 1.0 * other["next_state"]}
    expected = sorted(content(saved(TABLE)) + content(saved(other)))
    assert content([saved(TABLE), saved(floats, "other.csv")]) == expected
    refused(
        "do not both have a column for reward",
        [saved(TABLE), saved(without(other, "reward"), "b.csv")],
    )
    refused(
        r"row 2 of .*b\.csv: reward 'x'",
        [saved(TABLE), saved(other | {"reward": ["x"] * 120}, "b.csv")],
    )
    halves = [saved(taken(TABLE, TABLE["step"] // 2 == k), f"{k}.csv") for k in (0, 1)]
    refused("goes on from an earlier file", halves)
    assert content(halves, reused_ids="join") == content(saved(TABLE))


def test_logs_are_concatenated_by_name(saved):
    def log(states, who):
        table = {"episode": "11", "state": states, "action": "xy", "reward": "12", "who": [who] * 2}
        return orl.read_log(saved(table), {"group": "who"})

    first, second = log(("b", "c"), "ann"), log(("a", "b"), "ann")
    both = orl.Log.concat([first, second, log("bb", "bo")])
    assert content(both) == sorted(content(first) + content(second) + content(log("bb", "bo")))
    assert (both.state_labels, len(both.group.unique())) == (("b", "c", "a"), 2)
    with pytest.raises(orl.InputError, match="'1.0' may mean '1'".replace(".", r"\.")):
        orl.Log.concat([log("12", "ann"), log(("1.0", "3"), "ann")])
    assert orl.Log.concat([log("12", "a"), log(("1.0", "3"), "a")], "merge").state_labels == tuple(
        "123"
    )
