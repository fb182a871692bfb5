"""A run on observations that was stopped goes on, and ends as an unbroken one does."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from orl_torch.models.observed import Schedule
from orl_torch.models.observed.schedule import BATCHES_AN_EPOCH

pd = pytest.importorskip("pandas")

EPOCHS = 10
"""Two rounds of four, and half of a third."""
QUICK = ("learner=anchors", "learner.hidden=8", "learner.passes=1", f"trainer.max_epochs={EPOCHS}")
LOG = ("log=visits.csv", "columns.observation=[dose,ward]")
SIMULATOR = ("env=inventory", "horizon=3", "episodes=200", "points=2")
OWN_PARTS = """
import torch
from torch import nn
import orl_torch as orl

class Noisy(nn.Module):
    def __init__(self, state_dim, action_dim):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(state_dim + action_dim, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)
        )

    def forward(self, state, action):
        return self.layers(torch.cat([state, action], -1)).softmax(-1)

def two_models():
    return orl.learners.Blend(members=[orl.learners.Anchors(hidden=n) for n in (4, 6)])

def guess(rows, step):
    actions = orl.envs.inventory().action_labels
    return [actions[i] for i in torch.randint(len(actions), (len(next(iter(rows.values()))),))]
"""


class Batches:
    """Counts the batches that are trained on, and sends a real SIGTERM at `stop_at`."""

    count = 0
    stop_at = None


@pytest.fixture
def batches(monkeypatch):
    batches = Batches()
    losses = Schedule.losses

    def counted(self, *batch):
        if batches.count == batches.stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        batches.count += 1
        return losses(self, *batch)

    monkeypatch.setattr(Schedule, "losses", counted)
    monkeypatch.setattr("orl_torch.experiment.training.checkpoints.WORK_PER_SAVE", 0)
    return batches


@pytest.fixture
def stop(results, batches):
    """Runs `orl` until it has trained for some `epochs` and a few batches."""

    def stop(overrides, epochs):
        batches.count = 0
        batches.stop_at = epochs * BATCHES_AN_EPOCH + 3
        with pytest.raises(SystemExit) as stopped:
            results(*overrides)
        assert stopped.value.code == 128 + signal.SIGTERM
        batches.count = 0
        batches.stop_at = None

    return stop


@pytest.fixture
def visits(command, monkeypatch):
    rng = np.random.default_rng(0)
    index = np.arange(400)
    rows = pd.DataFrame({"episode": index // 2, "step": index % 2})
    rows["dose"] = rng.uniform(0, 10, len(rows)).round(2)
    rows["ward"] = rng.choice(["north", "south"], len(rows))
    rows["action"] = rng.choice(["treat", "wait"], len(rows))
    rows["advice"] = np.where(rows.dose > 5, "treat", "wait")
    rows["reward"] = rng.normal(rows.action == rows.advice, 0.1).round(2)
    rows.to_csv("visits.csv", index=False)
    Path("resumed_parts.py").write_text(OWN_PARTS)
    monkeypatch.syspath_prepend(".")
    return rows


def files(folder):
    """Without TensorBoard's, whose names hold the time."""
    paths = (x for x in Path(folder).iterdir() if x.is_file() and "tfevents" not in x.name)
    return {path.name: path.read_bytes() for path in paths}


def assert_same_run():
    """Down to the weights in policy.pt, and with nothing left over."""
    assert files("out") == files("unbroken")
    assert not [name for name in files("out") if ".ckpt" in name]


@pytest.mark.parametrize(
    ("overrides", "epochs"),
    [
        ((*LOG, *QUICK), 0),
        ((*LOG, *QUICK), 4),
        ((*LOG, *QUICK, "target=advice", "callbacks=[checkpoint,early_stopping]"), 7),
        ((*LOG, f"trainer.max_epochs={EPOCHS}"), 3),
        ((*SIMULATOR, *QUICK), 2),
        ((*SIMULATOR, *QUICK), EPOCHS + 5),
    ],
)
def test_a_resumed_run_repeats_no_epoch_and_equals_an_unbroken_one(
    visits, results, batches, stop, overrides, epochs
):
    results(*overrides, folder="unbroken")
    in_all = batches.count
    stop(overrides, epochs)
    results(*overrides)
    assert batches.count == in_all - epochs * BATCHES_AN_EPOCH
    assert_same_run()


def test_so_does_one_with_dropout_and_batch_statistics(visits, results, batches, stop, device):
    own = "+learner.features._target_=resumed_parts.Noisy"
    overrides = (*LOG, *QUICK, own, f"trainer.accelerator={device.type}")
    results(*overrides, folder="unbroken")
    stop(overrides, 1)
    results(*overrides)
    assert batches.count == (EPOCHS - 1) * BATCHES_AN_EPOCH
    assert_same_run()


def test_fits_that_train_in_turn_survive_two_stops(visits, results, batches, stop):
    """Two members of a blend here. The folds of a large log also take turns."""
    overrides = (*LOG, "learner=resumed_parts.two_models", "trainer.max_epochs=3")
    results(*overrides, folder="unbroken")
    stop(overrides, 3)
    stop(overrides, 2)
    results(*overrides)
    assert batches.count == BATCHES_AN_EPOCH
    assert_same_run()


def fail(*_):
    raise OSError("the disk is gone")


def test_a_failure_after_the_training_does_not_cost_it(visits, results, batches, monkeypatch):
    results(*LOG, *QUICK, folder="unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("orl_torch.experiment.studies.observed.write_report", fail)
        with pytest.raises(SystemExit, match="the disk is gone"):
            results(*LOG, *QUICK)
    batches.count = 0
    results(*LOG, *QUICK)
    assert batches.count == 0
    assert_same_run()


def test_finished_sizes_are_not_learned_again(visits, results, monkeypatch):
    """The target draws random numbers, which must not depend on whether those sizes ran."""
    from orl_torch.experiment.studies import observed

    overrides = (*SIMULATOR, "learner=cloning", "target=resumed_parts.guess")
    results(*overrides, folder="unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(observed, "write_report", fail)
        with pytest.raises(SystemExit, match="the disk is gone"):
            results(*overrides)
    sizes = []
    learn = observed.learn

    def recorded(log, *arguments, **options):
        sizes.append(log.episodes)
        return learn(log, *arguments, **options)

    monkeypatch.setattr(observed, "learn", recorded)
    results(*overrides)
    assert sizes == [200]
    assert_same_run()


def test_other_settings_and_a_changed_log_are_refused(visits, results, stop):
    overrides = (*LOG, *QUICK, "target=advice")
    stop(overrides, 1)
    before = files("out")
    with pytest.raises(SystemExit, match="other settings"):
        results(*overrides, "seed=1")
    for change in (
        {"dose": visits.dose + 0.5},
        {"reward": visits.reward + 1},
        {"ward": visits.ward + "ern"},
        {"advice": "wait"},
    ):
        visits.assign(**change).to_csv("visits.csv", index=False)
        with pytest.raises(SystemExit, match="the data changed"):
            results(*overrides)
    assert files("out") == before


def test_what_is_kept_loads_without_running_code(visits, stop):
    stop((*LOG, *QUICK), 5)
    kept = sorted(Path("out").glob("*.ckpt"))
    assert [path.name for path in kept] == ["fit-200.ckpt", "progress.ckpt"]
    for path in kept:
        torch.load(path, weights_only=True)


@pytest.fixture
def earlier_release(visits, stop):
    """Leaves a stopped run as they did, with nothing to resume from."""
    stop((*LOG, *QUICK, "points=2"), EPOCHS + 1)
    for path in Path("out").glob("*.ckpt"):
        path.unlink()


def test_a_folder_of_an_earlier_release_starts_again(earlier_release, results):
    Path("out/curves.json").write_text('{"format": 1, "metrics": {"100": {"stale": 1}}}')
    results(*LOG, *QUICK, "points=2")
    results(*LOG, *QUICK, "points=2", folder="unbroken")
    assert_same_run()


def test_a_users_files_are_never_replaced(earlier_release, results):
    Path("new").mkdir()
    for folder in ("new", "out"):
        for name in ("progress.ckpt", "fit-200.ckpt", "fit-100.ckpt.part"):
            path = Path(folder, name)
            torch.save({"format": 1, "mine": True}, path)
            before = files(folder)
            with pytest.raises(SystemExit, match=f"already holds a {name}|{name} exists"):
                results(*LOG, *QUICK, "points=2", folder=folder)
            assert files(folder) == before
            path.unlink()


def test_a_run_without_checkpoints_trains_its_last_fit_again(visits, results, batches, stop):
    overrides = (*LOG, *QUICK, "+trainer.enable_checkpointing=false")
    stop(overrides, 2)
    results(*overrides)
    assert batches.count == EPOCHS * BATCHES_AN_EPOCH
