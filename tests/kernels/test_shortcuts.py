"""The fast paths that only large kernels take, against plain NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.kernels import as_kernel
from orl_torch.planning.shortcuts import Shortcuts

import cases
from oracles import Table, numpy


def large_table(repeats):
    rng = np.random.default_rng(0)
    table = cases.thinned(rng, cases.simplex(rng, 301, 5, 301))
    if repeats:
        table[:, 2:] = table[:, :1]
        table[7, 3] = table[7, 3].nextafter(2 * table[7, 3])  # nearly equal is not equal
        table[9] = 0
    return table


@pytest.mark.parametrize("form", ["dense", "strided", "sparse", "repeated rows"])
@pytest.mark.parametrize("lead", [(), (1, 1), (3,)])
def test_large_products_and_their_gradients(form, lead, device):
    table = large_table(form == "repeated rows").to(device)
    given = {"dense": table, "strided": table.mT.contiguous().mT}.get(form, table.to_sparse())
    kernel = as_kernel(given).map(lambda tensor: tensor.clone().requires_grad_())
    values, visits = torch.randn(*lead, 301).to(table), torch.randn(*lead, 301, 5).to(table)
    assert_close(kernel.expect(values), torch.einsum("san,...n->...sa", table, values))
    assert_close(kernel.push(visits), torch.einsum("san,...sa->...n", table, visits))
    with torch.no_grad():
        assert_close(kernel.expect(values), torch.einsum("san,...n->...sa", table, values))
        assert_close(kernel.push(visits), torch.einsum("san,...sa->...n", table, visits))
    expected = torch.autograd.grad(
        (visits[..., None] * kernel.to_dense() * values[..., None, None, :]).sum(), kernel.tensors
    )
    assert_close(
        torch.autograd.grad((kernel.push(visits) * values).sum(), kernel.tensors), expected
    )


def test_only_equal_rows_are_merged():
    table = large_table(repeats=True)
    kernel = as_kernel(table.to_sparse())
    assert len(kernel._matrix.distinct) < 0.45 * 301 * 5
    assert kernel.expect(torch.eye(301).double()).movedim(0, -1).equal(table)


@pytest.mark.parametrize(
    ("variant", "settles"),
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
def test_finishing_early_changes_no_value(variant, settles, monkeypatch):
    table, rewards = large_table(False), np.random.default_rng(1).random((301, 5))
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
    calls, value = [], Shortcuts.value
    monkeypatch.setattr(Shortcuts, "value", lambda *a: calls.append(1) or value(*a))
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=5e-13)
    assert (len(calls) < 50) == settles
    uniform = np.full((60, 301, 5), 0.2)
    assert_allclose(numpy(orl.evaluate(mdp, uniform[0]).v[:-1]), Table(mdp).v(uniform), rtol=5e-13)


def test_the_gradient_of_a_large_plan_is_that_of_a_plain_loop(device):
    table = large_table(False).to(device).requires_grad_()
    rewards, v = torch.rand(301, 5).to(table), table.new_zeros(301)
    for _ in range(30):
        v = (rewards + table @ v).amax(-1)
    found = torch.autograd.grad(orl.plan(orl.MDP(table, rewards, 30)).value, table)
    assert_close(found, torch.autograd.grad(v.mean(), table))


def test_an_eliminated_action_may_come_back():
    """Action 5 leads to a slightly better state, which pays off only over many steps."""
    table, rewards = np.zeros((200, 6, 200)), np.zeros((200, 6))
    table[:, :, 0], rewards[:, 0] = 1, 0.5
    table[0, 5], table[199], rewards[199, 0] = np.eye(200)[199], np.eye(200)[199], 0.52
    mdp = orl.MDP(table, rewards, 60)
    shortcuts = Shortcuts(orl.plan(mdp)._backup)
    shortcuts.value(orl.plan(mdp).v[58:59], 57)
    assert shortcuts.shortlist is not None
    assert orl.plan(mdp).policy[0, 0, 5] == 1
    assert_allclose(numpy(orl.plan(mdp).v[:-1]), Table(mdp).q(None).max(-1), rtol=1e-13)
