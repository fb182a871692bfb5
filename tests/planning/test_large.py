"""Early finish, elimination and wide groups, which only large kernels take."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.planning.backends import numba, span_stopping
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Greedy

import cases
from oracles import Table, numpy

pytestmark = pytest.mark.usefixtures("compiled")


def large_table():
    rng = np.random.default_rng(0)
    return cases.thinned(rng, cases.simplex(rng, 301, 5, 301))


@pytest.mark.parametrize(
    ("variant", "stops_early"),
    [
        ("plain", True),
        ("discounted", True),
        ("leaky", True),
        ("terminal", True),
        ("barely leaky", False),
        ("per step", False),
        ("tiny", False),
    ],
)
def test_finishing_early_changes_no_value(variant, stops_early, monkeypatch):
    table, rewards = large_table(), np.random.default_rng(1).random((301, 5))
    if variant == "per step":
        rewards = rewards + 1e-9 * (np.arange(60) == 3)[:, None, None]
    if variant == "tiny":  # a cycle of two states whose values are far below the others'
        table[:, :, :2], table[:2], rewards[:2] = 0, 0, 1e-30 * np.array([[1], [2]])
        table[0, :, 1] = table[1, :, 0] = 1
        table[2:] *= 0.3
    mdp = orl.MDP(
        orl.DenseKernel(table * {"leaky": 0.3, "barely leaky": 1 - 1e-9}.get(variant, 1)),
        rewards,
        60,
        discount=0.9 if variant == "discounted" else 1,
        terminal=np.arange(301) < 200 * (variant == "terminal"),
        per_step=True,
    )
    finished, finish = [], span_stopping.Sweep._finish
    monkeypatch.setattr(
        span_stopping.Sweep, "_finish", lambda *a: finished.append(finish(*a)) or finished[-1]
    )
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=5e-13)
    assert any(finished) == stops_early
    uniform = np.full((60, 301, 5), 0.2)
    assert_allclose(numpy(orl.evaluate(mdp, uniform[0]).v[:-1]), Table(mdp).v(uniform), rtol=5e-13)


def test_the_gradient_of_a_large_plan_is_that_of_a_plain_loop(device):
    table = large_table().to(device).requires_grad_()
    rewards, v = torch.rand(301, 5).to(table), table.new_zeros(301)
    for _ in range(30):
        v = (rewards + table @ v).amax(-1)
    found = torch.autograd.grad(orl.plan(orl.MDP(table, rewards, 30)).value, table)
    assert_close(found, torch.autograd.grad(v.mean(), table))


def test_an_eliminated_action_may_come_back():
    """Action 5 leads to a slightly better state, which pays off only over many steps."""
    table, rewards = np.zeros((500, 6, 500)), np.zeros((500, 6))
    table[:, :, 0], rewards[:, 0] = 1, 0.5
    table[0, 5], table[199], rewards[199, 0] = np.eye(500)[199], np.eye(500)[199], 0.52
    mdp = orl.MDP(table, rewards, 60)
    assert numba.eliminates(Backup(mdp, Greedy()))
    assert orl.plan(mdp).policy[0, 0, 5] == 1
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=1e-13)


def test_a_sticky_plan_reads_few_rows(monkeypatch):
    elimination = pytest.importorskip("orl_torch.planning.backends.numba.elimination")
    rng = np.random.default_rng(0)
    table = 0.03 * cases.simplex(rng, 400, 8, 400) + 0.97 * torch.eye(400).double().unsqueeze(1)
    mdp, shares, loop = orl.MDP(table, rng.random((400, 8)), 20), [], elimination.loop

    def counted(function):
        if function is not elimination._read_due:
            return loop(function)
        return lambda *a: shares.append(loop(function)(*a)) or shares[-1]

    monkeypatch.setattr(elimination, "loop", counted)
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=1e-13)
    assert 400 <= sum(shares) / 19 < 0.25 * 400 * 8


@pytest.mark.parametrize(("states", "actions", "horizon"), [(100, 4, 1000), (400, 8, 30)])
def test_the_shortcuts_follow_a_change_that_torch_does_not_count(states, actions, horizon):
    rng = np.random.default_rng(0)
    table, rewards = (
        cases.simplex(rng, states, actions, states).numpy(),
        rng.random((states, actions)),
    )
    mdp = orl.MDP(table, rewards, horizon)
    table *= np.linspace(0.9, 0.99, actions)[:, None]
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=1e-12)


def test_finishing_early_counts_a_policys_own_lost_mass():
    mdp, policy = orl.envs.random_mdp(1000, 100, 4).mdp, np.full((100, 4), 0.25 - 2e-6)
    earned = (orl.occupancy(mdp, policy) * mdp.rewards).sum()
    assert_close(orl.evaluate(mdp, policy).value, earned, rtol=1e-12, atol=0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_elimination_holds_at_any_scale(scale):
    mdp = orl.envs.random_mdp(20, 400, 8).mdp
    scaled = orl.plan(mdp.with_rewards(scale * mdp.rewards)).v / scale
    assert_close(scaled, orl.plan(mdp).v, rtol=1e-12, atol=0)
