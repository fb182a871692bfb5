"""Planning without a last step, against QuantEcon, linear programs and closed forms."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import orl_torch as orl

import cases
from oracles import numpy

KINDS = pytest.mark.parametrize("kind", cases.EVERY_KIND)
BACK_ENDS = pytest.mark.parametrize("name", ["reference", "compiled"])


def arrays(mdp):
    """P and r with terminal states emptied, and minus infinity where masked."""
    alive = ~numpy(mdp.terminal)
    rewards = np.where(numpy(mdp.allowed), numpy(mdp.rewards) * alive[:, None], -np.inf)
    return numpy(mdp.kernel.to_dense()) * alive[:, None, None], rewards


def by_quantecon(mdp):
    from quantecon.markov import DiscreteDP

    table, rewards = arrays(mdp)
    table = np.pad(table, ((0, 1), (0, 0), (0, 1)))
    lost = 1 - table.sum(-1)
    table[..., -1] = lost * (lost > 1e-9)
    problem = DiscreteDP(np.pad(rewards, ((0, 1), (0, 0))), table, mdp.discount)
    return problem.solve("policy_iteration").v[:-1]


def by_linear_program(mdp):
    table, rewards = arrays(mdp)
    rows, usable = mdp.discount * table - np.eye(mdp.states)[:, None], rewards > -np.inf
    costs = np.ones(mdp.states)
    return scipy.optimize.linprog(costs, rows[usable], -rewards[usable], bounds=(None, None)).x


def assert_near(found, expected, relative=1e-8):
    found, expected = (numpy(x) if torch.is_tensor(x) else x for x in (found, expected))
    assert np.abs(found.squeeze() - np.squeeze(expected)).max() <= relative * np.abs(expected).max()


def ring(states, discount, jump=0.0):
    """A walk that drifts left or right, and mixes slowly."""
    state, action, move = torch.cartesian_prod(*map(torch.arange, (states, 2, 3))).T
    chances = torch.tensor([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]).double()[action, move]
    chances = chances / chances.view(states, 2, 3).sum(-1)[state, action]
    index = (
        state,
        action,
        (state + move - 1) % states if jump else (state + move - 1).clamp(0, states - 1),
    )
    kernel = orl.SparseKernel.from_entries(index, chances, (states, 2, states))
    return orl.MDP(kernel, np.random.default_rng(0).random((states, 2)), None, discount=discount)


@KINDS
@BACK_ENDS
@pytest.mark.parametrize("discount", [0, 0.9, 0.999999])
def test_plans_match_quantecon(kind, name, discount, device):
    for seed in range(5):
        mdp = cases.endless(seed, kind, discount, states=(4, 9, 30)[seed % 3])
        expected, mdp = by_quantecon(mdp), mdp.to(device)
        with orl.backend(name):
            best = orl.plan(mdp)
        assert best.v.shape == (1, mdp.states)
        assert best.q.shape == best.policy.shape == (1, mdp.states, 3)
        assert_near(best.v, expected)
        assert_near(best.q.amax(-1), expected)
        assert_near(orl.evaluate(mdp, best.policy).v, expected)
        assert_near((orl.occupancy(mdp, best.policy) * mdp.rewards).sum(), best.value)
        assert best.bound <= 1e-8 * best.v.abs().max()


@KINDS
@BACK_ENDS
@pytest.mark.parametrize("discount", [0.95, 0.999999])
def test_kernels_too_large_for_a_dense_factorization(kind, name, discount, device):
    mdp = cases.endless(7, kind, discount, states=200)
    expected, mdp = by_quantecon(mdp), mdp.to(device)
    rewards = mdp.rewards.clone().requires_grad_()
    with orl.backend(name):
        best = orl.plan(mdp.with_rewards(rewards))
    assert_near(best.v, expected)
    table = np.einsum("sa,san->sn", numpy(best.policy[0]), arrays(mdp)[0])
    mass = np.linalg.solve(np.eye(200) - discount * table.T, numpy(mdp.initial))
    visits = (mass * ~numpy(mdp.terminal))[:, None] * numpy(best.policy[0])
    assert_near(torch.autograd.grad(best.value, rewards)[0], visits)
    assert_near(orl.occupancy(mdp, best.policy), visits)


@BACK_ENDS
@pytest.mark.parametrize("discount", [0.99, 0.999999])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: ring(400, x),
        lambda x: ring(400, x, jump=1),
        lambda x: orl.envs.gridworld(None, 20, 20, slip=0).mdp.with_discount(x),
        lambda x: orl.envs.gridworld(None, 8, 60).mdp.with_discount(x),
        lambda x: orl.envs.riverswim(None, 170).mdp.with_discount(x),
    ],
)
def test_chains_that_mix_slowly(make, name, discount):
    mdp = make(discount)
    with orl.backend(name):
        best = orl.plan(mdp)
    assert_near(best.v, by_quantecon(mdp))
    assert_near(orl.evaluate(mdp, best.policy).v, best.v)


def test_a_slow_sparse_chain_with_a_low_rank_term():
    walk = ring(300, 0.9999)
    restart = orl.LowRankKernel(torch.full((300, 2, 1), 1e-5).double(), torch.eye(300)[:1])
    kernel = orl.SumKernel(
        orl.ScaledKernel(torch.full((300, 2), 1 - 1e-5, dtype=torch.float64), walk.kernel), restart
    )
    mdp = orl.MDP(kernel, walk.rewards, None, discount=0.9999)
    assert_near(orl.plan(mdp).v, by_quantecon(mdp))


@BACK_ENDS
@pytest.mark.parametrize("states", [2, 7, 300])
@pytest.mark.parametrize("discount", [0.5, 0.999999])
def test_a_periodic_chain_with_ties_has_its_closed_form(name, states, discount):
    step = scipy.sparse.csr_array(np.roll(np.eye(states), 1, 1))
    mdp = orl.MDP([step, step, step], np.eye(states)[0], None, discount=discount)
    with orl.backend(name):
        best = orl.plan(mdp)
    exact = discount ** (-np.arange(states) % states) / -np.expm1(states * np.log(discount))
    assert_near(best.v, exact)
    assert np.abs(numpy(best.v[0]) - exact).max() <= best.bound
    assert best.policy[..., 0].all()


@BACK_ENDS
@pytest.mark.parametrize("tolerance", [1, 1e-3, 1e-6])
def test_the_bound_holds_and_meets_the_tolerance(name, tolerance):
    for seed in range(6):
        mdp = cases.endless(seed, cases.KINDS[seed % 2], 0.99, states=150)
        with orl.backend(name):
            rough = orl.plan(mdp, tolerance=tolerance)
        assert np.abs(numpy(rough.v[0]) - by_quantecon(mdp)).max() <= rough.bound + 1e-12
        assert rough.bound <= tolerance


@KINDS
@pytest.mark.parametrize("temperature", [0.01, 1.0])
def test_a_soft_plan_is_the_limit_of_long_horizons(kind, temperature, device):
    mdp = cases.endless(3, kind, 0.8).to(device)
    found, long = orl.plan(mdp, temperature), orl.plan(mdp.with_horizon(150), temperature)
    assert_close(found.v, long.v[:1], rtol=0, atol=1e-10)
    assert_close(found.log_policy, long.log_policy[:1], rtol=0, atol=1e-8)


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize("states", [4, 140])
def test_a_batch_is_its_members(kind, states, device):
    rng = np.random.default_rng(0)
    kernel, table = cases.kernel(kind, rng, (2, 1, 1, 1), states, 2)
    rewards = torch.from_numpy(rng.random((3, 1, 1, states, 2))) * torch.tensor(
        [1, 1e-6, 1e4]
    ).view(3, 1, 1, 1, 1)
    discounts, allowed = torch.tensor([0.5, 0.999]).double(), cases.mask(rng, 3, 1, 1, states, 2)
    mdp = orl.MDP(kernel, rewards, None, discount=discounts, allowed=allowed).to(device)
    best = orl.plan(mdp)
    visits = orl.occupancy(mdp, best.policy)
    assert best.bound.shape == best.value.shape == (2, 3, 2)
    for i, j, k in np.ndindex(2, 3, 2):
        rows = orl.DenseKernel(table.expand(2, 1, 1, 1, -1, -1, -1)[i, 0, 0, 0])
        one = orl.MDP(rows, rewards[j, 0, 0], None, None, float(discounts[k]), allowed[j, 0, 0])
        assert_near(best.v[i, j, k], by_quantecon(one))
        assert_near((visits[i, j, k].cpu() * one.rewards).sum(), best.value[i, j, k])


@pytest.mark.parametrize(("kind", "lead"), [("dense", (2, 1, 1)), ("dense", ()), ("sparse", ())])
@pytest.mark.parametrize("states", [5, 80])
def test_a_compiled_batch_matches_the_reference(kind, lead, states):
    rng = np.random.default_rng(0)
    kernel, allowed = (
        cases.kernel(kind, rng, lead, states, 3)[0],
        cases.mask(rng, 2, 1, 1, states, 3),
    )
    mdp = orl.MDP(kernel, rng.random((3, 1, states, 3)), None, discount=0.99, allowed=allowed)
    results = []
    for name in ("reference", "compiled"):
        with orl.backend(name):
            found = orl.plan(mdp)
        results.append((found.v, found.policy, found.bound < 1e-9))
    assert_close(*results, rtol=1e-11, atol=0)


@pytest.mark.parametrize("kind", [*cases.KINDS, "own"])
@pytest.mark.parametrize("call", ["hard", "soft", "evaluate", "occupancy"])
@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_first_and_second_derivatives(kind, call, discount):
    rng = np.random.default_rng(1)
    kernel = cases.any_kernel(kind, rng, 3, 2, mass=0.8)
    allowed, terminal = torch.tensor([[1, 1], [1, 0], [1, 1]]), [0, 0, kind == "dense"]

    def solve(rewards, logits, start, scale, *tensors):
        parts = iter(tensors)
        own = kernel.map(lambda _: next(parts))
        shrunk = discount * scale if discount < 1 else 1.0
        mdp = orl.MDP(own, rewards, None, start.softmax(-1), shrunk, allowed, terminal)
        policy = logits.masked_fill(allowed == 0, -torch.inf).softmax(-1)
        if call == "occupancy":
            return orl.occupancy(mdp, policy)
        found = (
            orl.evaluate(mdp, policy)
            if call == "evaluate"
            else orl.plan(mdp, scale / 2 if call == "soft" else 0)
        )
        return found.value, found.q[:, :, 0], found.policy * rewards

    inputs = [
        *(torch.from_numpy(rng.random(x)) for x in ((3, 2), (3, 2), 3)),
        torch.tensor(0.9).double(),
    ]
    inputs = [x.clone().requires_grad_() for x in (*inputs, *kernel.tensors)]
    assert gradcheck(solve, inputs, fast_mode=True)
    assert gradgradcheck(solve, inputs, fast_mode=True)


def test_derivatives_near_a_discount_of_one_match_a_differentiated_solve():
    rng = np.random.default_rng(0)
    logits = torch.from_numpy(rng.random((4, 2, 4))).requires_grad_()
    rewards, policy = torch.from_numpy(rng.random((4, 2))), cases.simplex(rng, 4, 2)

    def ours(x):
        return orl.evaluate(orl.MDP(x.softmax(-1), rewards, None, discount=0.999999), policy).value

    def plain(x):
        chain = torch.einsum("sa,san->sn", policy, x.softmax(-1))
        return torch.linalg.solve(
            torch.eye(4) - 0.999999 * chain, (policy * rewards).sum(-1)
        ).mean()

    for derive in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian):
        assert_near(derive(ours, logits), derive(plain, logits), 1e-7)


def test_a_third_derivative_is_not_silently_wrong():
    discount = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    result, found = orl.plan(orl.MDP([[[1.0]]], [[1.0]], None, discount=discount)).value, []
    for _ in range(3):
        found.append(result := torch.autograd.grad(result, discount, create_graph=True)[0])
    assert found[:2] == [4, 16]
    assert not found[2].isfinite()


@pytest.mark.parametrize("kind", ["dense", "sparse", "sum", "function"])
@pytest.mark.parametrize("risk", [None, orl.risk.Entropic(0.5)], ids=repr)
def test_function_transforms(kind, risk):
    mdp = cases.endless(0, kind, states=3, actions=2)

    def value(rewards):
        return orl.plan(mdp.with_rewards(rewards), 0.5, risk).value

    assert_close(
        torch.func.hessian(value)(mdp.rewards),
        torch.autograd.functional.hessian(value, mdp.rewards),
    )
    tasks = torch.stack([mdp.rewards, -mdp.rewards])
    assert_close(torch.func.vmap(value)(tasks), value(tasks[:, None]))


def test_float32_is_solved_in_float64():
    mdp = cases.endless(2, "dense", 0.9999).to(torch.float32)
    found = orl.plan(mdp)
    assert {x.dtype for x in (found.v, found.value, found.q, found.policy, found.bound)} == {
        torch.float32
    }
    assert (found.v - orl.plan(mdp.to(torch.float64)).v).abs().max() <= found.bound
    assert found.bound <= 1e-6 * found.v.abs().max()


def test_terminal_values_are_paid_on_ending():
    mdp = orl.MDP(
        [[[0.5, 0.5]], [[0, 1]]],
        [1.0, 0],
        None,
        None,
        0.9,
        terminal=[0, 1],
        terminal_values=[7, 10],
    )
    assert orl.plan(mdp).v[0].tolist() == pytest.approx([5.5 / 0.55, 10])


@pytest.mark.parametrize(
    "make",
    [
        lambda: orl.envs.gridworld(None, 5, 5, slip=0),
        lambda: orl.envs.gridworld(None, 15, 15),
        lambda: orl.envs.gymnasium_table("FrozenLake8x8-v1", None),
        lambda: orl.envs.gymnasium_table("Taxi-v4", None),
        lambda: orl.envs.gymnasium_table("CliffWalkingSlippery-v1", None),
    ],
)
def test_undiscounted_problems_that_end_match_a_linear_program(make, device):
    mdp = make().mdp
    expected, mdp = by_linear_program(mdp), mdp.to(device)
    best = orl.plan(mdp)
    assert_near(best.v, expected)
    assert_near(orl.evaluate(mdp, best.policy).v, expected)
    assert best.bound < 1e-8


@KINDS
def test_lost_mass_is_an_end(kind):
    rng = np.random.default_rng(0)
    mdp = orl.MDP(cases.any_kernel(kind, rng, 6, 2, 0.9), rng.standard_normal((6, 2)))
    assert_near(orl.plan(mdp).v, by_linear_program(mdp))


def stay_or_leave(staying, leaving):
    """Action 0 goes round states 0 and 1, and action 1 ends."""
    table = np.eye(3)[[[1, 2], [0, 2], [2, 2]]]
    return orl.MDP(table, [[staying, leaving]] * 3, None, terminal=[0, 0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: orl.plan(orl.envs.riverswim(None).mdp), "no policy ever ends from state 0"),
        (lambda: orl.plan(stay_or_leave(0.1, 5)), "a loop through states 0, 1 pays for ever"),
        (lambda: orl.plan(stay_or_leave(0, -1)), "from state 0, going on for ever costs less"),
        (lambda: orl.plan(stay_or_leave(0.1, 0), 1.0), "pays for ever, in rewards or in entropy"),
        (
            lambda: orl.evaluate(stay_or_leave(-1, 0), [[1, 0]] * 3),
            "never ends once in states 0, 1",
        ),
        (lambda: orl.occupancy(stay_or_leave(-1, 0), [[1, 0]] * 3), "the policy never ends"),
        (lambda: orl.sample(stay_or_leave(-1, 0), [[1, 0]] * 3, 5), "the policy never ends"),
    ],
)
def test_what_does_not_end_is_named(call, message):
    with pytest.raises(orl.NeverEndsError, match=message):
        call()


def test_a_soft_plan_that_ends_has_its_closed_form():
    assert orl.plan(stay_or_leave(-1, 0), 1.0).v[0, 0] == pytest.approx(-np.log(1 - np.exp(-1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.with_rewards(torch.ones(4, 5, 3), per_step=True), "nothing can vary by step"),
        (lambda x: orl.plan(x.with_horizon(3), tolerance=1), "tolerance has no effect"),
        (lambda x: orl.plan(x.to(torch.bfloat16)), "too little precision"),
        (lambda x: orl.global_uniform_error(x, x), "needs an MDP with a horizon"),
        (lambda x: orl.reward_free_gap(x, x), "needs an MDP with a horizon"),
        (lambda x: orl.local_uniform_error(x, x, 0.1), "needs an MDP with a horizon"),
        (lambda x: orl.sample_counts(x, orl.plan(x).policy, 5), "needs an MDP with a horizon"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(orl.InputError, match=message):
        call(cases.endless(0, "dense"))


def test_sampled_episodes_visit_pairs_as_often_as_the_occupancy_says():
    mdp = cases.endless(1, "function", 0.8)
    policy = orl.plan(mdp, 1.0).policy
    log = orl.sample(mdp, policy, 40_000)
    counts = torch.bincount(log.state * 3 + log.action, minlength=15).view(1, 5, 3)
    assert_close(counts.double() / 40_000, orl.occupancy(mdp, policy), rtol=0, atol=0.02)


def test_exact_metrics_are_the_limit_of_long_horizons():
    true = cases.endless(4, "dense", 0.8)
    rows = orl.DenseKernel(true.kernel.to_dense().roll(1, -1))
    fitted = orl.MDP(rows, true.rewards, None, None, 0.8, true.allowed, true.terminal)
    for metric in (orl.suboptimality, orl.pointwise_error, orl.plugin_value):
        limit = metric(true.with_horizon(150), fitted.with_horizon(150))
        assert metric(true, fitted) == pytest.approx(limit, abs=1e-9)


@BACK_ENDS
def test_small_problems_with_costs_and_values_of_zero(name):
    """Rounding is then all that tells actions apart."""
    solved = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        table = cases.thinned(rng, cases.simplex(rng, 4, 2, 4))
        mdp = orl.MDP(table, -1.0 * (rng.random((4, 2)) < 0.3), terminal=[1, 0, 0, 0])
        try:
            with orl.backend(name):
                found = orl.plan(mdp).v
        except orl.NeverEndsError as error:
            assert "pays" not in str(error)  # noqa: PT017
            continue
        assert numpy(found[0]) == pytest.approx(by_linear_program(mdp), abs=1e-7)
        solved += 1
    assert solved > 100


@BACK_ENDS
def test_a_huge_value_elsewhere_makes_no_tie(name):
    mdp = orl.MDP(np.eye(2)[[[0, 0], [1, 1]]], [[1, 1.05], [-1e9, -1e9]], None, discount=0.999)
    with orl.backend(name):
        assert orl.plan(mdp).policy[0, 0].tolist() == [0, 1]


@BACK_ENDS
def test_a_risky_shortcut_does_not_hide_the_way_to_the_end(name):
    here, nearer = np.eye(100), np.eye(100, k=-1)
    table = np.stack([(here + nearer) / 2, 0.6 * nearer + 0.4 * here[-1]], 1)
    mdp = orl.MDP(table, -np.ones(100), terminal=here[0])
    with orl.backend(name):
        assert_near(orl.plan(mdp).v, by_linear_program(mdp))


@pytest.mark.parametrize("horizon", [3, None])
def test_the_slope_at_a_temperature_of_zero_is_the_entropy_of_the_ties(horizon):
    temperature = torch.zeros((), dtype=torch.float64, requires_grad=True)
    value = orl.plan(
        orl.MDP(np.ones((1, 3, 1)), [[1, 1, 0]], horizon, discount=0.9), temperature
    ).value
    assert_close(torch.autograd.grad(value, temperature)[0], np.log(2) * value.detach())


def test_a_kernel_that_stays_in_float32_refuses_what_it_cannot_resolve():
    with pytest.raises(orl.InputError, match="float32 has too little precision"):
        orl.plan(cases.endless(1, "own", 0.999999).to(torch.float32))
