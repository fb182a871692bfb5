import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import orl_torch as orl

SMALL = ("episodes=40", "horizon=6", "budget=1e7")
ENV_TAGS = {
    *("fit/nll", "fit/count_error", "fit/mean_tv", "truth/optimal_value", "truth/behavior_value"),
    *("plugin/suboptimality", "ope/pointwise_error", "task_agnostic/gap"),
    *(
        stem + end
        for stem in ("ope/global_", "ope/local_", "reward_free/")
        for end in ("lower", "upper")
    ),
}
ENVS = sorted(path.stem for path in (Path(__file__).parents[2] / "conf/env").glob("*.yaml"))


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_fills_its_folder_and_tensorboard(results, capfd):
    metrics = results(*SMALL, "points=3")
    assert metrics.keys() == ENV_TAGS
    assert metrics["fit/count_error"] < 1e-12
    events = EventAccumulator("out").Reload()
    for tag, value in metrics.items():
        assert [point.step for point in events.Scalars(tag)] == [10, 20, 40]
        assert events.Scalars(tag)[-1].value == np.float32(value)
    assert set(events.Tags()["images"]) == {"coverage", "model_error"}
    assert events.PluginTagToContent("custom_scalars")
    assert events.PluginTagToContent("hparams")
    assert len(table("out/policy.csv")) == 6 * 20
    printed = capfd.readouterr()
    assert printed.err == ""
    assert printed.out.count("plugin/suboptimality") == 1


def test_the_metrics_are_those_of_the_checkpoint(results):
    metrics = results(*SMALL)
    true = orl.envs.random_mdp(6).mdp
    fitted = orl.load("out").mdp(6, true.rewards)
    # A run plans with compiled code from the start, so it may round otherwise than these calls.
    lost, best = orl.suboptimality(true, fitted), float(orl.plan(true).value)
    assert metrics["plugin/suboptimality"] == pytest.approx(lost, rel=0, abs=1e-12)
    assert metrics["truth/optimal_value"] == pytest.approx(best, rel=0, abs=1e-12)
    distance = (true.kernel.to_dense() - fitted.kernel.to_dense()).abs().sum(-1).mean() / 2
    assert metrics["fit/mean_tv"] == pytest.approx(distance.item())


def test_the_seed_decides_the_results(results):
    a, b, c = (results(*SMALL, f"seed={s}", folder=f"run{i}") for i, s in enumerate([0, 0, 1]))
    assert a == b != c


@pytest.mark.parametrize(
    "env", [name for name in ENVS if name not in ("npz", "table", "inventory")]
)
def test_every_environment_runs(results, env):
    metrics = results(*SMALL, f"env={env}", "behavior=epsilon_greedy", "tasks=2")
    assert metrics["ope/pointwise_error"] <= metrics["ope/global_upper"] + 1e-9
    assert metrics["task_agnostic/gap"] <= metrics["reward_free/upper"] + 1e-9
    assert metrics["ope/local_lower"] <= metrics["ope/global_upper"] + 1e-9


@pytest.mark.parametrize(
    "overrides",
    [
        ["env=two_state", "model=opema", "estimate_rewards=true"],
        ["env=gridworld", "model.per_step=true", "discount=0.9"],
        ["env=npz", "env.path=my mdp.npz", "rewards=tasks.csv"],
        ["fit.optimizer=adam", "trainer.max_epochs=3", "trainer.accelerator=cpu"],
    ],
)
def test_options(results, write, overrides):
    np.savez("my mdp.npz", transitions=np.ones((1, 2, 1)), rewards=[[1, 2]])
    write("state,action,reward\n0,0,5\n0,1,3", "tasks.csv")
    metrics = results(*SMALL, *overrides)
    assert metrics.keys() == ENV_TAGS
    assert None not in metrics.values()


def test_a_sweep_gives_each_job_a_folder(command):
    command("--multirun", "seed=0,1", "points=1", *SMALL)
    stored = [json.loads(path.read_text()) for path in Path().glob("runs/*/*/results.json")]
    assert len({run["metrics"]["fit/nll"] for run in stored}) == 2


def test_a_refused_job_does_not_end_a_sweep(command, capfd):
    with pytest.raises(SystemExit, match="a job failed"):
        command("--multirun", "points=0,1", *SMALL)
    assert [path.parent.name for path in Path().glob("runs/*/*/results.json")] == ["1"]
    assert "points must be a whole number" in capfd.readouterr().err


VISITS = """id,stage,action,reward,next_state
1,007,wait,-5,NA
1,NA,treat,-9,007
2,007,treat,-1,007
2,007,treat,-1,new
"""


def test_a_log_gets_a_policy_among_the_actions_seen(results, write):
    write(VISITS, "export (1), é=${x}.csv")
    results("log=export (1), é=${x}.csv", "columns.episode=id", "columns.state=stage")
    chosen = {(row["step"], row["state"], row["action"]) for row in table("out/policy.csv")}
    assert chosen == {(step, state, "treat") for step in "01" for state in ("007", "NA")}


def test_the_bus_engine_tasks(results, bus_engines):
    names = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "decision"}
    columns = [f"columns.{k}={v}" for k, v in (names | {"next_state": "next_mileage_bin"}).items()]
    results(f"log={bus_engines}/log.csv", f"rewards={bus_engines}/rewards.csv", *columns)
    rows = table("out/policy.csv")
    seen = {(row["mileage_bin"], row["decision"]) for row in table(bus_engines / "log.csv")}
    assert {(row["state"], row["action"]) for row in rows} <= seen
    cheap, estimated, dear = (
        sum(row["action"] == "replace" for row in rows if row["task"] == task)
        for task in ("cheap_engines", "estimated", "dear_engines")
    )
    assert cheap > estimated > dear


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("episods=5", "episods"),
        ("+episods=5", "episods"),
        ("+trainer.acelerator=cpu", "acelerator"),
        ("+env.stats=5", "stats"),
        ("env.states=many", "env.states: .*'many'"),
        ("episodes=many", "episodes.*'many'"),
        ("episodes=0", "episodes must be a whole number"),
        ("episodes=(", "episodes=\\(|<EOF>"),
        ("episodes=1000000000", "past the limit"),
        ("env=rivreswim", "rivreswim.* riverswim"),
        ("env=npz", "env.path"),
        ("model.unvisited=ones", "unvisited must be one of"),
        ("model._target_=no.such", "cannot import no.such"),
        ("fit.optimizer=sgd", "optimizer must be one of"),
        ("log=absent.csv", "absent.csv: no such file"),
        ("log=a.csv episodes=5", "episodes has no effect with log="),
        ("columns.state=stage", "columns has no effect without log="),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, capfd, arguments, message):
    with pytest.raises(SystemExit, match=f"^orl: [^\n]*({message})[^\n]*$"):
        command(*arguments.split())
    assert not list(Path().glob("runs/*"))
    assert capfd.readouterr() == ("", "")


def test_a_typo_in_a_users_config_is_an_error(command, write):
    write("defaults: [config, _self_]\nepisods: 5\n", "mine.yaml")
    with pytest.raises(SystemExit, match="episods"):
        command("--config-dir=.", "--config-name=mine")


def test_a_finished_run_is_never_overwritten(results):
    results(*SMALL)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    with pytest.raises(SystemExit, match="holds a finished run"):
        results(*SMALL, "seed=1")
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize(
    ("module", "absent"),
    [("orl_torch", "lightning hydra duckdb matplotlib"), ("orl_torch.experiment", "hydra duckdb")],
)
def test_imports_stay_light(module, absent):
    code = f"import sys; from {module} import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.parametrize(
    "overrides",
    [
        ["env=anchor", "model=anchor"],
        ["env=anchor", "model=anchor", "model.anchors=5"],
        ["env=anchor", "model=neural", "loss=value_aware"],
        ["env=gridworld", "model=neural", "+model.features.hidden=4"],
    ],
)
def test_low_rank_models(results, overrides):
    metrics = results(*SMALL, *overrides, "trainer.max_epochs=2")
    neural = {"fit/anchors_in_use", "fit/count_weight"} if "model=neural" in overrides else set()
    assert metrics.keys() == ENV_TAGS - {"fit/count_error"} | neural
    assert None not in metrics.values()
    assert orl.load("out").nll().item() == metrics["fit/nll"]


@pytest.mark.parametrize("model", ["anchor", "neural"])
def test_features_beside_a_log(results, write, model):
    write(VISITS)
    write("state,age,weight\n007,30,80\nNA,70,60", "features.csv")
    names = ("columns.episode=id", "columns.state=stage")
    results(
        "log=table.csv", *names, "features=features.csv", f"model={model}", "trainer.max_epochs=2"
    )
    assert orl.load("out").state_labels == ("007", "NA", "new")
    assert {row["state"] for row in table("out/policy.csv")} == {"007", "NA"}
