import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import orl_torch as orl

import cases
from oracles import Table, numpy

EXACT = {"atol": 1e-10, "rtol": 0}


@pytest.mark.parametrize("seed", range(40))
def test_plan_is_the_best_of_all_policies(seed, device):
    mdp = cases.mdp(seed).to(device)
    table, best = Table(mdp), orl.plan(mdp)
    optimum = table.v(table.deterministic_policies()).max(0)
    assert_allclose(numpy(best.v[:-1]), optimum, **EXACT)
    assert_allclose(table.v(numpy(best.policy)), optimum, **EXACT)
    assert_allclose(numpy(best.value), optimum[0] @ table.initial, **EXACT)
    assert_allclose(numpy(best.q), np.where(table.allowed, table.q(None), -np.inf), **EXACT)
    assert best.v[-1].count_nonzero() == best.policy.masked_select(~mdp.allowed).sum() == 0


@pytest.mark.parametrize("seed", range(40))
def test_evaluation_and_occupancy_sum_over_all_paths(seed, device):
    mdp = cases.mdp(seed).to(device)
    table, policy = Table(mdp), cases.policy(np.random.default_rng(seed), mdp)
    expected = [[table.value_by_paths(numpy(policy), h, s) for s in range(3)] for h in range(4)]
    assert_allclose(numpy(orl.evaluate(mdp, policy).v), expected, **EXACT)
    visits = orl.occupancy(mdp, policy)
    assert_allclose(numpy(visits), table.occupancy_by_paths(numpy(policy)), **EXACT)


@pytest.mark.parametrize("successors", [None, 4])
@pytest.mark.parametrize("discount", [1.0, 0.9])
@pytest.mark.filterwarnings("ignore:infinite horizon")
def test_quantecon_agrees(successors, discount, device):
    markov = pytest.importorskip("quantecon.markov")
    mdp = orl.envs.random_mdp(30, 40, 5, successors).mdp.with_discount(discount)
    rows = scipy.sparse.csr_matrix(numpy(mdp.kernel.to_dense()).reshape(-1, 40))
    peer = markov.DiscreteDP(numpy(mdp.rewards).ravel(), rows, discount, *np.divmod(range(200), 5))
    values, actions = markov.backward_induction(peer, 30)
    best = orl.plan(mdp.to(device))
    assert_allclose(numpy(best.v), values, **EXACT)
    assert (numpy(best.policy.argmax(-1)) == actions).all()


@pytest.mark.parametrize("seed", range(20))
def test_a_soft_plan_earns_its_rewards_plus_its_entropy(seed, device):
    mdp = cases.mdp(seed).to(device)
    soft, table = orl.plan(mdp, temperature=0.7), Table(mdp)

    def regularised(policy):
        return table.v(numpy(policy), table.r - 0.7 * np.log(numpy(policy).clip(1e-300)))

    assert_allclose(numpy(soft.v[:-1]), regularised(soft.policy), **EXACT)
    others = cases.policy(np.random.default_rng(seed), mdp, 100)
    assert (regularised(others) <= numpy(soft.v[:-1]) + 1e-10).all()
    assert soft.policy.masked_select(~mdp.allowed).sum() == 0


def test_a_tiny_temperature_gives_the_hard_plan():
    mdp = orl.envs.random_mdp().mdp
    mdp = mdp.with_rewards(1e10 * mdp.rewards)
    soft, hard = orl.plan(mdp, temperature=1e-300), orl.plan(mdp)
    assert_close((soft.v, soft.policy), (hard.v, hard.policy))


@pytest.mark.parametrize("kind", cases.KINDS)
def test_batches_of_models_tasks_policies_and_starts(kind, device):
    rng = np.random.default_rng(0)
    kernel, tables = cases.kernel(kind, rng, (2, 4))
    rewards, initial = rng.random((3, 1, 1, 3, 2)), cases.simplex(rng, 5, 1, 1, 1, 3)
    policies = cases.simplex(rng, 6, 1, 1, 4, 3, 2)
    mdp = orl.MDP(kernel, rewards, 4, initial).to(device)
    best, seen = orl.plan(mdp), orl.evaluate(mdp, policies)
    visits = orl.occupancy(mdp, policies)
    assert best.q.shape == best.policy.shape == (5, 1, 3, 2, 4, 3, 2)
    assert seen.q.shape == seen.policy.shape == visits.shape == (5, 6, 3, 2, 4, 3, 2)
    for i, j, k, m in [(0, 0, 0, 0), (4, 5, 2, 1), (1, 2, 1, 0)]:
        one = orl.MDP(tables[m], rewards[k, 0, 0], 4, initial[i].flatten(), per_step=True)
        one, policy = one.to(device), policies[j, 0, 0]
        assert_close(best.q[i, 0, k, m], orl.plan(one).q)
        assert_close(seen.value[i, j, k, m], orl.evaluate(one, policy).value)
        assert_close(visits[i, j, k, m], orl.occupancy(one, policy))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("states", [7, 33, 101])
def test_ties_go_to_the_lowest_allowed_action(states, dtype, device):
    rng = np.random.default_rng(states)
    rows = cases.simplex(rng, states, 1, states).repeat(1, 7, 1)
    rewards = rng.standard_normal((states, 1)).repeat(7, 1)
    mdp = orl.MDP(rows, rewards, 30, allowed=np.tile(np.arange(7) > 0, (states, 1)))
    assert orl.plan(mdp.to(device, dtype)).policy[..., 1].all()


def test_a_tiny_advantage_is_no_tie():
    rewards = [[0, 1e-30], [-1e9, -1e9]]
    mdp = orl.MDP(torch.eye(2).double().unsqueeze(1).expand(2, 2, 2), rewards, 3)
    assert orl.plan(mdp).policy[:, 0, 1].all()


@pytest.mark.parametrize("kind", ["dense", "low_rank"])
def test_nothing_leaves_the_device(kind):
    mdp = cases.mdp(3, kind).to("meta")
    for result in (orl.plan(mdp), orl.plan(mdp, 1.0), orl.evaluate(mdp, orl.plan(mdp).policy)):
        assert all(x.is_meta for x in (result.value, result.q, result.policy))
    assert orl.occupancy(mdp, orl.plan(mdp).policy).is_meta


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 1], r"policy must be \[2, 2\]"),
        ([[[1, 0], [1, 0]]] * 2, "policy has 2 steps"),
        ([[1, 0], [0.5, 0.4]], r"policy\[1\] does not sum to one"),
        ([[1, 0], [1.5, -0.5]], r"policy\[1, 1\] is negative"),
        ([[0.5, 0.5], [1, 0]], r"policy\[0, 1\] gives weight to a masked action"),
    ],
)
def test_bad_policies_are_named(policy, message):
    mdp = orl.MDP(np.full((2, 2, 2), 0.5), np.eye(2), 3, allowed=[[1, 0], [1, 1]])
    for function in (orl.evaluate, orl.occupancy):
        with pytest.raises(orl.InputError, match=message):
            function(mdp, policy)


def test_a_negative_temperature_is_refused():
    with pytest.raises(orl.InputError, match="temperature"):
        orl.plan(cases.mdp(0), -1)
