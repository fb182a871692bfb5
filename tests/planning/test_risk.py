"""Risk measures against their definitions, and plans against a plain loop over a dense table."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import pad
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.risk import KL, L1, CVaR, Entropic

import cases

MEASURES = [CVaR(0.3), L1(0.5), KL(0.2), Entropic(1.5)]
EACH = pytest.mark.parametrize("risk", MEASURES, ids=repr)


def defined(kind, p, v, x):
    """The measure by a general solver."""
    p, v = p[p > 0], v[p > 0]
    count = len(p)
    if kind is CVaR:
        bounds = [(0, share / x if x else None) for share in p]
        return scipy.optimize.linprog(v, None, None, [np.ones(count)], [1], bounds).fun
    if kind is L1:  # over the mass that is added and the mass that is removed
        balance, bounds = np.repeat([1, -1], count), [(0, None)] * count + [(0, y) for y in p]
        moved = scipy.optimize.linprog(
            np.r_[v, -v], [np.ones(2 * count)], [x], [balance], [0], bounds
        )
        return p @ v + moved.fun
    if kind is Entropic:
        return -scipy.special.logsumexp(-x * v, b=p) / x if x else p @ v

    def tilted(beta):
        return scipy.special.softmax(np.log(p) - beta * (v - v.min()))

    def excess(beta):
        return scipy.special.rel_entr(tilted(beta), p).sum() - x

    if x == 0 or excess(1e9) <= 0:
        return v.min() if x else p @ v
    return tilted(scipy.optimize.brentq(excess, 0, 1e9, xtol=1e-15, maxiter=500)) @ v


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (CVaR, [0, 0.01, 0.25, 0.7, 1]),
        (L1, [0, 0.1, 1, 1.9, 2, 5]),
        (KL, [0, 1e-9, 0.01, 0.5, 2, 50]),
        (Entropic, [0, 1e-4, 1, 500, -3]),
    ],
)
def test_measures_match_their_definitions(kind, parameters, device):
    rng = np.random.default_rng(0)
    p = torch.cat([cases.thinned(rng, cases.simplex(rng, 12, 7)), cases.simplex(rng, 4, 7) ** 8])
    p = p / p.sum(-1, keepdim=True)
    v = torch.from_numpy(3 * rng.standard_normal((16, 7)))
    v[::3], v[1] = v[::3].round(), 2.0
    for x in parameters:
        expected = [defined(kind, *row, x) for row in zip(p.numpy(), v.numpy(), strict=True)]
        found = kind(x)(p.to(device), v.to(device))
        assert found.tolist() == pytest.approx(expected, abs=1e-6 if kind in (CVaR, L1) else 1e-8)


def plain_loop(mdp, risk, horizon, policy=None):
    """First values, with lost mass as one more state."""
    table = mdp.kernel.to_dense().expand(horizon, -1, -1, -1)
    lost = 1 - table.sum(-1, keepdim=True)
    table = torch.cat([table, lost * (lost > 1e-9)], -1)
    rewards, allowed = (x.expand(horizon, -1, -1) for x in (mdp.pair_rewards, mdp.allowed))
    v = ends = torch.zeros_like(mdp.initial) if mdp.terminal_values is None else mdp.terminal_values
    for h in reversed(range(horizon)):
        q = rewards[h] + mdp.discount * risk(table[h], pad(v, (0, 1)).expand_as(table[h]))
        v = q.where(allowed[h], -torch.inf).amax(-1) if policy is None else (policy[h] * q).sum(-1)
        v = ends.where(mdp.terminal, v)
    return v


@EACH
@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("name", ["reference", "compiled"])
def test_plans_and_evaluations_match_a_plain_loop(risk, kind, name, device):
    for seed in range(5):
        mdp = cases.mdp(seed, kind, states=7, actions=3, horizon=4).to(device)
        policy = cases.policy(np.random.default_rng(seed), mdp)
        with orl.backend(name):
            best = orl.plan(mdp, risk=risk)
        assert_close(best.v[0], plain_loop(mdp, risk, 4), rtol=0, atol=1e-9)
        assert_close(orl.evaluate(mdp, best.policy, risk).v, best.v, rtol=0, atol=1e-9)
        expected = plain_loop(mdp, risk, 4, policy)
        assert_close(orl.evaluate(mdp, policy, risk).v[0], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", [CVaR, L1])
@pytest.mark.parametrize("seed", range(12))
def test_the_compiled_loop_matches_the_reference(kind, seed):
    mdp = cases.endless(seed, "sparse", states=20).with_horizon(12)
    parameter = np.random.default_rng(seed).random((20, 3)).round(1) * (2 if kind is L1 else 1)
    results = []
    for name in ("reference", "compiled"):
        with orl.backend(name):
            results.append(orl.plan(mdp, risk=kind(parameter)).v)
    assert_close(*results, rtol=0, atol=1e-12)


@EACH
@pytest.mark.parametrize("kind", cases.EVERY_KIND)
def test_without_a_horizon_it_is_the_limit_of_the_plain_loop(risk, kind, device):
    mdp = cases.endless(len(kind), kind, 0.6).to(device)
    best = orl.plan(mdp, risk=risk)
    assert_close(best.v[0], plain_loop(mdp, risk, 45), rtol=0, atol=1e-8)
    assert_close(orl.evaluate(mdp, best.policy, risk).v, best.v)


@EACH
@pytest.mark.parametrize("temperature", [0, 0.1])
@pytest.mark.parametrize("states", [8, 140])
def test_a_discount_near_one_reaches_a_fixed_point(risk, temperature, states):
    mdp = orl.envs.random_mdp(None, states, 3, successors=3).mdp.with_discount(0.999999)
    found = orl.plan(mdp, temperature, risk)
    assert found.bound <= 1e-7 * found.v.abs().max()
    assert_close(orl.backup(mdp, found.v, temperature, risk), found.v, rtol=1e-13, atol=0)


@pytest.mark.parametrize("measure", [CVaR, L1, KL, Entropic])
@pytest.mark.parametrize("kind", ["dense", "sparse", "sum"])
@pytest.mark.parametrize("horizon", [3, None])
def test_first_and_second_derivatives(measure, kind, horizon):
    rng = np.random.default_rng(2)
    kernel = cases.kernel(kind, rng, (), 4, 2, mass=0.9 if kind == "sum" else 1)[0]

    def solve(rewards, parameter, *tensors):
        parts = iter(tensors)
        mdp = orl.MDP(kernel.map(lambda _: next(parts)), rewards, horizon, discount=0.8)
        return orl.plan(mdp, 0.5 * (kind == "dense"), measure(parameter)).v

    inputs = torch.from_numpy(rng.random((4, 2))), torch.from_numpy(rng.uniform(0.1, 0.6, (4, 2)))
    inputs = [x.clone().requires_grad_() for x in (*inputs, *kernel.tensors)]
    assert gradcheck(solve, inputs, fast_mode=True)
    assert gradgradcheck(solve, inputs, fast_mode=True)


@pytest.mark.parametrize("risk", [CVaR(1), L1(0), KL(0), Entropic(0)], ids=repr)
def test_no_risk_is_the_expectation_with_its_gradients(risk):
    mdp = cases.mdp(3, "dense", states=5)
    inputs = [x.requires_grad_() for x in (mdp.rewards, *mdp.kernel.tensors)]
    plain, found = orl.plan(mdp).value, orl.plan(mdp, risk=risk).value
    assert_close(found, plain)
    assert_close(*(torch.autograd.grad(x, inputs) for x in (found, plain)))


@pytest.mark.parametrize("kind", ["dense", "sparse", "shared_row"])
@pytest.mark.parametrize("horizon", [3, None])
def test_a_batch_of_radii_and_kernels_is_its_members(kind, horizon):
    rng = np.random.default_rng(0)
    kernel, table = cases.kernel(kind, rng, (2, 1, 1), 5, 2)
    rewards, radii = rng.random((5, 2)), torch.from_numpy(rng.random((3, 1, 5, 1)))
    found = orl.plan(orl.MDP(kernel, rewards, horizon, discount=0.9), risk=L1(radii)).v
    for i, j in np.ndindex(2, 3):
        one = orl.MDP(table.expand(2, 1, 1, -1, -1, -1)[i, 0, 0], rewards, horizon, discount=0.9)
        assert_close(found[i, j], orl.plan(one, risk=L1(radii[j, 0])).v)


@EACH
def test_terminal_values_are_at_risk(risk):
    rng = np.random.default_rng(0)
    ends = {"terminal": [1, 0, 0, 0], "terminal_values": 5 * rng.standard_normal(4)}
    mdp = orl.MDP(cases.simplex(rng, 4, 2, 4), rng.random((4, 2)), 3, discount=0.5, **ends)
    best = orl.plan(mdp, risk=risk)
    assert_close(best.v[0], plain_loop(mdp, risk, 3))
    assert_close(best.q.amax(-1), best.v[:-1])
    assert_close(orl.backup(mdp, best.v[1:], risk=risk), best.v[:-1])
    assert_close(orl.plan(mdp.with_horizon(None), risk=risk).v[0], plain_loop(mdp, risk, 40))


def test_a_sparse_kernel_with_one_long_row_stays_sparse():
    states = 100_000
    every, zeros = torch.arange(states), torch.zeros(states, dtype=torch.long)
    index = (
        torch.cat([zeros, every[1:]]),
        torch.cat([zeros, zeros[1:]]),
        torch.cat([every, every[1:]]),
    )
    chances = torch.cat(
        [torch.full((states,), 1 / states, dtype=torch.float64), torch.ones(states - 1)]
    )
    kernel = orl.SparseKernel.from_entries(index, chances, (states, 1, states))
    found = orl.plan(orl.MDP(kernel, every.double(), 2), risk=CVaR(0.5))
    assert float(found.v[0, 0]) == pytest.approx((states / 2 - 1) / 2)


def test_a_worst_case_that_never_ends_is_named():
    mdp = orl.MDP([[[0.5, 0.5]], [[0, 1]]], [-1.0, 0], None, terminal=[0, 1])
    assert float(orl.plan(mdp, risk=L1(0.5)).v[0, 0]) == pytest.approx(-4)
    with pytest.raises(orl.NeverEndsError, match="in the worst case, episodes never end"):
        orl.plan(mdp, risk=CVaR(0.4))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CVaR(1.5), "level must be a finite number from 0 up to 1"),
        (lambda: L1([[0.1, -1]]), r"radius\[0, 1\] is not a finite number from 0"),
        (lambda: KL(torch.ones(3)), r"radius must be a number, or broadcast to \[..., 3, 3, 2\]"),
        (lambda: KL(torch.ones(2, 3)), "radius must be a number"),
        (lambda: CVaR, "risk must be like"),
        (lambda: "cvar", "risk must be like"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(orl.InputError, match=message):
        orl.plan(cases.mdp(0), risk=make())


@EACH
def test_a_sure_way_to_the_end_is_found_beside_one_that_the_worst_case_closes(risk):
    table = [[[0.9, 0, 0.1], [0, 1, 0]], [[0, 0, 1]] * 2, [[0, 0, 1]] * 2]
    mdp = orl.MDP(table, -np.ones(3), None, terminal=[0, 0, 1])
    assert orl.plan(mdp, risk=risk).v[0].tolist() == pytest.approx([-2, -1, 0])


@pytest.mark.parametrize("beta", [0, 1e-16, 1e-8, -1e-5, 3e-4, 1e-3])
def test_the_entropic_risk_has_the_cumulants_as_its_derivatives_near_zero(beta):
    p, v = torch.tensor([[0.2, 0.3, 0.5], [0, 1, 3]], dtype=torch.float64)
    second, third, fourth = (p @ (v - p @ v) ** power for power in (2, 3, 4))
    fourth = fourth - 3 * second**2
    x = torch.tensor(beta, dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(Entropic(x)(p, v), x, create_graph=True)
    assert_close(slope, -second / 2 + beta * third / 3 - beta**2 * fourth / 8, rtol=0, atol=1e-8)
    assert_close(torch.autograd.grad(slope, x)[0], third / 3 - beta * fourth / 4, rtol=0, atol=1e-5)
