import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import orl_torch as orl

STATES = ("007", "<script>document.title='run'</script>", "=1+1", "a $x^$ b", "NA", "Zoë")
ACTIONS = ("{{ 7*7 }}", "-swim")
LEARNED = {f"learned/{end}" for end in ("value", "lower", "upper", "improvement_lower")}


@pytest.fixture
def log(tmp_path):
    """RiverSwim under awkward labels, saved as log.csv."""
    env = orl.envs.riverswim(15)
    drawn = orl.sample(env.mdp, env.behavior, 300)
    columns = (drawn.episode, drawn.state, drawn.action, drawn.reward, drawn.next_state)
    with (tmp_path / "log.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", "state", "action", "reward", "next_state"])
        for e, s, a, r, n in zip(*(column.tolist() for column in columns), strict=True):
            writer.writerow([e, STATES[s], ACTIONS[a], r, STATES[n]])
    return orl.read_log(tmp_path / "log.csv")


def test_the_command_gives_what_learn_gives_and_reads_its_policy_back(results, log, capfd):
    metrics, learned = results("log=log.csv"), orl.learn(log, 15)
    assert metrics.keys() == {"fit/nll", "fit/count_error", *LEARNED}
    assert metrics["learned/improvement_lower"] == learned.improvement.lower
    assert learned.verdict in capfd.readouterr().out
    stored = orl.read_policy("out/policy.csv", log.state_labels, log.action_labels, 15)
    assert stored.values[0].equal(learned.policy)
    again = results("log=log.csv", "target=out/policy.csv", folder="again")
    assert again["target/lower"] == again["learned/lower"] == learned.estimate.lower


def test_a_target_is_valued_for_each_task(results, log, tmp_path):
    with (tmp_path / "tasks.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(t, s, a, int(a == t)) for t in ACTIONS for s in STATES for a in ACTIONS]
        csv.writer(file, delimiter=";").writerows([("Task", "State", "Action", "Reward"), *rows])
    half = [("state", "action", "probability"), *((s, a, 0.5) for s in STATES for a in ACTIONS)]
    with (tmp_path / "half.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(half)
    metrics = results("log=log.csv", "rewards=tasks.csv", "target=half.csv", "horizon=6")
    for task in ACTIONS:
        assert metrics[f"{task}/target/value"] == pytest.approx(3)
        assert metrics[f"{task}/learned/value"] == pytest.approx(6)


@pytest.mark.parametrize(
    "overrides",
    [
        ["learner=plugin"],
        ["learner=lcb"],
        ["learner=spibb"],
        ["learner=cloning"],
        ["model=opema"],
        ["model=neural", "trainer.max_epochs=1"],
        ["interval=finite_sample", "reward_range=[0,1]"],
    ],
)
def test_other_learners_and_intervals(results, log, overrides):
    metrics = results("log=log.csv", *overrides)
    assert metrics["learned/lower"] <= metrics["learned/value"] <= metrics["learned/upper"]


def test_a_one_step_log(results, write):
    write("episode,state,action,reward\n" + "".join(f"{i},s,{i % 2},{i % 2}\n" for i in range(60)))
    metrics = results("log=table.csv")
    assert (metrics["fit/nll"], metrics["learned/value"]) == (None, pytest.approx(1))
    assert metrics["learned/improvement_lower"] > 0


def test_labels_on_the_command_line_stay_text(results, write):
    write("episode,a b,c,action,reward\n1,007,x,go,1\n1,7,x,go,1\n2,007,x,go,1\n")
    metrics = results("log=table.csv", "columns.state=[a b, c]", "terminal_states=[7|x]")
    assert metrics["learned/value"] is metrics["learned/lower"] is None  # two episodes are too few
    write("episode,state,action,reward\n1,7,go,1\n1,007,go,1\n")
    results("log=table.csv", "terminal_states=007", folder="other")
    assert orl.load("other").counts.terminal.tolist() == [True, False]


def test_an_incomplete_target_is_refused(results, log, write):
    write("state,action\n007,-swim")
    with pytest.raises(SystemExit, match=r"table\.csv: no action for state"):
        results("log=log.csv", "target=table.csv")


def test_the_report_stands_alone_and_shows_labels_as_text(results, log):
    results("log=log.csv")
    page = Path("out/report.html").read_text("utf-8")
    assert orl.learn(log, 15).verdict in page
    assert "<script" not in page
    assert "Always {{ 7*7 }}" in page
    assert "Weighted importance sampling" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


def test_the_report_in_a_browser(results, log, tmp_path):
    if (browser := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("no Chromium on the PATH")
    results("log=log.csv")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    page = (tmp_path / "out/report.html").as_uri()
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>Policy report: log.csv</title>" in shown
    assert 'class="verdict better"' in shown


def test_rewards_that_would_never_be_paid_are_refused(results, write):
    write("episode,state,action\n1,a,go\n1,home,\n")
    write("state,action,reward\na,go,0\nhome,go,10\n", "pay.csv")
    with pytest.raises(SystemExit, match="terminal state is never paid"):
        results("log=table.csv", "terminal_states=home", "rewards=pay.csv")


def test_propensities_groups_allowed_actions_and_an_estimator(results, write):
    rows = (f"{i},{i // 3},s,{'xyz'[i % 3]},{i % 3 + i % 7 / 9},0.333\n" for i in range(300))
    write("episode,who,state,action,reward,p\n" + "".join(rows))
    write("state,action,allowed\ns,z,no\n", "allowed 1.csv")
    write("state,action\ns,x\n", "rule.csv")
    columns = "log=table.csv", "columns.propensity=p", "columns.group=who"
    metrics = results(*columns, "allowed=allowed 1.csv", "target=rule.csv", "estimator=is")
    assert Path("out/policy.csv").read_text().splitlines()[1:] == ["0,s,y,1.0"]
    expected = sum(i % 7 / 9 for i in range(0, 300, 3)) / 0.333 / 300
    assert metrics["target/value"] == pytest.approx(expected)
    assert "groups are independent" in Path("out/report.html").read_text("utf-8")


def test_a_run_says_how_it_read_its_files_and_what_it_cannot_pay(results, write, capfd):
    for name in ("jan.csv", "feb 1.csv"):
        write("who,state,action,note\n1,a,go,x\n1,home,,x\n", name)
    write("state,action,reward\na,go,1\nhome,go,10\nelsewhere,go,2\n", "pay.csv")
    results(
        "log=[jan.csv,feb 1.csv]", "columns.episode=who", "terminal_states=home", "rewards=pay.csv"
    )
    printed = capfd.readouterr().out
    for fact in (
        "2 episodes",
        "text in utf-8",
        "who as episode",
        "not used: note",
        "'home' has one. Pay it in",
    ):
        assert fact in printed


def test_a_table_of_transitions_is_an_environment(results, write):
    write(
        "from,action,to,probability,reward\n007,run,007,0.5,2\n007,run,old,0.5,0\nold,sell,gone,1,3\n"
    )
    metrics = results("env=table", "env.path=table.csv", "env.start=007", "horizon=2", "budget=0")
    assert metrics["truth/optimal_value"] == 3
    assert "0,007,run,1.0" in Path("out/policy.csv").read_text()
