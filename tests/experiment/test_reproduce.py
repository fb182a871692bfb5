import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.experiment.reproduce import instances
from orl_torch.experiment.reproduce.slopes import Curve

yaml = pytest.importorskip("yaml")
CONFIGS = sorted((Path(__file__).parents[2] / "conf/reproduce").glob("*.yaml"))


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    from orl_torch.experiment.cli.reproduce import main

    def reproduce(*words):
        monkeypatch.setattr(sys, "argv", ["reproduce", *words, "--quick", "--out", str(tmp_path)])
        main()
        return json.loads((tmp_path / "summary.json").read_text())

    return reproduce


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_experiment_writes_its_files(reproduce, tmp_path, config):
    vary = yaml.safe_load(config.read_text("utf-8"))["vary"]
    few = [f"vary.{setting}.points={panel['points'][:2]}" for setting, panel in vary.items()]
    entry = reproduce(config.stem, "repeats=1", *few)[config.stem]
    lines = (tmp_path / f"{config.stem}.csv").read_text().splitlines()[1:]
    assert sorted(line.split(",")[0] for line in lines) == sorted(2 * list(entry))
    assert (tmp_path / f"{config.stem}.png").read_bytes().startswith(b"\x89PNG")
    assert list((tmp_path / config.stem).glob("events.*"))


def test_finished_points_are_skipped_and_other_entries_kept(reproduce, monkeypatch):
    first = reproduce("splitting", "vary.folds.points=[1,2]")
    monkeypatch.setattr("orl_torch.experiment.reproduce.experiments.logged", None)
    assert (
        reproduce("states", "vary.states.points=[4]", "repeats=1")["splitting"]
        == first["splitting"]
    )
    assert reproduce("splitting", "vary.folds.points=[1,2]")["splitting"] == first["splitting"]
    with pytest.raises(TypeError):
        reproduce("splitting", "vary.folds.points=[1,2]", "seed=1")


@pytest.mark.parametrize(
    ("words", "message"), [("horizons", "horizons"), ("tasks repeat=1", "repeat")]
)
def test_typos_get_one_line(reproduce, words, message):
    with pytest.raises(SystemExit, match=f"^reproduce: .*{message}.*$"):
        reproduce(*words.split())


def test_slopes_of_a_known_power_law():
    x = np.array([1.0, 4, 16, 64])
    noise = np.random.default_rng(0).exponential(size=(4, 400))
    found = Curve(x, x[:, None] ** -0.5 * noise, rms=False).slope()
    assert -0.56 < found["low"] < -0.5 < found["high"] < -0.44
    assert Curve(x, 0 * noise, rms=True).slope() == {"x": x.tolist(), "rms": [0] * 4}


def test_the_batched_estimates_are_the_tabular_model():
    env = orl.envs.random_mdp(3, 5, 2)
    log, counts = (
        orl.sample(env.mdp, orl.envs.logging_policy(env), 4),
        torch.zeros(1, 3, 5, 2, 6).double(),
    )
    counts[0].index_put_(
        (log.step, log.state, log.action, log.next_state), counts.new_ones(()), True
    )
    opema = orl.TabularModel(5, 2, "zero", per_step=True).fit(log).mdp(3)
    assert_close(orl.plan(instances.per_step(env.mdp, counts)).value[0], orl.plan(opema).value)
    pooled = orl.TabularModel(5, 2, "uniform").fit(log).kernel()
    assert_close(instances.pooled(env.mdp, counts).kernel.to_dense()[0, 0], pooled.to_dense())
