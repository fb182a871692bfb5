"""`torch.func` and `torch.compile` through the planner, against plain autograd and loops."""

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A, H = 3, 2, 3
NAMES = ("hard", "soft", "evaluate", "occupancy")
pytestmark = pytest.mark.usefixtures("compiled")


def problem(name, kind, lead=()):
    """A vector of every output, as a function of every input; and a point to take it at."""
    rng = np.random.default_rng(0)
    kernel = cases.kernel(kind, rng, lead, mass=0.9)[0]
    allowed = torch.tensor([[True, True], [False, True], [True, True]])

    def function(rewards, initial, policy, ends, *tensors):
        parts = iter(tensors)
        mdp = orl.MDP(
            kernel.map(lambda _: next(parts)),
            rewards,
            H,
            initial,
            0.9,
            allowed,
            terminal=[False, False, True],
            per_step=True,
            terminal_values=ends,
        )
        policy = torch.where(allowed.all(-1, keepdim=True), policy, allowed)
        if name == "occupancy":
            return orl.occupancy(mdp, policy).flatten()
        found = orl.evaluate(mdp, policy) if name == "evaluate" else orl.plan(mdp, name == "soft")
        outputs = found.value, found.v, found.q, found.policy, found.log_policy
        return torch.cat([x.masked_fill(x.isinf(), 0).flatten() for x in outputs])

    rewards, ends = (torch.from_numpy(rng.standard_normal(shape)) for shape in ((S, A), S))
    point = rewards, cases.simplex(rng, S), cases.simplex(rng, S, A), ends, *kernel.tensors
    return function, point


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("lead", [(), (H,)], ids=str)
def test_jacobians_and_hessians(name, kind, lead):
    function, point = problem(name, kind, lead)
    every = tuple(range(len(point)))
    weights = torch.linspace(0, 1, len(function(*point)), dtype=torch.float64)
    expected = functional.jacobian(lambda *x: function(*x)[::7], point)
    assert_close(func.jacrev(lambda *x: function(*x)[::7], every)(*point), expected)
    assert_close(func.jacfwd(lambda *x: function(*x)[::7], every)(*point), expected)

    def square(rewards, *last):
        return function(rewards, *point[1:-1], *last).square() @ weights

    at = point[0], point[-1]
    assert_close(func.grad(square, (0, 1))(*at), functional.jacobian(square, at))
    assert_close(func.hessian(square)(*at), functional.hessian(lambda x: square(x, at[1]), at[0]))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.filterwarnings("error")
def test_vmap_over_each_input(name, kind):
    function, point = problem(name, kind)
    for i, x in enumerate(point):
        batch = torch.stack([x, x.flip(-1) if i < 4 else x / 2])

        def of_one(x, i=i):
            return function(*point[:i], x, *point[i + 1 :])

        assert_close(func.vmap(of_one)(batch), torch.stack([of_one(x) for x in batch]))


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_gradients_for_each_task_of_an_mdp_built_outside(kind, seed):
    mdp, tasks = cases.mdp(seed, kind), torch.randn(4, S, A).double().round().requires_grad_()
    found = func.vmap(func.grad(lambda x: orl.plan(mdp.with_rewards(x)).value))(tasks)
    values = orl.plan(mdp.with_rewards(tasks[:, None])).value  # and it still works outside
    assert_close(found, torch.autograd.grad(values.sum(), tasks)[0])


def test_vmap_over_arrays_masks_and_transition_rewards():
    rng = np.random.default_rng(0)
    tables, pay = cases.simplex(rng, 4, S, A, S), torch.randn(4, S, A, S).double()
    rewards = torch.zeros(4, S, A).double().masked_fill(~cases.mask(rng, 4, S, A), -torch.inf)

    def value(table, rewards, pay):
        return orl.plan(orl.MDP(table, rewards, H, transition_rewards=pay)).value

    expected = torch.stack([*map(value, tables, rewards, pay)])
    with torch.no_grad():
        assert_close(func.vmap(value)(tables, rewards, pay), expected)


def test_a_bad_member_of_a_vmap_is_refused():
    tables = torch.full((2, S, A, S), 1 / S).double()
    tables[1, 2, 0] /= 2
    with pytest.raises(orl.InputError, match=r"transitions\[2, 0\] does not sum to one"):
        func.vmap(lambda x: orl.plan(orl.MDP(x, torch.zeros(S, A), H)).value)(tables)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_dual_numbers_and_batched_backward_passes(kind):
    mdp, rewards = cases.mdp(1, kind), torch.randn(S, A).double()

    def values(rewards):
        return orl.plan(mdp.with_rewards(rewards), 0.5).v[0]

    expected = functional.jacobian(values, rewards)
    with forward_ad.dual_level():
        dual = values(forward_ad.make_dual(rewards, torch.ones_like(rewards)))
        assert_close(forward_ad.unpack_dual(dual).tangent, expected.sum((1, 2)))
    leaf = rewards.clone().requires_grad_()
    found = values(leaf)
    rows = func.vmap(lambda x: torch.autograd.grad(found, leaf, x)[0])(torch.eye(S).double())
    assert_close(rows, expected)


@pytest.mark.parametrize(
    ("name", "kind"), [*zip(NAMES, ("dense", "sum", "sparse", "low_rank"), strict=True)]
)
def test_compiled_functions_give_the_same(name, kind):
    function, point = problem(name, kind)
    torch.compiler.reset()
    fast = torch.compile(function, backend="aot_eager")
    for scale in (1, 0.5):  # a stale constant would show the second time
        inputs = [
            x.clone().requires_grad_() for x in (scale * point[0], *point[1:-1], scale * point[-1])
        ]
        found, expected = fast(*inputs), function(*inputs)
        assert_close(found, expected)
        gradients = (
            torch.autograd.grad(x.sum(), inputs, materialize_grads=True) for x in (found, expected)
        )
        assert_close(*gradients)


@pytest.mark.parametrize("temperature", [1.0, 1e-6, 1e-320])
def test_the_log_policy_is_finite_at_every_allowed_action(temperature, device):
    allowed = torch.tensor([[True, True], [False, True], [True, True]], device=device)
    rewards = torch.tensor([[0, 1], [3, 2], [5, -5]]).double().to(device).requires_grad_()
    table = cases.simplex(np.random.default_rng(0), S, A, S)
    soft = orl.plan(orl.MDP(table, rewards, H, allowed=allowed), temperature)
    assert (soft.log_policy.isfinite() == allowed).all()
    assert_close(soft.log_policy.exp(), soft.policy)
    if temperature > 1e-300:
        advantage = soft.q - soft.v[:-1].unsqueeze(-1)
        assert_close(temperature * soft.log_policy, advantage)
        assert torch.autograd.grad(soft.log_policy[0, 2, 1], rewards)[0].isfinite().all()
