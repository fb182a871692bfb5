"""MDPs as other tools hold them, terminal values, copies and changes in place."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A, H = 4, 2, 3
RNG = np.random.default_rng(0)
P, R = torch.tensor(RNG.dirichlet(np.ones(S), (S, A))), torch.tensor(RNG.random((S, A)))
ENDS, TERMINAL = torch.tensor([1.0, -2.0, 3.0, 5.0]).double(), torch.arange(S) == 3
ALLOWED = torch.arange(S * A).view(S, A) != 1


def best(mdp):
    return orl.plan(mdp).v


@pytest.mark.parametrize(
    "convert", [scipy.sparse.csr_matrix, torch.Tensor.to_sparse, torch.Tensor.numpy]
)
def test_a_list_with_a_matrix_for_each_action(convert):
    matrices = [convert(P[:, action]) for action in range(A)]
    assert_close(orl.MDP(matrices, R, H).kernel.to_dense(), P)
    assert_close(orl.MDP(list(P), R, H).kernel.to_dense(), P)  # one for each state


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.eye(2)] * 2, np.eye(2), H), "could list the states or the actions"),
        ((P.swapaxes(0, 1), R, H), r"If it is \[A, S, S\], pass .swapaxes"),
        ((P, R, 10**9), "past the limit"),
        ((P, R - torch.inf, H), "no allowed action"),
    ],
)
def test_a_mistake_gets_advice(arguments, message):
    with pytest.raises(orl.InputError, match=message):
        orl.MDP(*arguments)


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.to_sparse])
def test_unavailable_actions_may_hold_anything(convert):
    expected = best(orl.MDP(P, R - 9, H, allowed=ALLOWED))
    kernel = convert(P.masked_fill(~ALLOWED.unsqueeze(-1), torch.nan))
    assert_close(best(orl.MDP(kernel, (R - 9).masked_fill(~ALLOWED, -torch.inf), H)), expected)
    assert_close(
        best(orl.MDP(kernel, (R - 9).masked_fill(~ALLOWED, torch.nan), H, allowed=ALLOWED)),
        expected,
    )
    assert_close(
        best(orl.MDP(P, R, H).with_rewards((R - 9).masked_fill(~ALLOWED, -torch.inf))), expected
    )
    with pytest.raises(orl.InputError, match="nan"):
        orl.MDP(kernel, R, H)


def induction(kernel, ends, reduce):
    v, q = [ends], []
    for _ in range(H):
        q.insert(0, torch.where(TERMINAL[:, None], ends[:, None], R + 0.9 * kernel @ v[0]))
        v.insert(0, torch.where(TERMINAL, ends, reduce(q[0])))
    return torch.stack(v), torch.stack(q)


def ending(kernel, ends=ENDS):
    return orl.MDP(kernel, R, H, discount=0.9, terminal=TERMINAL, terminal_values=ends)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_terminal_values_are_paid_at_either_end(kind, device):
    kernel, table = cases.kernel(kind, np.random.default_rng(0), (), S, A, mass=0.9)
    mdp = ending(kernel).to(device)
    for found, reduce in [
        (orl.plan(mdp), lambda q: q.amax(-1)),
        (orl.plan(mdp, 1.0), lambda q: q.logsumexp(-1)),
        (orl.evaluate(mdp, torch.full((S, A), 0.5)), lambda q: q.mean(-1)),
    ]:
        assert_close((found.v.cpu(), found.q.cpu()), induction(table, ENDS, reduce))


def test_terminal_values_have_gradients_and_batch_axes():
    ends = torch.stack([ENDS, -ENDS]).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: orl.plan(ending(P, x), 0.5).value, ends)
    assert_close(best(ending(P, ends))[1], best(ending(P, -ENDS)))


def test_samplers_and_metrics_honour_terminal_values():
    true, fitted, policy = ending(P), ending(P.roll(1, 0)), torch.full((S, A), 0.5)
    log = orl.sample(true, policy, 20_000)
    mean = (log.reward * 0.9**log.step).sum() / log.episodes
    assert abs(mean - orl.evaluate(true, policy).v[0, :3].mean()) < 0.05
    errors = [
        induction(mdp.kernel.to_dense(), ENDS, lambda q: q.mean(-1))[1][0] for mdp in (true, fitted)
    ]
    error = (errors[1] - errors[0]).abs().max().item()
    assert orl.pointwise_error(true, fitted, policy) == pytest.approx(error)
    assert_close(orl.theory.error_terms(true, fitted, policy).sum(0), errors[1] - errors[0])
    assert orl.global_uniform_error(true, fitted).lower >= error
    assert orl.constrained_plan(true, R, 0).value == pytest.approx(orl.plan(true).value)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_an_mdp_can_be_copied_pickled_and_cast(kind):
    kernel = cases.kernel(kind, np.random.default_rng(0), (), S, A)[0]
    mdp = orl.MDP(kernel, R, H, transition_rewards=P.to_sparse(), terminal_values=ENDS)
    expected, visits = best(mdp), orl.occupancy(mdp, orl.plan(mdp).policy)
    for other in (copy.deepcopy(mdp), pickle.loads(pickle.dumps(mdp))):
        assert_close(
            (best(other), orl.occupancy(other, orl.plan(other).policy)), (expected, visits)
        )
    assert_close(best(mdp.to(torch.float32)), expected.float())


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("sparse", [False, True])
def test_plans_follow_tensors_that_change_in_place(kind, sparse):
    kernel = cases.kernel(kind, np.random.default_rng(0), (H,), S, A)[0]
    rewards, ends, paid = R.clone(), ENDS.clone(), P.to_sparse() if sparse else P.clone()
    mdp = orl.MDP(kernel, rewards, H, transition_rewards=paid, per_step=True, terminal_values=ends)
    best(mdp)
    for tensor in (*mdp.kernel.tensors, *mdp.transition_rewards.tensors, rewards, ends):
        tensor *= 0.5
    fresh = orl.DenseKernel(mdp.kernel.to_dense())
    again = orl.MDP(
        fresh, rewards, H, transition_rewards=P / 2, per_step=True, terminal_values=ends
    )
    assert_close(best(mdp), best(again))


def test_an_optimizer_is_followed_or_else_refused():
    paid, narrow = P.clone().requires_grad_(), R.float().requires_grad_()
    followed, converted = orl.MDP(P, None, H, transition_rewards=paid), orl.MDP(P, narrow, H)
    optimizer = torch.optim.SGD([paid, narrow], 0.1)
    orl.plan(converted).value.backward()
    for _ in range(2):
        orl.plan(followed).value.backward()
        optimizer.step()
    assert_close(best(followed), best(orl.MDP(P, None, H, transition_rewards=paid)))
    with pytest.raises(orl.InputError, match="rewards changed in place"):
        orl.plan(converted)


def test_a_table_of_transitions(write):
    pytest.importorskip("duckdb")
    text = "From,Action,To,Probability,Reward\n"
    text += "new,run,new,0.5,2\nnew,run,old,0.5,0\nold,sell,gone,1,3\n"
    mdp, states, actions = orl.read_mdp(write(text), 2, start="new")
    assert (states, actions, mdp.terminal.tolist()) == (
        ("gone", "new", "old"),
        ("run", "sell"),
        [1, 0, 0],
    )
    assert orl.plan(mdp).value == 1 + (1 + 3) / 2
    with pytest.raises(orl.InputError, match=r"row 2: Probability '0.5' .* sum to 0.7"):
        orl.read_mdp(write(text.replace("old,0.5", "old,0.2")), 2)
