import numpy as np
import pytest
import scipy.optimize
import torch
from torch.autograd import gradcheck, gradgradcheck

import orl_torch as orl

import cases
from oracles import Table, numpy


def linear_program(table, utility, threshold):
    """The optimum over occupancies [H, S, A]."""
    H, S, A = table.H, table.S, table.A
    flow = np.zeros((H, S, H, S, A))
    for h in range(H):
        flow[h, range(S), h, range(S)] = 1
        if h:
            flow[h, :, h - 1] = -table.P[h - 1].transpose(2, 0, 1) * table.alive[:, None]
    weight = table.discount ** np.arange(H)[:, None, None] * table.alive[:, None]
    result = scipy.optimize.linprog(
        -(weight * table.r).ravel(),
        -(weight * np.reshape(utility, (-1, 1, S, A))).reshape(-1, H * S * A),
        -np.ravel(threshold),
        flow.reshape(H * S, -1),
        np.pad(table.initial, (0, (H - 1) * S)),
        bounds=[(0, None if allowed else 0) for allowed in table.allowed.ravel()],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return -result.fun


@pytest.mark.parametrize("seed", range(60))
def test_constrained_plans_match_a_linear_program(seed, device):
    mdp, rng = (
        cases.mdp(seed, states=6, actions=3, horizon=7).to(device),
        np.random.default_rng(seed),
    )
    utility = rng.standard_normal((6, 3)).round(seed % 3)  # whole numbers make ties
    useful = mdp.with_rewards(utility)
    free, most = orl.evaluate(useful, orl.plan(mdp).policy).value, orl.plan(useful).value
    threshold = float(free.lerp(most, [-0.1, 0.2, 0.6, 0.99][seed % 4]))
    best, table = orl.constrained_plan(mdp, utility, threshold), Table(mdp)
    policy = numpy(best.policy)
    assert best.value == pytest.approx(linear_program(table, utility, threshold), abs=1e-8)
    assert table.v(policy)[0] @ table.initial == pytest.approx(best.value, abs=1e-10)
    assert Table(useful).v(policy)[0] @ table.initial >= threshold - 1e-10


BANDIT = orl.MDP(np.ones((1, 3, 1)), [[1, 0, 0.2]], 1)


def test_the_plan_mixes_where_it_must_and_reaches_the_boundary():
    best = orl.constrained_plan(BANDIT, [[0, 1, 1]], 0.25)
    assert best.policy.flatten().tolist() == pytest.approx([0.75, 0, 0.25])
    assert best[1:] == pytest.approx((0.8, 0.25, 0.8))
    assert orl.constrained_plan(BANDIT, [[0, 1, 1]], 1).policy.flatten().tolist() == [0, 0, 1]


def test_an_infeasible_threshold_is_named():
    with pytest.raises(orl.InfeasibleError, match=r"threshold 1\.5: the most is 1$"):
        orl.constrained_plan(BANDIT, [[0, 1, 1]], 1.5)


def test_true_suboptimality_and_violation():
    def coin(chance):  # action 1 reaches the useful state 1 with this chance; action 0 pays
        rows = [[[1, 0], [1 - chance, chance]], [[0, 1], [0, 1]]]
        return orl.MDP(rows, [[[1, 0], [0, 0]], [[0, 0], [0, 0]]], 2, [1, 0], per_step=True)

    utility = [[0, 0], [1, 1]]
    assert orl.constrained_gap(coin(0.5), coin(1), utility, 0.4) == pytest.approx((-0.4, 0.2))
    assert orl.constrained_gap(coin(1), coin(0.5), utility, 0.4) == pytest.approx((0.4, 0))


def between(mdp, utilities, rng):
    """Thresholds that a random policy just meets."""
    policy = cases.simplex(rng, mdp.states, mdp.actions) * mdp.allowed.reshape(
        -1, *utilities.shape[1:]
    )
    policy = policy / policy.sum(-1, keepdim=True)
    return orl.evaluate(mdp.with_rewards(utilities[:, None]), policy).value.detach()


@pytest.mark.parametrize("seed", range(30))
def test_several_constraints_match_a_linear_program(seed):
    mdp, rng = cases.mdp(seed, states=6, actions=3, horizon=5), np.random.default_rng(seed)
    utilities = rng.standard_normal((2 + seed % 3, 6, 3)).round(seed % 4)
    floors = between(mdp, utilities, rng)
    best = orl.constrained_plan(mdp, list(utilities), floors.tolist())
    expected = linear_program(Table(mdp), utilities, floors.numpy())
    assert float(best.value) == pytest.approx(expected, abs=1e-8)
    assert float(orl.evaluate(mdp, best.policy).value) == pytest.approx(expected, abs=1e-8)
    gained = orl.evaluate(mdp.with_rewards(utilities[:, None]), best.policy).value
    assert (gained >= floors - 1e-9).all()
    assert best.utility.tolist() == pytest.approx(gained.tolist())


@pytest.mark.parametrize("kind", cases.EVERY_KIND)
def test_without_a_horizon_it_is_the_limit_of_the_linear_program(kind, device):
    mdp, rng = cases.endless(len(kind), kind, 0.5), np.random.default_rng(0)
    utilities = rng.standard_normal((2, 5, 3))
    floors = between(mdp, utilities, rng)
    expected = linear_program(Table(mdp.with_horizon(32)), utilities, floors.numpy())
    best = orl.constrained_plan(mdp.to(device), utilities, floors)
    assert float(best.value) == pytest.approx(expected, abs=1e-7)
    assert float(orl.evaluate(mdp, best.policy).value) == pytest.approx(
        float(best.value), abs=1e-10
    )


@pytest.mark.parametrize("horizon", [3, None])
@pytest.mark.parametrize("count", [(), (2,)])
def test_the_values_derivatives(horizon, count):
    def value(logits, rewards, utilities, floors):
        mdp = orl.MDP(logits.softmax(-1), rewards, horizon, discount=0.8)
        return orl.constrained_plan(mdp, utilities, floors).value

    rng = np.random.default_rng(0)
    logits, rewards, noise = (
        torch.from_numpy(rng.random(x)) for x in ((3, 3, 3), (3, 3), (*count, 3, 3))
    )
    mdp, utilities = orl.MDP(logits.softmax(-1), rewards, horizon, discount=0.8), noise - rewards
    floors = between(mdp, utilities.view(-1, 3, 3), rng).view(count)
    inputs = [x.clone().requires_grad_() for x in (logits, rewards, utilities, floors)]
    assert torch.autograd.grad(value(*inputs), inputs[-1])[0].min() < 0
    assert gradcheck(value, inputs, fast_mode=True)
    assert gradgradcheck(value, inputs, fast_mode=True)


def test_constraints_that_conflict_are_named():
    with pytest.raises(orl.InfeasibleError, match="the utilities 0, 2 together"):
        orl.constrained_plan(BANDIT, [[[1, 0, 0]], [[1, 1, 1]], [[0, 1, 0]]], [0.6, 0.5, 0.6])
    with pytest.raises(orl.InputError, match="one for each table"):
        orl.constrained_plan(BANDIT, [[[1, 0, 0]]], [0.6, 0.5])


@pytest.mark.parametrize("penalty", [1e3, 1e9, 1e13])
def test_a_huge_penalty_does_not_blur_the_other_actions(penalty):
    mdp = orl.MDP(np.ones((1, 4, 1)), [[1, 0.95, 0, -penalty]], 1)
    assert orl.constrained_plan(mdp, [[0, 0.5, 1, 2]], 0.25)[1:] == pytest.approx(
        (0.975, 0.25, 0.1)
    )
    assert orl.constrained_plan(mdp, [[0, 0.5, 1, -penalty]], 0.25).value == pytest.approx(0.975)


def test_without_a_discount_waiting_for_ever_is_no_way_to_meet_a_constraint():
    mdp = orl.MDP(
        np.eye(2)[[[0, 1, 1], [1, 1, 1]]], [[-1, -1, -2]] * 2, None, [1, 0], terminal=[0, 1]
    )
    assert orl.constrained_plan(mdp, [[0, -2, -1]] * 2, -1.5).value == pytest.approx(-1.5)
