"""The anchor ceiling by itself, and each step of its proof, against enumeration."""

import itertools
import math
import os

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.metrics import DEFAULT_BUDGET, anchor_ceilings, factors
from orl_torch.metrics.anchor_occupancies import Occupancies
from orl_torch.metrics.anchor_values import Zonotope
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison

import cases
import oracles
from oracles import Table, numpy

ROUNDING = 1e-10
SEEDS = range(int(os.environ.get("ORL_INSTANCES", 40)))
SIZES = [(3, 2, 4), (2, 2, 6), (3, 3, 3), (2, 3, 4), (4, 2, 3), (3, 1, 7), (3, 2, 1)]


def low_rank_pair(seed, device="cpu", sizes=None):
    """Each seed turns some of the proof's special cases on. Rows are often nearly deterministic."""
    rng = np.random.default_rng(seed)
    states, actions, horizon = sizes or SIZES[seed % len(SIZES)]

    def sometimes(chance=0.3):
        return rng.random() < chance

    def steps():
        return (horizon,) if sometimes(0.2) else ()

    def rows(*shape):
        alpha = np.full(shape[-1], rng.choice([0.05, 0.5, 5]))
        drawn = torch.from_numpy(rng.dirichlet(alpha, shape[:-1]))
        kept = torch.from_numpy(rng.choice([0, 0.7, 1, 1], (*shape[:-1], 1)))
        return drawn * kept if sometimes(0.15) else drawn

    def drawn_factors(anchors):
        return rows(*steps(), states, actions, anchors), rows(*steps(), anchors, states)

    def perturbed(weights, basis):
        share = rng.choice([0.02, 0.3, 1])
        other_weights, other_basis = drawn_factors(basis.shape[-2])
        own = weights.lerp(other_weights, share) if sometimes() else weights
        return own, basis.lerp(other_basis, share)

    def kernel(weights, basis, mixed):
        scale = torch.from_numpy(
            rng.uniform(0.2, 5, basis.shape[-2]) if sometimes() else np.ones(1)
        )
        plain = orl.LowRankKernel(weights * scale, basis / scale.unsqueeze(-1))
        if not mixed:
            return plain
        kept = torch.from_numpy(1 - rng.choice([0.02, 0.5]) * rng.random((states, actions)))
        other = cases.kernel(rng.choice(cases.KINDS), rng, steps(), states, actions)[0]
        return orl.SumKernel(orl.ScaledKernel(kept, plain), orl.ScaledKernel(1 - kept, other))

    ours = drawn_factors(rng.integers(1, 6))
    theirs = drawn_factors(rng.integers(1, 6)) if sometimes(0.15) else perturbed(*ours)
    rewards = rng.random((*steps(), states, actions)) - rng.choice([0, 0.5, 1])
    other_rewards = rewards + 0.1 * sometimes(0.2) * rng.random(rewards.shape)
    terminal = np.arange(states) < sometimes()
    other_terminal = terminal[::-1].copy() if sometimes() else terminal
    shared = {
        "horizon": horizon,
        "discount": rng.choice([1, 1, 0.8]),
        "allowed": cases.mask(rng, *steps(), states, actions) if sometimes() else None,
        "per_step": True,
    }
    true = orl.MDP(kernel(*ours, False), rewards, terminal=terminal, **shared)
    fitted = orl.MDP(kernel(*theirs, sometimes()), other_rewards, terminal=other_terminal, **shared)
    return true.to(device), fitted.to(device)


@torch.no_grad()
def policy_ceiling(true, fitted, eps_opt=None, budget=DEFAULT_BUDGET):
    return anchor_ceilings.policy_ceiling(PolicyClass(Comparison(true, fitted), eps_opt), budget)


@torch.no_grad()
def reward_ceiling(true, fitted, budget=DEFAULT_BUDGET):
    return anchor_ceilings.reward_ceiling(Comparison(true, fitted), budget)


def fitted_anchors(episodes=300, **options):
    env = orl.envs.anchor_mdp(**options)
    true = env.mdp
    log = orl.sample(true, orl.envs.logging_policy(env), episodes)
    model = orl.AnchorModel(env.weights, true.states, true.actions).fit(log, max_rounds=50)
    return true, model.mdp(true.horizon, true.rewards)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_policy_beats_it(seed, device):
    true, fitted = low_rank_pair(seed, device)
    supremum = oracles.global_error(Table(true), Table(fitted))
    for pair in ((true, fitted), (fitted, true)):
        assert supremum - ROUNDING <= policy_ceiling(*pair) < math.inf


@pytest.mark.parametrize("seed", SEEDS)
def test_no_member_of_the_local_class_beats_it(seed, device):
    true, fitted = low_rank_pair(seed, device)
    eps_opt = [0.01, 0.1, 0.5][seed % 3]
    rng = np.random.default_rng(seed)
    found = oracles.local_error_by_search(Table(true), Table(fitted), eps_opt, rng, samples=500)
    assert found - ROUNDING <= policy_ceiling(true, fitted, eps_opt) < math.inf


def many_rewards(table, seed):
    """Every stationary reward in {0, 1}, and random ones for each step: [N, H, S, A]."""
    corners = np.array(list(itertools.product([0.0, 1.0], repeat=table.S * table.A)))
    corners = corners.reshape(-1, table.S, table.A)
    rng = np.random.default_rng(seed)
    by_step = corners[rng.integers(len(corners), size=(500, table.H))]
    stationary = corners[:, None].repeat(table.H, 1)
    return np.concatenate([stationary, by_step, rng.random(by_step.shape)])


def worst_two_paths(true, fitted, rewards):
    """The largest sum of (d - d')(Bellman error of V^*) over any two policies, for each reward.

    This is what the proof bounds. It is at least the gap, however the fitted plan breaks ties.
    """
    q = fitted.q(None, rewards)
    optimal = np.where(fitted.allowed, q, -np.inf).max(-1)
    later = np.concatenate([optimal[:, 1:], 0 * optimal[:, :1]], 1)
    backup = rewards + true.discount * np.einsum("hsan,bhn->bhsa", true.P, later)
    errors = backup * true.alive[:, None] - q
    total = 0
    for sign in (1, -1):
        v = np.zeros_like(optimal[:, 0])
        for h in reversed(range(true.H)):
            onward = true.discount * np.einsum("san,bn->bsa", true.P[h], v) * true.alive[:, None]
            v = np.where(true.allowed[h], sign * errors[:, h] + onward, -np.inf).max(-1)
        total = total + v
    return total.max(-1)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_reward_beats_it(seed, device):
    true, fitted = low_rank_pair(seed, device)
    T, F = Table(true), Table(fitted)
    rewards = many_rewards(T, seed)
    paths = worst_two_paths(T, F, rewards)
    assert (oracles.gaps(T, F, rewards) <= paths + ROUNDING).all()
    assert paths.max() - ROUNDING <= reward_ceiling(true, fitted) < math.inf


def check_zonotopes(true, fitted, seed, optimal, monkeypatch):
    """They hold the values of every policy or, if `optimal`, the optimal ones of many rewards."""
    found = []
    at_anchors = Zonotope.at_anchors

    def spy(values, basis):
        found.append((values, basis, at_anchors(values, basis)))
        return found[-1][-1]

    monkeypatch.setattr(Zonotope, "at_anchors", spy)
    F = Table(fitted)
    if optimal:
        reward_ceiling(true, fitted)
        v = np.where(F.allowed, F.q(None, many_rewards(F, seed)), -np.inf).max(-1)
    else:
        policy_ceiling(true, fitted)
        v = F.v(F.deterministic_policies(from_step=1))
    directions = torch.from_numpy(np.random.default_rng(seed).standard_normal((50, F.S)))
    directions = torch.cat([directions, directions - directions.mean(-1, keepdim=True)])
    # The last sweep bounds the fitted values, from step H back to the second.
    for step, (values, basis, anchors) in zip(range(1, F.H), found[::-1], strict=False):
        off = torch.from_numpy(v[:, step]) - values.centre
        support = values.generators(directions).abs().sum(-1)
        assert ((off @ directions.T).abs() <= support + ROUNDING).all()
        assert (off.amax(-1) - off.amin(-1) <= anchors.span + ROUNDING).all()
        offsets, level = anchors.radii[:-1], anchors.radii[-1]
        lowest = (off @ basis.T - offsets).amax(-1).clamp(min=-level)
        highest = (off @ basis.T + offsets).amin(-1).clamp(max=level)
        assert (lowest <= highest + ROUNDING).all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("optimal", [False, True], ids=["policies", "rewards"])
def test_all_values_lie_in_each_zonotope(seed, optimal, monkeypatch):
    check_zonotopes(*low_rank_pair(seed), seed, optimal, monkeypatch)


@pytest.mark.parametrize("optimal", [False, True], ids=["policies", "rewards"])
def test_a_term_that_traps_one_state_widens_the_zonotopes(optimal, monkeypatch):
    weights = torch.ones(2, 2, 1).double()
    basis = torch.tensor([[0.0, 1.0]]).double()
    trap = torch.zeros(2, 2, 2).double()
    trap[0, :, 0] = 0.25
    anchored = orl.LowRankKernel(weights - trap.sum(-1, keepdim=True), basis)
    kernels = orl.LowRankKernel(weights, basis), orl.SumKernel(anchored, orl.DenseKernel(trap))
    pair = [orl.MDP(kernel, torch.eye(2)[[0, 0]], 6) for kernel in kernels]
    check_zonotopes(*pair, 0, optimal, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_occupancy_beats_the_bounds_on_a_norm(seed):
    true = low_rank_pair(seed)[0]
    T, steps = Table(true), factors.by_step(true)
    occupancies = Occupancies(PolicyClass(Comparison(true, true)), steps)
    rng = np.random.default_rng(seed)
    policies = T.deterministic_policies(from_step=1)
    visits = np.eye(T.S * T.A)[T.allowed[0].flatten()].reshape(-1, 1, T.S, T.A)
    for step, own in enumerate(steps):
        mu = np.einsum("fpsa,sak->fpk", visits, numpy(own.weights)).reshape(-1, len(own.basis))
        rows = rng.standard_normal((len(own.basis), rng.choice([1, 3, 40])))
        reached = np.unique(mu.round(13), axis=0)[:: 1 + len(mu) // 5000] @ rows
        apart = reached[:, None] - reached[:: 1 + len(reached) // 20]
        for paths, vectors in ((1, mu @ rows), (2, apart)):
            bound = occupancies.largest_norm(torch.from_numpy(rows), step, paths)
            assert np.abs(vectors).sum(-1).max() <= bound + ROUNDING
        mass = np.einsum("fpsa,san->fpn", visits * T.alive[:, None], T.P[step])
        visits = mass[..., None] * policies[:, min(step + 1, T.H - 1)]


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("seed", SEEDS[::20])
def test_an_instance_that_is_tuned_against_it_does_not_beat_it(seed):
    """Gradient ascent on the supremum over the ceiling, in both kernels and the rewards."""
    generator = torch.Generator().manual_seed(seed)
    shapes = (2, 2, 2, 4), (2, 3, 3), (2, 2)
    logits = [torch.randn(x, generator=generator).double().requires_grad_() for x in shapes]
    optimizer = torch.optim.Adam(logits, 0.3)
    ratios = []
    for _ in range(30):
        weights, bases = (x.softmax(-1)[..., :-1] for x in logits[:2])  # both may lose mass
        pair = Comparison(
            *(
                orl.MDP(orl.LowRankKernel(*x), logits[2], 4)
                for x in zip(weights, bases, strict=True)
            )
        )
        policies = PolicyClass(pair)
        roles = anchor_ceilings._Roles(pair.fitted, policies.fitted_box, pair.true)
        known, remainder = anchor_ceilings._error_bounds(policies, roles, paths=1)
        every = torch.from_numpy(Table(pair.true).deterministic_policies(from_step=1))
        ratio = pair.error(every).max() / (known.max() + remainder)
        ratios.append(ratio.item())
        optimizer.zero_grad()
        (-ratio).backward()
        for x in logits:
            x.grad.nan_to_num_(0, 0, 0)
        optimizer.step()
    assert ratios[0] < max(ratios) <= 1 + ROUNDING


@pytest.mark.parametrize("seed", range(10))
def test_it_is_exact_where_there_is_one_policy(seed):
    true, fitted = low_rank_pair(seed, sizes=(4, 1, 30))
    exact = oracles.global_error(Table(true), Table(fitted))
    assert policy_ceiling(true, fitted) == pytest.approx(exact, abs=1e-9)


def test_it_is_attained_by_one_anchor():
    states, horizon, shift = 40, 6, 0.01
    weights = torch.ones(states, 2, 1).double()
    even = torch.full((1, states), 1 / states, dtype=torch.float64)
    tilted = even + (shift * even) * (1 - 2 * (torch.arange(states) % 2))
    rewards = torch.eye(2)[[0] * states]
    pair = [orl.MDP(orl.LowRankKernel(weights, x), rewards, horizon) for x in (even, tilted)]
    supremum = (horizon - 1) * shift / 2  # earn 1 in the even states, and nothing in the odd ones
    assert policy_ceiling(*pair) == pytest.approx(supremum)
    assert reward_ceiling(*pair) < 1e-8  # no action changes what follows


def test_anchors_that_never_mix_do_not_overflow():
    weights = torch.eye(3).double().expand(3, 3, 3)
    bases = torch.eye(3).double(), 0.99 * torch.eye(3).double() + 0.01 / 3
    pair = [orl.MDP(orl.LowRankKernel(weights, x), torch.eye(3), 1200) for x in bases]
    assert 0 < reward_ceiling(*pair) < math.inf


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_it_scales_with_the_rewards(scale):
    pair = fitted_anchors(horizon=5, states=20)
    scaled = [mdp.with_rewards(scale * mdp.rewards) for mdp in pair]
    assert policy_ceiling(*scaled) / scale == pytest.approx(policy_ceiling(*pair))


def test_it_ignores_the_order_and_the_scale_of_the_anchors():
    true, fitted = fitted_anchors(horizon=5, states=20)
    kernel = orl.LowRankKernel(fitted.kernel.weights.flip(-1) / 3, 3 * fitted.kernel.basis.flip(0))
    same = orl.MDP(kernel, fitted.rewards, 5)
    for ceiling in (policy_ceiling, reward_ceiling):
        assert ceiling(true, same) == pytest.approx(ceiling(true, fitted))


def test_it_declines_other_kernels_and_a_small_budget():
    class Halved(orl.LowRankKernel):
        def expect(self, values):
            return super().expect(values) / 2

    true, fitted = fitted_anchors(horizon=5, states=20)
    kernels = orl.DenseKernel(fitted.kernel.to_dense()), Halved(*fitted.kernel.tensors)
    work = anchor_ceilings.cost(Comparison(true, fitted))
    for ceiling in (policy_ceiling, reward_ceiling):
        assert ceiling(true, fitted, budget=work) < ceiling(true, fitted, budget=work - 1)
        assert ceiling(true, fitted, budget=work - 1) == math.inf
        for kernel in kernels:
            other = orl.MDP(kernel, true.rewards, 5)
            assert ceiling(true, other) == ceiling(other, true) == math.inf


def test_the_anchor_models_brackets_are_narrow():
    pair = fitted_anchors(horizon=10, states=200)
    for bracket in (orl.global_uniform_error, orl.reward_free_gap):
        lower, upper, _ = bracket(*pair)
        assert upper < 6 * lower
