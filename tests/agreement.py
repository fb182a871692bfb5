"""A back end against the reference sweeps, which plain autograd differentiates."""

import os

import numpy as np
import torch

import orl_torch as orl
from orl_torch.kernels.axes import at_step
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy, Soft
from orl_torch.planning.sweeps import backward_sweep, forward_sweep

import cases

SEEDS = range(int(os.environ.get("ORL_INSTANCES", 60)))


def assert_agree(found, expected, relative=1e-12):
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= relative * expected.abs().max()


def random_problem(seed, kind=None, stationary=False, device="cpu"):
    """An MDP and a policy of any size and kind, with batch axes on any part, and often ties."""
    rng = np.random.default_rng(seed)
    S, A, H = (int(rng.integers(1, most)) for most in (40, 6, 12))
    batch = [(), (), (2,), (3,), (19,), (3, 4)][rng.integers(6)]
    H, per_step = (8 * H, 0) if stationary else (H, 0.4)

    def lead():
        if rng.random() < 0.3:
            return ()
        return (
            *(n if rng.random() < 0.6 else 1 for n in batch),
            H if rng.random() < per_step else 1,
        )

    kind, mass = kind or cases.KINDS[seed % len(cases.KINDS)], rng.choice([1, 1, 0.8])
    kernel = cases.kernel(kind, rng, () if stationary else lead(), S, A, mass)[0]
    rewards = torch.from_numpy(rng.random((*lead(), S, A)) - rng.choice([0, 0.5, 1]))
    if kind == "shared_row" or rng.random() < 0.3:
        rewards = (2 * rewards).round()
    mdp = orl.MDP(
        kernel.map(lambda tensor: tensor.to(device, copy=True).requires_grad_()),
        rewards.to(device).requires_grad_(),
        H,
        cases.simplex(rng, S).to(device).requires_grad_(),
        discount=rng.choice([1, 1, 0.8, 0]),
        allowed=cases.mask(rng, *lead(), S, A) if rng.random() < 0.5 else None,
        terminal=rng.random(S) < rng.choice([0, 0.3]),
        per_step=True,
    )
    weights = cases.thinned(rng, cases.simplex(rng, *lead(), S, A)).add(1e-9 * mdp.has_mask)
    weights = weights.to(device) * mdp.allowed
    return mdp, (weights / weights.sum(-1, keepdim=True)).requires_grad_()


def reference(name, mdp, policy):
    if name == "occupancy":
        follow, start = lambda step: at_step(policy, step), mdp.initial.unsqueeze(-2)
        return forward_sweep(mdp, follow, start, 1.0, mdp.horizon)[1], None
    backup = {
        "hard": Backup(mdp, Greedy()),
        "soft": Backup(mdp, Soft(0.3)),
        "fixed": Backup(mdp, Fixed(policy)),
    }[name]
    v = backward_sweep(backup)
    return v, backup.policy(v[..., 1:, :], None)


def solve(name, mdp, policy):
    if name == "occupancy":
        return orl.occupancy(mdp, policy), None
    found = orl.evaluate(mdp, policy) if name == "fixed" else orl.plan(mdp, 0.3 * (name == "soft"))
    return found.v, found.policy


def gradients(result, inputs):
    weights = torch.from_numpy(np.random.default_rng(0).random(result.shape)).to(result)
    return torch.autograd.grad(result, inputs, weights, retain_graph=True, materialize_grads=True)


def check_against_reference(name, mdp, policy, inputs):
    (expected, their_policy), found = reference(name, mdp, policy), solve(name, mdp, policy)[0]
    expected = expected.expand_as(found)
    assert_agree(found, expected)
    for pair in zip(gradients(found, inputs), gradients(expected, inputs), strict=True):
        assert_agree(*pair)
    with torch.no_grad():
        found, our_policy = solve(name, mdp, policy)
    assert_agree(found, expected)
    if our_policy is not None:
        assert_agree(our_policy, their_policy.expand_as(our_policy))


def check_all(mdp, policy):
    inputs = [mdp.rewards, mdp.initial, policy, *mdp.kernel.tensors]
    for name in ("hard", "soft", "fixed", "occupancy"):
        check_against_reference(name, mdp, policy, inputs)
