import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A, H = 3, 2, 3


def outputs(name, mdp, policy):
    if name == "occupancy":
        return orl.occupancy(mdp, policy)
    result = orl.evaluate(mdp, policy) if name == "evaluate" else orl.plan(mdp, name == "soft")
    return result.v, result.value, result.q.masked_fill(~mdp.allowed, 0), result.policy + 0


def problem(name, kind, lead, device):
    """A function of the rewards, start, policy and kernel tensors, and a point to check it at."""
    rng = np.random.default_rng(0)
    kernel = cases.kernel(kind, rng, lead, mass=0.9)[0].to(device)
    allowed = torch.tensor([[True, True], [False, True], [True, True]], device=device)

    def function(rewards, initial, policy, *tensors):
        replacements = iter(tensors)
        mdp = orl.MDP(
            kernel.map(lambda _: next(replacements)),
            rewards,
            H,
            initial,
            discount=0.9,
            allowed=allowed,
            terminal=[False, False, True] if lead else None,
            per_step=True,
        )
        return outputs(name, mdp, torch.where(allowed.all(-1, keepdim=True), policy, allowed))

    rewards = torch.from_numpy(rng.standard_normal((2, 1, S, A) if lead else (S, A)))
    point = (rewards, cases.simplex(rng, S), cases.simplex(rng, *lead[-1:], S, A), *kernel.tensors)
    return function, [x.to(device).clone().requires_grad_() for x in point]


@pytest.mark.parametrize("name", ["hard", "soft", "evaluate", "occupancy"])
@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("lead", [(), (H,), (2, 1)], ids=str)
def test_first_and_second_derivatives(name, kind, lead, device):
    function, point = problem(name, kind, lead, device)
    assert gradcheck(function, point, fast_mode=True, nondet_tol=1e-12)
    assert gradgradcheck(function, point, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_gradients_reach_repeated_sparse_entries_and_transition_rewards():
    index = torch.tensor([[0, 0, 0, 1, 1], [1, 0, 1, 0, 1]])

    def value(chances, pay):
        kernel, rewards = (torch.sparse_coo_tensor(index, x, (2, 2)) for x in (chances, pay))
        return orl.plan(orl.MDP(kernel, None, H, transition_rewards=rewards)).value

    point = torch.tensor([[0.2, 0.5, 0.3, 0.4, 0.6], [1, -2, 3, 0, 5]], dtype=torch.float64)
    assert gradcheck(value, [x.clone().requires_grad_() for x in point])


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("temperature", [0, 0.5])
def test_the_reward_gradient_is_the_discounted_occupancy(seed, temperature, device):
    mdp = cases.mdp(seed).to(device)
    rewards = mdp.rewards.expand(H, S, A).round().requires_grad_()  # rounding makes ties
    best = orl.plan(mdp.with_rewards(rewards, per_step=True), temperature)
    weights = mdp.discount ** torch.arange(H).to(rewards).view(H, 1, 1)
    (gradient,) = torch.autograd.grad(best.value, rewards)
    assert_close(gradient, weights * orl.occupancy(mdp, best.policy))


def test_reading_q_without_gradients_does_not_lose_them():
    mdp = cases.mdp(0, "sparse")
    best = orl.plan(mdp.with_rewards(torch.zeros(S, A, requires_grad=True)), 1.0)
    with torch.no_grad():
        assert best.q.requires_grad


PEAK_MEMORY = """
import torch, orl_torch as orl
S, A, K = 100_000, 5, 10
torch.manual_seed(0)
index = torch.stack([torch.arange(S * A).repeat_interleave(K), torch.randint(S, (S * A * K,))])
values = torch.full((S * A * K,), 1 / K, dtype=torch.float64, requires_grad=True)
rewards = torch.rand(S, A, dtype=torch.float64, requires_grad=True)
mdp = orl.MDP(torch.sparse_coo_tensor(index, values, (S * A, S)), rewards, 50)
orl.plan(mdp).value.backward()
assert abs(rewards.grad.sum() - 50) < 1e-6 and values.grad.any()
"""


def test_a_large_sparse_gradient_needs_little_memory(peak_bytes):
    assert peak_bytes(PEAK_MEMORY) < 1.5e9
