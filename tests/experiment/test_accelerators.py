"""Whole runs on a GPU: which device they take, their results, and whether they repeat."""

import threading

import pytest
import torch

import orl_torch as orl
from orl_torch import devices
from orl_torch.determinism import Settings, deterministic
from orl_torch.experiment import train

SMALL = ("env=anchor", "env.states=12", "horizon=4", "episodes=50", "trainer.max_epochs=3")
MODELS = ["tabular", "anchor", "neural"]
ENV = orl.envs.gridworld(horizon=4, height=2, width=3)
LOG = orl.sample(ENV.mdp, orl.envs.logging_policy(ENV, "uniform"), 200)


@pytest.mark.triton
@pytest.mark.parametrize("model", MODELS)
def test_a_run_on_triton_gives_the_metrics_of_the_cpu(
    model, results, on_triton, launched, monkeypatch
):
    # The interpreter takes a candidate at a time, so the searches get few.
    for name in ("policy_search.MIN_CANDIDATES", "reward_search.SHAPED", "reward_search.ASCENTS"):
        monkeypatch.setattr(f"orl_torch.metrics.{name}", 2)
    monkeypatch.setattr("orl_torch.metrics.policy_search.RESTARTS", 1)
    sizes = "env.states=5", "env.actions=2", "env.anchors=3", "tasks=2", "budget=6e7"
    overrides = *SMALL, *sizes, f"model={model}"
    with orl.backend("compiled"):
        here = results(*overrides, "trainer.accelerator=cpu")
    assert not launched
    if model == "neural" and on_triton.type == "cuda":
        monkeypatch.setattr("orl_torch.experiment.cli.job.pick_device", lambda *_: on_triton)
    else:
        overrides += (f"trainer.accelerator={on_triton.type}",)
    assert results(*overrides, folder="there") == pytest.approx(here, rel=1e-6, abs=1e-9)
    assert set(launched) == {"backward", "forward", "_improve"}


@pytest.mark.cuda
@pytest.mark.parametrize("model", MODELS)
def test_one_seed_gives_one_result_on_an_accelerator(model, results, accelerator):
    overrides = *SMALL, "budget=1e8", f"model={model}", f"trainer.accelerator={accelerator.type}"
    before = Settings.current()
    assert results(*overrides) == results(*overrides, folder="again")
    assert Settings.current() == before


@pytest.mark.cuda
@pytest.mark.parametrize(
    "overrides",
    [
        ("env=gridworld", "horizon=3", "episodes=50", "radius=true"),
        (*SMALL, "model=anchor"),
        (*SMALL, "model=neural", "loss=value_aware"),
    ],
    ids=MODELS,
)
def test_a_run_takes_no_sum_in_any_order(overrides, results, simulation, monkeypatch):
    monkeypatch.setattr("orl_torch.offline.uniform.radius.DRAWS", 2)
    with simulation.watch() as seen:
        results(*overrides, "budget=1e8", "trainer.accelerator=simulated")
    assert seen.launches
    assert not seen.unordered


@pytest.mark.cuda
def test_the_radius_searches_on_the_device_of_the_log(simulation, monkeypatch):
    monkeypatch.setattr("orl_torch.offline.uniform.radius.DRAWS", 3)
    with simulation.watch() as seen:
        there = orl.uniform_radius(LOG.to(simulation.DEVICE), 4, min_rows=2)
    assert there == pytest.approx(orl.uniform_radius(LOG, 4, min_rows=2), rel=1e-9)
    assert len(seen.launches) > 1000
    assert not seen.unordered


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("overrides", "least", "took"),
    [
        (("env=random",), devices.GPU_STEP, "CPU."),
        (("env=anchor", "model=neural"), devices.GPU_STEP, "CPU."),
        (("env.states=300", "env.actions=6"), devices.GPU_STEP, "CPU for training and the GPU"),
        (("env=random",), 0, "GPU."),
    ],
)
def test_auto_takes_a_gpu_only_for_large_steps_and_says_so(
    overrides, least, took, results, accelerator, monkeypatch, capfd
):
    def pick_device(name, count=1):
        return torch.device("cpu") if name == "cpu" else accelerator

    for module in ("cli.job", "training.trainer"):
        monkeypatch.setattr(f"orl_torch.experiment.{module}.pick_device", pick_device)
    monkeypatch.setattr(devices, "GPU_STEP", least)
    results(*overrides, "horizon=2", "episodes=20", "brackets=false", "trainer.max_epochs=1")
    assert f"accelerator=auto took the {took}" in capfd.readouterr().out


def test_an_accelerator_that_was_named_is_kept():
    assert devices.accelerator_for(1, "cuda") == "cuda"
    assert devices.accelerator_for(1, "auto", devices=2) == "auto"


@pytest.mark.parametrize("options", [{}, {"deterministic": True}, {"benchmark": True}], ids=str)
def test_training_leaves_the_global_settings_as_they_were(options, device):
    model = orl.TabularModel(ENV.mdp.states, ENV.mdp.actions)
    before, draws = Settings.current(), torch.get_rng_state()
    train(model, LOG, accelerator=device.type, **options)
    assert Settings.current() == before
    assert torch.get_rng_state().equal(draws)


def test_blocks_that_overlap_in_two_threads_restore_the_settings():
    before, gpu = Settings.current(), torch.device("cuda")
    entered, may_leave = threading.Event(), threading.Event()

    def outlast():
        with deterministic(gpu):
            entered.set()
            may_leave.wait()

    with deterministic(gpu):
        (thread := threading.Thread(target=outlast)).start()
        entered.wait()
    still_on = torch.are_deterministic_algorithms_enabled()
    may_leave.set()
    thread.join()
    assert still_on
    assert Settings.current() == before
