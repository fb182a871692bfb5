"""The fast paths that only large kernels take, against plain NumPy."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from orl_torch.kernels import as_kernel

import cases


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
    assert len(kernel.matrix.distinct) < 0.45 * 301 * 5
    assert kernel.expect(torch.eye(301).double()).movedim(0, -1).equal(table)
