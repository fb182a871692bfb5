import csv
import hashlib
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.experiment.reproduce import experiments, horizons, instances, sticky, suprema
from orl_torch.experiment.reproduce.series import record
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


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def slope(first, second, factor):
    """Of two series' means, whose settings differ by `factor`."""
    return np.log(np.mean(second.values) / np.mean(first.values)) / np.log(factor)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_experiment_writes_its_files(reproduce, tmp_path, config):
    vary = yaml.safe_load(config.read_text("utf-8"))["vary"]
    few = [f"vary.{setting}.points={panel['points'][:2]}" for setting, panel in vary.items()]
    entry = reproduce(config.stem, "repeats=1", *few)[config.stem]
    lines = (tmp_path / f"{config.stem}.csv").read_text().splitlines()[1:]
    assert sorted(line.split(",")[0] for line in lines) == sorted(2 * list(entry))
    assert (tmp_path / f"{config.stem}.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / f"{config.stem}.pdf").read_bytes().startswith(b"%PDF")
    assert list((tmp_path / config.stem).glob("events.*"))
    for name, found in entry.items():
        rows = [row for row in table(tmp_path / f"{config.stem}.csv") if row["series"] == name]
        assert [float(row["visits"]) for row in rows] == found["visits"]
        assert min(found["visits"]) > 0
        assert all(bool(row["rate"]) == ("theory" in found) for row in rows)


def test_the_theory_is_the_rate_at_the_recorded_visits(reproduce, tmp_path, capsys):
    words = "vary.horizon.points=[4,16]", "measure.episodes=1000", "repeats=20"
    entry, rows = reproduce("horizon", *words)["horizon"], table(tmp_path / "horizon.csv")
    assert list(rows[0]) == ["series", "setting", "x", "repeat", "value", "visits", "rate"]
    printed, H = capsys.readouterr().out, np.array([4, 16])
    kept = {"pooled": 1 - (1 - 1 / H) ** H, "per_step": (1 - 1 / H) ** (H - 1)}
    for name, share in kept.items():
        visits = 1000 * share / (6 * 3)
        first = np.sqrt(H ** (2 if name == "pooled" else 3) / visits)
        rate = first + (name == "pooled") * H**2.5 * 6**0.5 / visits
        assert entry[name]["visits"] == pytest.approx(visits)
        assert [float(r["rate"]) for r in rows if r["series"] == name][::20] == pytest.approx(rate)
        for key, y in (("theory", rate), ("first_term", first)):
            assert entry[name][key] == pytest.approx(np.log(y[1] / y[0]) / np.log(4))
        assert f"theory {entry[name]['theory']:+.2f}" in printed


def test_points_remembered_without_a_version_are_measured_again(reproduce, tmp_path):
    first = reproduce("splitting", "vary.folds.points=[2]", "repeats=2")
    (path,) = (tmp_path / "splitting/points").iterdir()
    settings = json.loads(path.read_text())["settings"]
    path.unlink()
    key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    path.with_stem(key).write_text(json.dumps({"settings": settings, "series": {"opema": [7.0]}}))
    assert reproduce("splitting", "vary.folds.points=[2]", "repeats=2") == first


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
    ("words", "message"),
    [
        ("horizons", "horizons"),
        ("tasks repeat=1", "repeat"),
        ("horizon measure.episodes=0", "episodes"),
        ("horizon_tasks measure.tasks=0", "tasks"),
        ("horizon_anchors vary.horizon.points=[1]", "horizon"),
    ],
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


def test_the_batched_anchor_estimate_is_the_anchor_model():
    env = orl.envs.anchor_mdp(3, 6, anchors=3)
    weights, rows = instances.anchored(env.mdp, 50, 1, 0).kernel.tensors
    counts = (50 * rows[0, 0]).round().long()
    anchor, successor = counts.nonzero().repeat_interleave(counts[counts > 0], 0).T
    state, action = env.anchors[anchor].T
    log = orl.Log(
        episode=torch.arange(150),
        state=state,
        action=action,
        reward=0.0 * state,
        next_state=successor,
    )
    assert_close(orl.AnchorModel(env.weights, 6).fit(log).kernel().to_dense(), weights @ rows[0, 0])


def test_samples_of_each_row_are_worth_the_episodes_that_give_as_many():
    env = orl.envs.Environment(orl.MDP(torch.full((4, 2, 4), 0.25), torch.zeros(4, 2), 5))
    samples = instances.logged(env, 800, 1, 0).sum() / (4 * 2)
    visits = instances.sample_visits(env.mdp, int(samples))
    assert visits == pytest.approx(instances.episode_visits(env, 800))


@pytest.mark.parametrize("per_step", [False, True])
def test_d_m_of_the_sticky_bandits_moves_with_neither_the_horizon_nor_tau(per_step):
    def d_m(horizon, tau):
        return instances.episode_visits(sticky.sticky_bandits(horizon, 4, 3, tau), 1, per_step)

    assert d_m(128, 0.5) == pytest.approx(d_m(128, 0)) == pytest.approx(d_m(8, 0), rel=0.07)


def test_at_fixed_visits_the_sticky_bandits_lose_in_proportion_to_the_theorems():
    short, long = (horizons.suboptimality(H, 10**10, 4, 3, 150, 0) for H in (8, 32))
    for name, power in (("pooled", 1), ("per_step", 1.5)):
        assert slope(short[name], long[name], 4) == pytest.approx(power, abs=0.2)


def test_the_per_step_global_error_is_that_of_the_worst_policy():
    env = orl.envs.two_state(4)
    fitted = instances.per_step(env.mdp, instances.logged(env, 100, 3, 0))
    actions = torch.tensor(list(itertools.product(range(2), repeat=4 * 2))).view(-1, 1, 4, 2)
    policies = torch.nn.functional.one_hot(actions).double()
    errors = orl.evaluate(fitted, policies).q - orl.evaluate(env.mdp, policies).q
    worst = errors[:, :, 0].abs().amax((0, 2, 3)).tolist()
    point = suprema.per_step_global(4, 100, 1, 2, 2e9, 3, 0)
    assert point["two_state"].values == pytest.approx(worst)
    assert point["two_state_ceiling"].values == pytest.approx(worst)


@pytest.mark.parametrize(
    ("measure", "name", "power"),
    [(suprema.per_step_global, "sticky", 1.5), (suprema.pooled_global, "global", 1)],
)
def test_the_sticky_global_error_is_exact_and_grows_as_its_theorem(measure, name, power):
    short, long = (measure(H, 10**10, 4, 3, 2e9, 8, 0) for H in (8, 32))
    assert slope(short[name], long[name], 4) == pytest.approx(power, abs=0.2)
    assert np.log(long[name].rate / short[name].rate) / np.log(4) == pytest.approx(power, abs=0.03)
    assert long[f"{name}_ceiling"].values == pytest.approx(long[name].values)


def test_the_local_error_is_the_global_one_only_where_arms_tie():
    local = suprema.per_step_local(32, 10**10, 4, 3, 0.3, 2e9, 2, 0)
    everywhere = suprema.per_step_global(32, 10**10, 4, 3, 2e9, 2, 0)
    assert local["sticky"].values == pytest.approx(everywhere["sticky"].values)
    assert np.less(local["two_state_ceiling"].values, everywhere["two_state_ceiling"].values).all()
    assert local["sticky"].rate == pytest.approx(np.sqrt(32**3 / local["sticky"].visits))


@pytest.mark.parametrize("per_step", [False, True])
def test_the_errors_on_the_hard_instances_fall_as_the_root_of_n(per_step):
    few, many = (suprema.hard(8, n, per_step, 0.3, 2e9, 8, 0) for n in (10**5, 10**9))
    assert len(few) == 5
    for name in few:
        assert slope(few[name], many[name], 10**4) == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("per_step", [False, True])
def test_d_m_of_the_hard_instances_falls_with_the_horizon_and_not_with_tau(per_step):
    def d_m(horizon, tau):
        instance = orl.envs.hard_per_step if per_step else orl.envs.hard_stationary
        return instances.episode_visits(instance(horizon, tau=tau), 1, per_step)

    assert d_m(128, 0.5) == pytest.approx(d_m(128, 0)) == pytest.approx(d_m(32, 0) / 4, rel=0.05)


def test_the_constraint_on_the_sticky_bandits_is_missed_in_proportion_to_the_horizon():
    short, long = (horizons.constrained_gap(H, 10**10, 4, 3, 0.1, 20, 0) for H in (8, 64))
    assert slope(short["violation"], long["violation"], 8) == pytest.approx(1, abs=0.3)


def test_the_two_state_suboptimality_grows_more_slowly_than_its_theorem():
    short, long = (experiments.simulation_draws(H, 2048, 50, 8, 0) for H in (100, 800))
    assert 0.5 < slope(short["rmse"], long["rmse"], 8) < 1.1


def test_the_worst_tau_is_chosen_on_other_draws():
    def lost(tau, seed):
        return [tau if seed == 5 else -abs(tau - 0.01)]

    assert instances.at_worst_tau(lost, 10_000, 5) == pytest.approx([0.01])


def test_a_series_without_a_theorem_has_no_theory():
    point = record({"a": [1.0], "b": [2.0]}, 4.0, {"a": lambda n: orl.theory.local_rate(6, n)})
    assert point == {"a": ([1.0], 4.0, 3.0, pytest.approx(3.0)), "b": ([2.0], 4.0, None, None)}
    assert Curve.through(np.array([1.0, 2]), [point["b"]] * 2, False).theory() == {}
