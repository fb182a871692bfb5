"""Under torch's modes, and after changes in place, a result is right or is refused."""

import numpy as np
import pytest
import torch
from torch.autograd.functional import hessian, jacobian

import orl_torch as orl

import cases

CALLS = {
    "soft": lambda mdp, policy: orl.plan(mdp, 0.5).policy,
    "hard": lambda mdp, policy: orl.plan(mdp).q.nan_to_num(neginf=0),
    "evaluate": lambda mdp, policy: orl.evaluate(mdp, policy).v,
    "occupancy": lambda mdp, policy: orl.occupancy(mdp, policy) * mdp.rewards,
}


def problem(kind, dtype=torch.float64, horizon=3):
    mdp = cases.mdp(1, kind, horizon=horizon).to(dtype)
    return mdp, cases.policy(np.random.default_rng(0), mdp).to(dtype)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", cases.KINDS)
def test_autocast_changes_no_value_and_no_gradient(kind, call):
    mdp, policy = problem(kind, torch.float32, 40)

    def results(forward, backward):
        rewards = mdp.rewards.clone().requires_grad_()
        with torch.autocast("cpu", enabled=forward):
            result = CALLS[call](mdp.with_rewards(rewards, per_step=True), policy)
        with torch.autocast("cpu", enabled=backward):
            return result, torch.autograd.grad(result.square().sum(), rewards)

    expected = results(False, False)
    torch.testing.assert_close(results(True, False), expected, rtol=1e-4, atol=1e-4)
    if call in ("soft", "hard"):
        with pytest.raises(orl.InputError, match="backward outside the autocast"):
            results(True, True)
    else:
        torch.testing.assert_close(results(True, True), expected, rtol=1e-4, atol=1e-4)


def test_sixteen_bits_are_refused_where_a_sum_would_stall():
    mdp = orl.MDP(torch.ones(1, 1, 1), torch.ones(1, 1), 1000).to(torch.bfloat16)
    with pytest.raises(orl.InputError, match="too little precision"):
        orl.plan(mdp)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", cases.KINDS)
def test_vectorized_derivatives_are_the_plain_ones(kind, call):
    mdp, policy = problem(kind)

    def result(rewards):
        return CALLS[call](mdp.with_rewards(rewards, per_step=True), policy)

    for derivative, function in ((jacobian, result), (hessian, lambda x: result(x).square().sum())):
        plain, fast = (derivative(function, mdp.rewards, vectorize=x) for x in (False, True))
        torch.testing.assert_close(fast, plain)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_a_vectorized_jacobian_in_the_kernel(kind):
    mdp, _ = problem(kind)

    def values(scale):
        kernel = mdp.kernel.map(lambda x: x * scale)
        return orl.plan(orl.MDP(kernel, mdp.rewards, 3, per_step=True), 0.5).q

    scale = torch.tensor(0.9, dtype=torch.float64)
    torch.testing.assert_close(jacobian(values, scale, vectorize=True), jacobian(values, scale))


@pytest.mark.parametrize("kind", cases.KINDS)
def test_inference_mode_leaves_nothing_that_spoils_a_later_gradient(kind):
    def gradient(spoil):
        mdp, _ = problem(kind)
        rewards = mdp.rewards.clone().requires_grad_()
        with torch.inference_mode(spoil):
            orl.occupancy(mdp, orl.plan(mdp).policy)
        soft = orl.plan(mdp.with_rewards(rewards, per_step=True), 0.5)
        with torch.inference_mode(spoil):
            soft.policy  # noqa: B018
        return torch.autograd.grad(soft.policy.square().sum(), rewards)

    torch.testing.assert_close(gradient(True), gradient(False))


def test_a_search_by_gradients_runs_in_inference_mode():
    expected = orl.reward_free_gap(*cases.true_and_fitted(2, states=6), budget=1e8)
    with torch.inference_mode():
        assert (
            orl.reward_free_gap(*cases.true_and_fitted(2, states=6), budget=1e8)[:2] == expected[:2]
        )


def fused_step(tensor):
    tensor.grad = torch.randn_like(tensor)
    torch.optim.SGD([tensor], 0.1, fused=True).step()


CHANGES = {
    "fused": fused_step,
    "plain": lambda x: x.detach().add_(0.1),
    "data": lambda x: x.data.add_(0.1),
    "numpy": lambda x: np.add(x.detach().numpy(), 0.1, out=x.detach().numpy()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_converted_copy_is_never_planned_with_once_stale(change):
    rewards = torch.zeros(3, 2, requires_grad=True)
    mdp = orl.MDP(torch.full((3, 2, 3), 1 / 3).double(), rewards, 5)
    orl.plan(mdp)
    CHANGES[change](rewards)
    with pytest.raises(orl.InputError, match="rewards changed in place"):
        orl.plan(mdp)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_numpy_array_is_followed_or_else_refused(dtype):
    rewards = np.zeros((3, 2), dtype)
    mdp = orl.MDP(np.full((3, 2, 3), 1 / 3), rewards, 5)
    rewards += 1
    if dtype == np.float64:
        assert orl.plan(mdp).value == pytest.approx(5)
    else:
        with pytest.raises(orl.InputError, match="rewards changed in place"):
            orl.plan(mdp)


def test_a_fused_step_on_sparse_entries_is_noticed():
    values = torch.full((2,), 0.5, requires_grad=True)
    kernel = orl.SparseKernel.from_entries([[0, 1], [0, 0], [1, 0]], values, (2, 1, 2))
    mdp = orl.MDP(kernel, torch.ones(2, 1), 3)
    fused_step(values)
    with pytest.raises(orl.InputError, match="changed in place"):
        orl.plan(mdp)


@pytest.mark.parametrize("part", ["q", "policy", "log_policy"])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("which", range(3))
def test_a_solution_is_not_mixed_with_later_tensors(part, change, which):
    given = torch.full((2, 2, 2), 0.5), torch.rand(2, 2), torch.full((2, 2), 0.5)
    kernel, rewards, policy = (x.requires_grad_() for x in given)
    early, late = (orl.evaluate(orl.MDP(kernel, rewards, 3), policy) for _ in range(2))
    before = getattr(early, part)
    CHANGES[change](given[which])
    assert getattr(early, part) is before
    with pytest.raises(orl.InputError, match="changed in place after it was solved"):
        getattr(late, part)


@torch.inference_mode()
def test_a_change_in_inference_mode_is_noticed_too():
    rewards = torch.tensor([[1.0, 0]])
    best = orl.plan(orl.MDP(torch.ones(1, 2, 1), rewards, 5))
    rewards.copy_(rewards.flip(-1))
    with pytest.raises(orl.InputError, match="changed in place"):
        best.policy  # noqa: B018


@pytest.mark.parametrize("backend", ["reference", "compiled"])
@pytest.mark.parametrize(("reward", "gap", "horizon"), [(1, 0.003, 5000), (-100, 0.1, 2000)])
def test_a_real_gap_in_float32_is_no_tie(backend, reward, gap, horizon):
    rewards = torch.tensor([[reward, reward + gap]], requires_grad=True)
    with orl.backend(backend):
        best = orl.plan(orl.MDP(torch.ones(1, 2, 1), rewards, horizon))
        assert best.policy[:, 0, 1].all()
        assert torch.autograd.grad(best.value, rewards)[0].tolist() == [[0, horizon]]


def test_a_tensor_is_a_number_and_learning_takes_no_gradient_in_it():
    mdp, half = orl.MDP(torch.ones(1, 1, 1), torch.ones(1, 1), 2), torch.tensor(0.5)
    assert orl.plan(mdp.with_discount(half), half).value == 1.5
    with pytest.raises(orl.InputError, match="no gradient in the discount"):
        orl.learn(orl.sample(mdp, [[1.0]], 20), 2, discount=half.requires_grad_())
