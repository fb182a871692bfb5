"""`radius=`, several `target=` and `design`, from the command line."""

import json

import pytest
import torch

import orl_torch as orl

SMALL = "env.states=3", "env.actions=2", "horizon=3"


@pytest.fixture
def visits(write):
    """A true MDP, with its log and two constant policies as files."""
    env = orl.envs.random_mdp(3, 3, 2, seed=1)
    log = orl.sample(env.mdp, orl.envs.logging_policy(env), 400)
    names = "episode", "step", "state", "action", "reward", "next_state"
    rows = zip(*(getattr(log, name).tolist() for name in names), strict=True)
    write("\n".join(",".join(map(str, row)) for row in (names, *rows)), "log.csv")
    for action, name in enumerate(("wait", "<act>")):
        write("state,action\n" + "".join(f"{s},{action}\n" for s in range(3)), f"{name}.csv")
    return env.mdp


def test_the_radius_stands_beside_the_true_bracket(results, tmp_path):
    found = results(*SMALL, "radius=true", "points=2", "eps_opt=0.05")
    assert found["ope/global_lower"] < found["uniform/radius"] < 3 * found["ope/global_lower"]
    assert found["ope/local_lower"] < found["uniform/local_radius"] < found["uniform/radius"]
    curves = json.loads((tmp_path / "out/curves.json").read_text())["metrics"]
    assert ["uniform/radius" in curves[size] for size in ("500", "1000")] == [False, True]


def test_a_declined_radius_says_why(results, capsys):
    assert results(*SMALL, "env.per_step=true", "radius=true")["uniform/radius"] is None
    assert "no uniform radius, since the steps differ" in capsys.readouterr().out
    per_step = results(*SMALL, "env.per_step=true", "radius=true", "model=opema", folder="steps")
    assert per_step["ope/global_lower"] < per_step["uniform/radius"]


def test_one_run_ranks_targets_gives_radii_and_designs(results, visits, tmp_path):
    asked = "target=[wait.csv,<act>.csv]", "radius=true", "min_rows=20", "design.episodes=50"
    found, log = results("log=log.csv", *asked), orl.read_log(tmp_path / "log.csv")
    for action, name in enumerate(("wait", "<act>")):
        truth = orl.evaluate(visits, torch.eye(2)[[action] * 3]).value
        assert found[f"target/{name}/lower"] < truth < found[f"target/{name}/upper"]
    assert (
        found["uniform/radius"] == found["uniform/supported_radius"] == orl.uniform_radius(log, 3)
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "The given policies, ranked" in page
    assert "&lt;act&gt;" in page
    assert "a bootstrap estimate at 95%, not a proof" in page
    written = orl.read_policy(tmp_path / "out/design.csv", log.state_labels, log.action_labels, 3)
    torch.testing.assert_close(written.values[0], orl.design(log, 3, 50))


def test_a_reward_free_log_gets_a_design_that_can_be_acted_on(results, visits, write, tmp_path):
    lines = (tmp_path / "log.csv").read_text().replace("reward", "unused").splitlines()
    write("\n".join(lines), "free.csv")
    results("log=free.csv", "design.episodes=50")
    expected = orl.design(orl.read_log(tmp_path / "free.csv"), 3, 50)[1].numpy()
    policy = orl.load_policy(tmp_path / "out", design=True)
    assert policy.predict_proba({"state": [0, 1, 2]}, 1) == pytest.approx(expected)


def test_a_target_that_breaks_the_mask_is_named(results, visits, write, capsys):
    write("state,action\n0,0\n", "allowed.csv")
    results("log=log.csv", "target=[wait.csv,<act>.csv]", "allowed=allowed.csv")
    out = capsys.readouterr().out
    assert "<act> takes actions that allowed= forbids" in out
    assert "wait takes" not in out


def test_known_mdps_compare_targets_with_their_truths(results):
    found = results(*SMALL, "brackets=false", "target=[optimal,uniform]")
    assert found["target/optimal/true_value"] == pytest.approx(found["truth/optimal_value"])
    assert found["target/optimal/covered"] == found["target/uniform/covered"] == 1


def test_designed_logging_opens_the_lock(results):
    lock = "env=lock", "env.states=8", "horizon=15", "episodes=300", "brackets=false"
    designed = results(*lock, "behavior=designed", "design.episodes=50", folder="designed")
    assert designed["task_agnostic/gap"] < results(*lock)["task_agnostic/gap"] / 10


def test_a_users_design_file_is_not_replaced(command, visits, write):
    path = write("mine", "design.csv")
    with pytest.raises(SystemExit, match="already holds a design"):
        command("log=log.csv", "design.episodes=9", "hydra.run.dir=.")
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=anchor env.states=9 model=anchor radius=true", "about the counts"),
        ("min_rows=5", "no effect without radius=true"),
        ("design.episodes=5", "behavior=designed"),
        ("behavior=designed design.floor=1", "without log="),
        ("behavior=design", "designed"),
        ("log=log.csv design.floor=1", "without design.episodes"),
        ("log=log.csv design.episodes=9 design.floor=99", "the most is"),
        ("log=log.csv target=[wait.csv,wait.csv]", "twice"),
        ("log=log.csv target=[a,b]", "only one can be a column"),
        ("log=log.csv target=[wait.csv,b.csv] interval=finite_sample", "asymptotic"),
        ("env=inventory radius=true", "with observations"),
    ],
)
def test_what_cannot_be_done_leaves_nothing(command, visits, tmp_path, words, message):
    with pytest.raises(SystemExit, match=message):
        command(*words.split(), "hydra.run.dir=out")
    assert not (tmp_path / "out").exists()
