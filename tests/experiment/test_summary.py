import csv
import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from orl_torch.experiment.reporting import curves, results, series
from orl_torch.experiment.reporting.runs import read_runs, varied
from orl_torch.experiment.reporting.summary import summarise

EXPERIMENTS = sorted(x.stem for x in (Path(__file__).parents[2] / "conf/experiment").glob("*.yaml"))


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def store(folder, values, learner="a", **settings):
    folder.mkdir(parents=True)
    results.Job({"learner": {"_target_": "x.Y"}, **settings}, {"learner": learner}).write(folder)
    results.write_curves(folder, {10: values})
    results.write_results(folder, values)


def test_a_sweep_ends_in_a_table_with_its_failed_jobs_marked(command):
    small = "env=riverswim", "episodes=30", "horizon=4", "points=1", "brackets=false"
    with pytest.raises(SystemExit, match="a job failed"):
        command("-m", *small, "learner=spibb,lcb,no.Such", "seed=0,1", "hydra.sweep.dir=sweep")
    rows = table("sweep/summary.csv")
    assert list(rows[0])[:3] == ["learner", "seed", "fit/nll"]
    assert [(x["learner"], x["status"]) for x in rows[::2]] == [
        ("spibb", "finished"),
        ("lcb", "finished"),
        ("no.Such", "failed"),
    ]
    assert "cannot import no.Such" in rows[-1]["error"]
    assert rows[0]["fit/nll"] == rows[2]["fit/nll"] != rows[1]["fit/nll"]  # a seed is one log
    stored = results.read(Path("sweep/3/results.json"))["metrics"]
    assert float(rows[3]["learned/true_value"]) == stored["learned/true_value"]
    assert Path("sweep/figures/learned_true_value.pdf").read_bytes().startswith(b"%PDF")
    assert Path("sweep/figures/learned_true_value.png").read_bytes().startswith(b"\x89PNG")


def test_differences_are_paired_by_seed(tmp_path):
    shared, own = np.random.default_rng(0).standard_normal((2, 12))
    values = {"a": 100 * shared, "b": 100 * shared + own}
    for name, by_seed in values.items():
        for seed, value in enumerate(by_seed):
            store(tmp_path / name / str(seed), {"x": value}, name, seed=seed)
    summarise(tmp_path)
    (row,) = table(tmp_path / "differences.csv")
    expected = scipy.stats.ttest_rel(values["b"], values["a"]).confidence_interval()
    assert (row["setting"], row["baseline"], row["seeds"]) == ("learner=b", "learner=a", "12")
    assert (float(row["lower"]), float(row["upper"])) == pytest.approx(expected)
    assert [x["seed"] for x in table(tmp_path / "summary.csv")[:12]] == [*map(str, range(12))]


def test_a_figure_has_each_settings_mean_and_bootstrap_band():
    values = np.random.default_rng(0).standard_normal(40)
    by_seed = {str(seed): value for seed, value in enumerate(values)}
    peer = scipy.stats.bootstrap((values,), np.mean, method="percentile", random_state=0)
    assert series.band(by_seed)[1:] == pytest.approx(peer.confidence_interval, abs=0.03)
    (axes,) = curves.draw("x", {"a": {20: by_seed, 10: {"0": 5.0}}, "b": {10: {"0": 1.0}}}).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        [[10, 5], [20, pytest.approx(values.mean())]],
        [[10, 1]],
    ]


def test_old_damaged_and_oddly_named_runs(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/format_1/tabular", tmp_path / "old")
    store(tmp_path / "odd", {"../$é/x": -1.0, "y": np.inf}, "=cmd()", log="$a$.csv")
    store(tmp_path / "plain", {"../$é/x": 2.0}, log="b.csv")
    store(tmp_path / "torn", {"y": 1.0})
    (tmp_path / "torn/results.json").write_text("{")
    summarise(tmp_path)
    odd, old, _, torn = table(tmp_path / "summary.csv")
    assert (odd["learner"], odd["../$é/x"], odd["y"]) == ("'=cmd()", "-1.0", "")
    assert (old["status"], torn["status"]) == ("finished", "unreadable")
    assert float(old["fit/nll"]) >= 0
    assert {x.parent.name for x in tmp_path.rglob("*.png")} == {"figures"}


def test_the_command_names_a_folder_without_runs(tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    from orl_torch.experiment.cli.summary import main

    monkeypatch.setattr(sys, "argv", ["orl-summary", str(tmp_path)])
    with pytest.raises(SystemExit, match="holds no runs"):
        main()
    store(tmp_path / "one", {"x": 1.0})
    main()
    assert table(tmp_path / "summary.csv")[0]["x"] == "1.0"


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_ready_study_runs(command, name, monkeypatch):
    monkeypatch.setattr("orl_torch.experiment.reporting.summary._file_names", lambda tags: {})
    seeds = "seed=0,1" if name == "max_causal_entropy" else "seed=0"  # it sweeps nothing else
    small = seeds, "episodes=30", "points=1", "horizon=6", "trainer.max_epochs=1"
    command(f"experiment={name}", *small, "hydra.sweep.dir=sweep")
    rows = table("sweep/summary.csv")
    assert len(rows) > 1
    assert {row["status"] for row in rows} == {"finished"}
    swept = "env", "model", "loss", "learner", "estimator", "seed"
    assert len({tuple(map(row.get, swept)) for row in rows}) == len(rows)


def test_seeds_give_no_interval_on_a_users_own_log(tmp_path):
    for name, seed in itertools.product("ab", range(3)):
        store(
            tmp_path / f"{name}{seed}", {"x": seed * (name == "b")}, name, seed=seed, log="mine.csv"
        )
    summarise(tmp_path)
    (row,) = table(tmp_path / "differences.csv")
    assert (row["mean"], row["lower"], row["upper"]) == ("1.0", "", "")


def test_a_run_without_a_record_of_its_job_compares_with_one_that_has_it(command):
    small = "env=riverswim", "episodes=10", "horizon=2", "points=1", "brackets=false", "budget=0"
    for seed in (0, 1):
        command(*small, "model=opema", f"seed={seed}", f"hydra.run.dir=all/{seed}")
    Path("all/0/job.json").unlink()
    assert varied(read_runs(Path("all"))) == ["seed"]
