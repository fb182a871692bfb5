"""Arguments that lie on two devices, and results that must not depend on the device."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.offline.estimators import ESTIMATORS
from orl_torch.offline.learners import LEARNERS

import cases

pytestmark = pytest.mark.cuda

ENV = orl.envs.gridworld(horizon=5, height=2, width=3)
MDP, UNIFORM = ENV.mdp, orl.envs.logging_policy(ENV, "uniform")
S, A, H = MDP.states, MDP.actions, MDP.horizon
LOG = orl.sample(MDP, UNIFORM, 60)
REWARDS = torch.from_numpy(np.random.default_rng(0).random((S, A))) * MDP.live
ALLOWED = cases.mask(np.random.default_rng(0), S, A)


def numbers(result):
    if isinstance(result, orl.Learned):
        return result.policy.cpu(), result.estimate.value
    if isinstance(result, orl.Estimate | orl.Bracket):
        return result.lower, result.upper
    if isinstance(result, tuple):
        return [numbers(part) for part in result]
    return result.detach().cpu() if torch.is_tensor(result) else result


def check_every_mix(function, arguments, accelerator):
    expected = numbers(function(*arguments))
    for places in list(itertools.product(["cpu", accelerator], repeat=len(arguments)))[1:]:
        moved = (x.to(place) for x, place in zip(arguments, places, strict=True))
        assert_close(numbers(function(*moved)), expected, rtol=1e-6, atol=1e-9)


def fitted(log):
    return orl.TabularModel(S, A).to(log.state.device).fit(log)


def anchors(log, weights, rewards):
    model = orl.AnchorModel(weights, S).fit(log)
    return orl.plan(model.mdp(H, rewards)).v, model.nll(log)


FITTED = fitted(LOG).mdp(H, REWARDS)
CALLS = {
    "MDP": (
        lambda p, r, start, ok, end: orl.plan(orl.MDP(p, r, H, start, 1, ok, end)).value,
        (MDP.kernel, REWARDS, MDP.initial, ALLOWED, MDP.terminal),
    ),
    "ends": (
        lambda p, pay, end: (
            orl.plan(orl.MDP(p, None, H, transition_rewards=pay, terminal_values=end)).v
        ),
        (MDP.kernel, MDP.kernel.to_dense(), REWARDS[:, 0]),
    ),
    "copies": (
        lambda mdp, r, ok: orl.plan(mdp.with_rewards(r).with_allowed(ok)).policy,
        (MDP, REWARDS, ALLOWED),
    ),
    "follow": (lambda *x: (orl.evaluate(*x).q, orl.occupancy(*x)), (MDP, UNIFORM)),
    "constrained": (lambda mdp, r: orl.constrained_plan(mdp, r, 2.0).value, (MDP, REWARDS)),
    "pointwise": (orl.pointwise_error, (MDP, FITTED, UNIFORM)),
    "tasks": (orl.task_agnostic_gap, (MDP, FITTED, REWARDS)),
    "distance": (orl.total_variation, (MDP, FITTED)),
    "model": (lambda log, r: orl.plan(fitted(log).mdp(H, r)).v, (LOG, REWARDS)),
    "anchors": (anchors, (LOG, cases.simplex(np.random.default_rng(0), S, A, 3), REWARDS)),
    "concat": (lambda *logs: orl.Log.concat(logs).pair_counts(), (LOG, LOG)),
}


@pytest.mark.parametrize("name", CALLS)
def test_arguments_may_lie_on_either_device(name, accelerator):
    check_every_mix(*CALLS[name], accelerator)


@pytest.mark.parametrize("method", [*LEARNERS, fitted])
def test_learning_from_a_log_with_tables_on_another_device(method, accelerator):
    def learn(log, rewards):
        return orl.learn(log, H, rewards, method=method, allowed=ALLOWED.to(rewards.device))

    check_every_mix(learn, (LOG, REWARDS), accelerator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimating_from_a_log_with_tables_on_another_device(estimator, accelerator):
    def estimate(log, rewards):
        return orl.estimate(log, UNIFORM.to(rewards.device), H, rewards, estimator=estimator)

    check_every_mix(estimate, (LOG, REWARDS), accelerator)


def test_pair_tables_take_tensors_on_the_device(accelerator, tmp_path, write):
    labels, policy = (LOG.state_labels, LOG.action_labels), orl.plan(MDP).policy
    orl.write_policy(tmp_path / "policy.csv", policy.to(accelerator), *labels)
    assert_close(orl.read_policy(tmp_path / "policy.csv", *labels, H).values[0], policy)
    needed = torch.tensor([[True, False]], device=accelerator)
    table = orl.read_rewards(write("state,action,reward\na,x,2\n"), ["a"], ["x", "y"], H, needed)
    assert table.values[0, 0, 0, 0] == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_bracket_is_the_same_on_any_device(seed, accelerator):
    true, fitted = cases.true_and_fitted(seed, states=6, actions=3, horizon=6)
    for bracket in (
        lambda *pair: orl.global_uniform_error(*pair, budget=2e8),
        lambda *pair: orl.local_uniform_error(*pair, 0.3, budget=2e8),
        lambda *pair: orl.reward_free_gap(*pair, budget=2e8),
    ):
        here, there = bracket(true, fitted), bracket(true.to(accelerator), fitted)
        assert there.witness.device.type == accelerator.type
        assert_close(numbers(there), numbers(here), rtol=1e-6, atol=1e-9)


def test_a_batch_that_exhausts_the_device_is_split(accelerator, monkeypatch):
    if accelerator.type == "cuda":
        pytest.skip("needs a device whose memory can be limited")
    mdp = orl.envs.random_mdp(horizon=2, states=10, actions=40).mdp
    tasks = torch.rand(1, 64, 1, 10, 40).double()
    models = mdp.kernel.to_dense().expand(3, 1, 1, -1, -1, -1)
    there = orl.MDP(models.to(accelerator), tasks.to(accelerator), 2)
    monkeypatch.setattr("simulated.most_numbers", 3 * 20 * 10 * 40)  # Q for 20 of the tasks
    assert_close(orl.plan(there).v.cpu(), orl.plan(orl.MDP(models, tasks, 2)).v)
    monkeypatch.setattr("simulated.most_numbers", 100)
    with pytest.raises(torch.OutOfMemoryError):
        orl.plan(there)
