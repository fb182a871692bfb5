"""What a call asks of the host, as counted on the simulated device."""

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.metrics.budget import Budget
from orl_torch.metrics.comparison import Comparison
from orl_torch.metrics.policy_search import PolicySearch
from orl_torch.metrics.reward_search import RewardSearch

import cases

pytestmark = pytest.mark.cuda


def after_warm_up(simulation, call):
    call()
    with simulation.watch() as seen:
        call()
    return seen


def small_mdp(kind, device, train_kernel=False, train_rewards=False):
    rng = np.random.default_rng(0)
    kernel = cases.kernel(kind, rng, (), 6, 3)[0].to(device)
    rewards = torch.from_numpy(rng.random((6, 3))).to(device).requires_grad_(train_rewards)
    kernel = kernel.map(lambda tensor: tensor.requires_grad_(train_kernel))
    return orl.MDP(kernel, rewards, 4, None, 0.9, cases.mask(rng, 6, 3), np.arange(6) == 0)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("temperature", [0, 0.5])
@pytest.mark.parametrize("in_teams", [False, True])
def test_a_small_plan_takes_few_launches(
    kind, temperature, in_teams, simulation, request, monkeypatch
):
    if in_teams:
        request.getfixturevalue("teams")
        monkeypatch.setattr("orl_torch.planning.backends.triton.factors.COPIED_FROM", 2**16)
    request.getfixturevalue("simulated_triton")
    mdp = small_mdp(kind, simulation.DEVICE)
    trained = small_mdp(kind, simulation.DEVICE, train_rewards=True)

    def gradient():
        torch.autograd.grad(orl.plan(trained, temperature).value, trained.rewards)

    def value():
        return orl.plan(mdp, temperature).value

    for call, most in [(value, 4 if in_teams else 3), (gradient, 9 if in_teams else 7)]:
        seen = after_warm_up(simulation, call)
        launches = [name for name in seen.launches if "fill_" not in name]  # the NaNs of `teams`
        assert len(launches) <= most, launches
        assert not seen.synchronisations


@pytest.mark.parametrize(
    ("kind", "most"),
    {"dense": 9, "sparse": 12, "low_rank": 12, "sum": 16, "scaled": 18, "shared_row": 19}.items(),
)
def test_a_gradient_in_the_kernel_too(kind, most, simulation, simulated_triton):
    mdp = small_mdp(kind, simulation.DEVICE, train_kernel=True, train_rewards=True)
    inputs = mdp.rewards, *mdp.kernel.tensors
    seen = after_warm_up(simulation, lambda: torch.autograd.grad(orl.plan(mdp).value, inputs))
    assert len(seen.launches) <= most, seen.launches
    assert not seen.synchronisations


def test_checking_an_argument_synchronises_once(simulation, simulated_triton):
    mdp = small_mdp("sum", simulation.DEVICE)
    policy = orl.plan(mdp).policy
    for call in (
        lambda: orl.evaluate(mdp, policy).value,
        lambda: orl.occupancy(mdp, policy),
        lambda: orl.plan(mdp.with_rewards(mdp.rewards)).policy,
    ):
        assert len(after_warm_up(simulation, call).synchronisations) == 1


@pytest.mark.parametrize("search", ["global", "local", "reward-free"])
def test_a_search_launches_nothing_for_each_step(search, simulation, simulated_triton, monkeypatch):
    for name in ("policy_search.MIN_CANDIDATES", "reward_search.SHAPED", "reward_search.ASCENTS"):
        monkeypatch.setattr(f"orl_torch.metrics.{name}", 2)
    for name in ("policy_search.ROUNDS", "policy_search.RESTARTS", "reward_search.ASCENT_STEPS"):
        monkeypatch.setattr(f"orl_torch.metrics.{name}", 1)
    monkeypatch.setattr("orl_torch.metrics.reward_search.SHAPING_ROUNDS", 1)

    def work(horizon):
        true, fitted = (orl.envs.random_mdp(horizon, 2, 2, seed=seed).mdp for seed in (0, 1))
        pair = Comparison(true.to(simulation.DEVICE), fitted)
        with simulation.watch() as seen, torch.no_grad():
            if search == "reward-free":
                RewardSearch(pair).run(Budget(1e10))
            else:
                PolicySearch(pair, 0.1 if search == "local" else None).run(Budget(1e10))
        return seen

    assert work(2) == work(4)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_a_plan_and_its_gradient_do_not_synchronise_on_a_real_gpu(kind, accelerator):
    if accelerator.type != "cuda":
        pytest.skip("needs CUDA's own account")
    mdp = small_mdp(kind, accelerator, train_rewards=True)
    first = torch.autograd.grad(orl.plan(mdp).value, mdp.rewards)[0]
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = torch.autograd.grad(orl.plan(mdp).value, mdp.rewards)[0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert first.equal(second)
