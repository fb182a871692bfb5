import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A, H = 3, 2, 4
RNG = np.random.default_rng(0)
P, R = cases.thinned(RNG, cases.simplex(RNG, S, A, S)), torch.from_numpy(RNG.random((S, A)))


def changed(tensor, index, value):
    tensor = tensor.clone()
    tensor[index] = value
    return tensor


FORMATS = {
    "torch": lambda table: table,
    "numpy": lambda table: table.numpy(),
    "numpy view": lambda table: table.flip(0).numpy()[::-1],
    "lists": lambda table: table.tolist(),
    "coo": lambda table: table.reshape(-1, S).to_sparse(),
    "coo with axes": lambda table: table.to_sparse(),
    "csr": lambda table: table.reshape(-1, S).to_sparse_csr(),
    "scipy csr": lambda table: scipy.sparse.csr_matrix(table.reshape(-1, S).numpy()),
    "scipy csc": lambda table: scipy.sparse.csc_array(table.reshape(-1, S).numpy()),
}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("kernel_format", FORMATS)
@pytest.mark.parametrize("reward_format", ["numpy", "coo", "scipy csr"])
def test_formats_agree(kernel_format, reward_format):
    pay = torch.arange(S * A * S).reshape(S, A, S) - 5.0
    given = FORMATS[reward_format](pay)
    mdp = orl.MDP(FORMATS[kernel_format](P), R, H, transition_rewards=given)
    assert_close(mdp.kernel.to_dense(), P)
    assert_close(mdp.rewards, R + (P * pay).sum(-1))


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("lead", [(), (2, H)])
def test_transition_rewards_suit_every_kernel(kind, sparse, lead):
    kernel, table = cases.kernel(kind, np.random.default_rng(1), (2, H))
    pay = cases.thinned(RNG, cases.simplex(RNG, *lead, S, A, S))
    mdp = orl.MDP(kernel, None, H, transition_rewards=pay.to_sparse() if sparse else pay)
    assert_close(mdp.rewards, (table * pay).sum(-1))


def test_repeated_sparse_entries_add_up():
    values, index = [0.25, 0.5, 0.25, 1.0], ([0, 0, 0, 1], [1, 0, 1, 1])
    for matrix in (
        scipy.sparse.coo_array((values, index)),
        torch.sparse_coo_tensor(index, values, check_invariants=True),
    ):
        assert orl.MDP(matrix, [[0], [0]], 1).kernel.to_dense().tolist() == [[[0.5, 0.5]], [[0, 1]]]


def test_a_huge_sparse_mdp_stays_sparse():
    states = 1_000_000  # dense, this would be 8 TB
    chain = scipy.sparse.eye_array(states, format="csr")
    mdp = orl.MDP(chain, None, 3, transition_rewards=2 * chain)
    assert orl.plan(mdp).value == pytest.approx(6)


def test_dtype_follows_the_inputs():
    rows = torch.randn(500, 2, 500, generator=torch.Generator().manual_seed(0)).softmax(-1)
    assert orl.plan(orl.MDP(rows, torch.ones(500, 2), H)).q.dtype == torch.float32
    assert orl.MDP(rows, np.ones((500, 2), dtype=int), H).dtype == torch.float32
    assert orl.MDP(rows, np.ones((500, 2)), H).dtype == torch.float64
    assert orl.MDP(rows.double(), torch.ones(500, 2), H).dtype == torch.float64
    assert orl.MDP([[[1]]], [[1]], H).dtype == torch.float64


def test_masked_and_terminal_rows_may_be_empty():
    allowed = changed(changed(torch.ones(S, A), (0, 1), 0), 2, 0)
    mdp = orl.MDP(P * allowed[..., None], R, H, allowed=allowed, terminal=[False, False, True])
    assert mdp.live.tolist() == [[True, False], [True, True], [False, False]]


def test_only_a_kernel_may_lose_mass():
    mdp = orl.MDP(orl.DenseKernel(P / 2), torch.ones(S, A), 3)
    assert orl.plan(mdp).value == pytest.approx(1.75)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": P[:, :, :2]}, r"transitions must be \[S, A, S\]"),
        ({"transitions": P.reshape(-1, S)}, r"transitions must be \[S, A, S\]"),
        ({"transitions": P.reshape(-1, S)[:5].to_sparse()}, r"must be \[S\*A, S\]"),
        ({"transitions": "table"}, "transitions must be a rectangular array"),
        ({"transitions": changed(P, (1, 0, 2), torch.nan)}, r"transitions\[1, 0, 2\] .*nan"),
        ({"transitions": changed(P, (2, 1, 0), -0.1)}, r"transitions\[2, 1, 0\] is negative"),
        ({"transitions": changed(P, (2, 1, 0), -1).to_sparse()}, r"\[2, 1, 0\] is negative"),
        ({"transitions": changed(P, (1, 1), 0.3333)}, r"transitions\[1, 1\] does not sum to one"),
        ({"transitions": changed(P, (1, 1), 0).to_sparse()}, r"\[1, 1\] does not sum to one"),
        ({"transitions": orl.DenseKernel(1.1 * P)}, r"\[0, 0\] sums to more than one"),
        ({"transitions": P.expand(H, S, A, S)}, "transitions has one leading axis"),
        ({"rewards": R.expand(H, S, A)}, "rewards has one leading axis"),
        ({"rewards": R.expand(3, S, A), "per_step": True}, "rewards has 3 steps"),
        ({"rewards": R.T}, r"rewards must be \[3, 2\]"),
        ({"rewards": changed(R, (2, 0), torch.inf)}, r"rewards\[2, 0\] is not finite"),
        ({"rewards": None}, "transition_rewards must be given"),
        ({"transition_rewards": P.expand(2, 1, S, A, S)}, "the kernel's shape"),
        ({"transition_rewards": P / 0}, r"transition_rewards\[0, 0, 0\] is not finite"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"discount": 1.5}, "discount must be"),
        ({"discount": float("nan")}, "discount must be"),
        ({"initial": [0.5, 0.5]}, r"initial must be \[..., 3\]"),
        ({"initial": [0.5, 0.6, 0]}, "initial does not sum to one"),
        ({"initial": [1.5, -0.5, 0]}, r"initial\[1\] is negative"),
        ({"allowed": [[1, 1], [0, 0], [1, 0]]}, r"allowed\[1\] .* no allowed action"),
        ({"terminal": [2]}, r"terminal\[0\] is not true or false"),
        ({"terminal": [True]}, r"terminal must be bool \[3\]"),
        ({"rewards": R.expand(5, 1, S, A), "initial": torch.eye(S)}, "do not broadcast"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(orl.InputError, match=message):
        orl.MDP(**{"transitions": P, "rewards": R, "horizon": H} | change)
