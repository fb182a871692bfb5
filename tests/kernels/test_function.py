import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import orl_torch as orl
from orl_torch.kernels import function, mixing

S, A, E = 7, 2, 4
CHANCES = torch.tensor([0.1, 0.2, 0.3, 0.4], dtype=torch.float64)


def step(s, a, e):
    return (s + a - e).clamp(0, S - 1), CHANCES[e]


def masked_in_place(s, a, e):
    """Works only for arguments of one shape."""
    s += a - e
    s[s < 0], s[s >= S] = 0, S - 1
    return s, CHANCES[e]


def table():
    rows = torch.zeros(S, A, S, dtype=torch.float64)
    for s, a, e in np.ndindex(S, A, E):
        rows[s, a, min(max(s + a - e, 0), S - 1)] += CHANCES[e]
    return rows


@pytest.fixture(params=[2**20, 20])
def parts(request, monkeypatch):
    for name in ("ON_A_CPU", "ON_A_GPU"):
        monkeypatch.setattr(function, name, request.param)


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("given", [step, masked_in_place])
def test_it_is_its_table(given, device):
    kernel, dense = (
        orl.FunctionKernel(given, S, A, E).to(device),
        orl.DenseKernel(table().to(device)),
    )
    assert_close(kernel.to_sparse().to_dense(), dense.table)
    visits = torch.rand(3, 1, S, A, dtype=torch.float64).to(device)
    index = [torch.arange(9, device=device) % size for size in (S, A, S - 2)]
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            assert_close(
                *(
                    (
                        x.to_dense(),
                        x.mass(),
                        x.expect(visits[..., 0]),
                        x.push(visits),
                        x.entries(*index),
                    )
                    for x in (kernel, dense)
                )
            )
    drawn = kernel.sampler()(
        torch.full((4000,), 9, device=device)[:: 1 if function.ON_A_CPU > 20 else 40],
        torch.Generator(device).manual_seed(0),
    )
    assert_close(
        drawn.bincount(minlength=S).double() / len(drawn),
        dense.table[4, 1],
        rtol=0,
        atol=2 / len(drawn) ** 0.5,
    )


@pytest.mark.usefixtures("parts")
@pytest.mark.parametrize("horizon", [3, None])
@pytest.mark.parametrize("risk", [None, orl.risk.CVaR(0.55)], ids=repr)
def test_gradients_reach_what_it_closes_over(horizon, risk):
    def solve(logits):
        kernel = orl.FunctionKernel(
            lambda s, a, e: (step(s, a, e)[0], logits.softmax(0)[e]), S, A, E
        )
        mdp = orl.MDP(kernel, torch.arange(S).sin().double(), horizon, discount=0.9)
        best = orl.plan(mdp, 0.3, risk)
        return best.v, orl.occupancy(mdp, best.policy)

    logits = CHANCES.log().requires_grad_()
    assert gradcheck(solve, logits, fast_mode=True)
    assert gradgradcheck(solve, logits, fast_mode=True)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_a_policy_whose_rows_cannot_be_kept(temperature, monkeypatch):
    monkeypatch.setattr(mixing, "MOST_KEPT", 0)
    mdp = orl.envs.perishable_inventory(None, life=3, max_order=5, max_demand=12).mdp
    plain = orl.MDP(mdp.kernel.to_dense(), mdp.rewards, None, discount=mdp.discount)
    assert_close(orl.plan(mdp, temperature).v, orl.plan(plain, temperature).v, rtol=1e-10, atol=0)


def test_memory_grows_with_the_pairs_and_not_with_the_events(peak_bytes):
    script = """
import torch, orl_torch as orl
kernel = orl.FunctionKernel(lambda s, a, e: ((s * (a + 2) + 7 * e) % 50_000, 0.002), 50_000, 4, 500)
rewards = torch.rand(50_000, 4, dtype=torch.float64, requires_grad=True)
orl.plan(orl.MDP(kernel, rewards, 2)).value.backward()
"""
    assert peak_bytes(script) < 700e6  # its entries alone would take 1.6 GB


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            lambda s, a, e: (s + e, 0.25),
            r"step\(4, 0, 3\) gives a next state that is not from 0 to 6: 7",
        ),
        (
            lambda s, a, e: (s, 0.5 - 0.25 * e),
            r"step\(0, 0, 3\) gives a probability that is negative",
        ),
        (lambda s, a, e: (s, 0.5), "sums to more than one"),
        (lambda s, a, e: (s / 2, 0.25), "next states as integers"),
        (lambda s, a, e: s, "step must give two things"),
        (lambda s, a, e: (s, CHANCES), "one probability for each argument"),
    ],
)
def test_bad_input(given, message):
    with pytest.raises(orl.InputError, match=message):
        orl.MDP(orl.FunctionKernel(given, S, A, E), torch.zeros(S), 2)
