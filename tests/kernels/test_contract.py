"""One suite that every kernel passes, against its dense table."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A = 4, 3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=cases.KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=[(), (5,), (2, 1), (2, 5)], ids=str)
def case(request, kind, rng, device):
    kernel, table = cases.kernel(kind, rng, request.param, S, A, mass=0.9)
    return kernel.to(device), table.to(device)


def normal(rng, like, *shape):
    return torch.from_numpy(rng.standard_normal(shape)).to(like)


ARGUMENT_AXES = [(), (1,), (5,), (2, 5), (6, 1, 1), (6, 2, 5)]


def test_table_and_mass(case):
    kernel, table = case
    assert kernel.shape == table.shape
    assert_close(kernel.to_dense(), table)
    assert_close(kernel.mass(), table.sum(-1))


@pytest.mark.parametrize("lead", ARGUMENT_AXES, ids=str)
def test_products(case, rng, lead):
    kernel, table = case
    values, visits = normal(rng, table, *lead, S), normal(rng, table, *lead, S, A)
    assert_close(kernel.expect(values), (table * values[..., None, None, :]).sum(-1))
    assert_close(kernel.push(visits), (table * visits[..., None]).sum((-3, -2)))


@pytest.mark.parametrize("lead", ARGUMENT_AXES, ids=str)
def test_pullback_is_the_gradient_of_the_dense_product(case, rng, lead):
    kernel = case[0].map(lambda tensor: tensor.clone().requires_grad_())
    values, visits = normal(rng, case[1], *lead, S), normal(rng, case[1], *lead, S, A)
    total = (visits[..., None] * kernel.to_dense() * values[..., None, None, :]).sum()
    expected = torch.autograd.grad(total, kernel.tensors)
    assert_close(kernel.pullback(visits, values), expected)
    by_autograd = torch.autograd.grad((visits * kernel.expect(values)).sum(), kernel.tensors)
    assert_close(by_autograd, expected)


def test_entries(case, rng):
    kernel, table = case
    index = [torch.from_numpy(rng.integers(n, size=50)).to(table.device) for n in (2, 5, S, A, S)]
    assert_close(kernel.entries(*index), table.expand(2, 5, S, A, S)[tuple(index)])


def test_steps(case):
    kernel, table = case
    for step in range(5):
        expected = table.narrow(-4, step, 1) if kernel.steps > 1 else table
        assert_close(kernel.at(step).to_dense(), expected)


def test_dtype(case):
    kernel, table = case
    single = kernel.to(dtype=torch.float32)
    assert_close(single.expect(table.new_ones(S).float()), table.sum(-1).float())


def test_draws_follow_the_rows(kind, rng, device):
    kernel, table = cases.kernel(kind, rng, (2,), S, A, mass=0.9)
    rows = torch.arange(S * A, device=device).repeat(10_000)
    drawn = kernel.to(device).at(1).sampler()(rows, torch.Generator(device).manual_seed(0))
    shares = (rows * S + drawn).bincount(minlength=S * A * S).view(S, A, S).cpu() / 10_000
    assert_close(shares.double(), table[1] / table[1].sum(-1, keepdim=True), atol=0.02, rtol=0)
    assert shares[table[1] == 0].sum() == 0


@pytest.mark.parametrize("fault", [torch.neg, lambda tensor: tensor * torch.nan])
def test_check_refuses_bad_entries(case, fault):
    case[0].check("kernel")
    with pytest.raises(ValueError, match=r"kernel.*\[\d.*negative or not finite"):
        case[0].map(fault).check("kernel")


def test_a_sparse_kernel_may_be_empty(device):
    none = torch.zeros(0, dtype=torch.int64)
    kernel = orl.SparseKernel.from_entries([none] * 3, none, (S, A, S)).to(device)
    mdp = orl.MDP(kernel, torch.ones(S, A), 5)
    assert float(orl.plan(mdp).value) == pytest.approx(1)


def test_sparse_indices_are_checked():
    with pytest.raises(ValueError, match=r"index\[2\]\[1\] is not below 2"):
        orl.SparseKernel.from_entries([[0, 1], [0, 0], [1, 2]], [1.0, 1.0], (2, 1, 2))
