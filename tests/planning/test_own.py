"""A user's risk, choice and kernel, and tensors as settings, against a plain autograd loop."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import orl_torch as orl

import cases

S, A = 5, 3
pytestmark = pytest.mark.usefixtures("compiled")


def expectation(p, v):
    return (p * v).sum(-1)


def plain_loop(mdp, steps, risk=expectation, choice=lambda q: q.amax(-1)):
    table, v = mdp.kernel.to_dense(), torch.zeros_like(mdp.initial)
    for _ in range(steps):
        v = choice(mdp.rewards + mdp.discount * risk(table, v.expand_as(table)))
    return v


def problem(kind, horizon, device="cpu"):
    rng = np.random.default_rng(0)
    return orl.MDP(cases.any_kernel(kind, rng, S, A), rng.random((S, A)), horizon, discount=0.6).to(
        device
    )


@pytest.mark.parametrize("kind", cases.EVERY_KIND)
@pytest.mark.parametrize("horizon", [60, None])
def test_functions_follow_what_they_close_over(kind, horizon, device):
    mdp, settings = problem(kind, horizon, device), {}

    def risk(p, v):  # the mean less a share of the variance, which is not monotone
        mean = expectation(p, v)
        return mean - settings["aversion"] * expectation(p, (v - mean.unsqueeze(-1)) ** 2)

    def choice(q):
        return ((settings["sharpness"] * q).softmax(-1) * q).sum(-1)

    for aversion in (0.1, 0.4):
        settings.update(aversion=aversion, sharpness=3 * aversion)
        assert_close(
            orl.plan(mdp, risk=risk, choice=choice).v[0], plain_loop(mdp, 60, risk, choice)
        )
    settings = {name: mdp.rewards.new_tensor(x).requires_grad_() for name, x in settings.items()}
    values = orl.plan(mdp, risk=risk, choice=choice).value, plain_loop(mdp, 60, risk, choice).mean()
    assert_close(*(torch.autograd.grad(x, list(settings.values())) for x in values))


@pytest.mark.parametrize("horizon", [40, None])
def test_functions_that_branch_or_change_their_argument(horizon, device):
    def choice(q):
        return q.mul_(0.5).amax(-1) if q.max() < 1.2 else 0.5 * q.amax(-1) + 0.01

    mdp = problem("sparse", horizon, device)
    assert_close(orl.plan(mdp, choice=choice).v[0], plain_loop(mdp, 40, choice=choice))


@pytest.mark.cuda
@pytest.mark.parametrize("waits", [False, True])
def test_a_function_that_never_waits_for_the_gpu_is_replayed(accelerator, waits, monkeypatch):
    if accelerator.type != "cuda":
        pytest.skip("needs a real GPU")
    monkeypatch.setattr("threading.active_count", lambda: 1)  # pytest's threads use no GPU
    mdp, calls = problem("dense", 40, accelerator), []

    def choice(q):
        calls.append(float(q.max()) if waits else None)
        return 0.5 * (q.amax(-1) + q.mean(-1))

    found = orl.plan(mdp, risk=orl.risk.CVaR(0.5), choice=choice).v[0]
    assert len(calls) >= 40 if waits else len(calls) == 3
    assert_close(found, plain_loop(mdp, 40, orl.risk.CVaR(0.5), choice))


@pytest.mark.parametrize("horizon", [3, None])
def test_second_derivatives_in_a_closure(horizon):
    mdp = problem("sparse", horizon)

    def solve(x):
        found = orl.plan(mdp, choice=lambda q: x * (q / x).logsumexp(-1))
        return found.v, found.policy

    x = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    assert_close(solve(x)[1], orl.plan(mdp, 0.7).policy)
    assert gradcheck(solve, x)
    assert gradgradcheck(solve, x, fast_mode=True)


def test_a_policy_is_refused_after_its_function_has_changed():
    scale = [1.0]
    found = orl.plan(problem("dense", 4), choice=lambda q: scale[0] * q.mean(-1))
    scale[0] = 2.0
    with pytest.raises(orl.InputError, match="gives other values than when it was solved"):
        found.policy  # noqa: B018


def test_nothing_is_claimed_of_a_function_without_a_horizon():
    assert orl.plan(problem("dense", None), choice=lambda q: q.amax(-1)).bound.isnan()
    with pytest.raises(orl.InputError, match=r"no fixed point|not finite"):
        orl.plan(problem("dense", None), choice=lambda q: q.amax(-1).square() + 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"choice": lambda q: q.max(-1)}, r"choice must take \[1, 5, 3\] to \[1, 5\], not to max"),
        ({"risk": lambda p, v: (p * v).sum()}, "risk must take"),
        ({"choice": lambda q: q.mean(-1)}, "minus infinity for masked actions"),
        ({"choice": torch.sum, "temperature": 1}, "takes the place of a temperature"),
        ({"temperature": torch.tensor([1, -1])}, r"temperature\[1\] is not a finite number from 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(orl.InputError, match=message):
        orl.plan(problem("dense", 3).with_allowed(torch.eye(S, A) == 0), **options)


@pytest.mark.parametrize("options", [{}, {"temperature": 0.3}, {"risk": orl.risk.L1(0.4)}], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_a_backup_is_one_step_of_a_plan(options, seed):
    mdp = cases.mdp(seed)
    v = orl.plan(mdp, **options).v
    assert_close(orl.backup(mdp, v[1:], **options), v[:-1])
    assert_close(orl.backup(mdp, v[2], step=1, **options), v[1])


@pytest.mark.parametrize("horizon", [4, None])
def test_a_batch_of_discounts_and_temperatures_is_its_members(horizon, device):
    mdp = cases.endless(2, "sparse").with_horizon(horizon).to(device)
    discounts, temperatures = (
        torch.tensor([[0.0], [0.9]]).double(),
        torch.tensor([0, 0.1, 2]).double(),
    )
    found = orl.plan(mdp.with_discount(discounts), temperatures)
    for i, j in np.ndindex(2, 3):
        one = orl.plan(mdp.with_discount(float(discounts[i, 0])), float(temperatures[j]))
        assert_close((found.v[i, j], found.q[i, j], found.policy[i, j]), (one.v, one.q, one.policy))


def test_derivatives_in_the_discount_and_the_temperature_with_a_mask_and_terminal_values():
    rng = np.random.default_rng(0)
    table, rewards = cases.simplex(rng, S, A, S), rng.random((S, A))
    rest = {
        "allowed": torch.eye(S, A) == 0,
        "terminal": np.arange(S) == 4,
        "terminal_values": rewards[:, 0],
    }

    def solve(discount, temperature):
        found = orl.plan(orl.MDP(table, rewards, 3, discount=discount, **rest), temperature)
        return found.v, found.policy

    inputs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in ([0.5, 0.9], 0.4)]
    assert gradcheck(solve, inputs)
    assert gradgradcheck(solve, inputs, fast_mode=True)


def test_rewards_by_state_follow_their_tensor(device):
    rewards = torch.rand(S, dtype=torch.float64).to(device).requires_grad_()
    mdp = problem("dense", 4, device).with_rewards(rewards)
    for _ in range(2):
        full = mdp.with_rewards(rewards.unsqueeze(-1).repeat(1, A))
        values = orl.plan(mdp, 0.5).value, orl.plan(full, 0.5).value
        assert_close(*values)
        assert_close(*(torch.autograd.grad(x, rewards) for x in values))
        with torch.no_grad():
            rewards.mul_(2)
    tasks = torch.stack([rewards, -rewards]).view(2, 1, S, 1)
    assert_close(orl.plan(mdp.with_rewards(tasks)).value[0], orl.plan(mdp).value)


@pytest.mark.parametrize("horizon", [4, None])
def test_a_kernel_with_one_method_does_all_that_a_table_does(horizon, device):
    chances = cases.simplex(np.random.default_rng(0), S, A, 2).requires_grad_()
    table = sum(chances[..., k, None] * torch.eye(S).roll(k, 1).unsqueeze(1) for k in range(2))
    rewards, results = torch.arange(S).double(), []
    for kernel in (cases.Shifted(chances), table):
        mdp = orl.MDP(kernel, rewards, horizon, discount=0.9).to(device)
        best = orl.plan(mdp, 0.5)
        visits = orl.occupancy(mdp, best.policy)
        slope = torch.autograd.grad(best.value + visits.square().sum(), chances)
        log = orl.sample(mdp, best.policy.detach(), 20)
        results.append((best.v, visits, slope, log.next_state, orl.plan(mdp.to(torch.float32)).q))
    assert_close(*results)


def test_a_kernel_of_ones_own_may_vary_by_step():
    class Table(orl.Kernel):
        def __init__(self, table):
            self.table, self.shape = table, table.shape

        def expect(self, values):
            return (self.table * values[..., None, None, :]).sum(-1)

    table = cases.simplex(np.random.default_rng(0), 4, S, A, S)
    own, plain = (orl.MDP(x, torch.arange(S), 4, per_step=True) for x in (Table(table), table))
    assert_close(orl.plan(own).q, orl.plan(plain).q)
    assert_close(orl.plan(own, risk=orl.risk.KL(0.1)).v, orl.plan(plain, risk=orl.risk.KL(0.1)).v)


def test_a_subclass_that_replaces_expect_has_its_own_table():
    class Reversed(orl.DenseKernel):
        def expect(self, values):
            return super().expect(values.flip(-1))

    table = cases.simplex(np.random.default_rng(0), S, A, S)
    assert_close(Reversed(table).to_dense(), table.flip(-1))
    assert_close(Reversed(table).entries(*torch.tensor([[0], [1], [0]])), table[0, 1, -1:])


@pytest.mark.parametrize("actions", [1, 2])
@pytest.mark.parametrize("horizon", [60, None])
def test_a_kernel_may_give_a_view_of_its_argument(actions, horizon):
    class Stay(orl.Kernel):
        shape = (S, actions, S)

        def expect(self, values):
            return values.unsqueeze(-1).expand(*values.shape, actions)

    with torch.no_grad():
        found = orl.plan(orl.MDP(Stay(), torch.arange(S), horizon, discount=0.5))
    assert_close(found.q[0, :, 0], 2 * torch.arange(S).double())
