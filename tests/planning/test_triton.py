"""The Triton back end: on a GPU if there is one, and otherwise in Triton's interpreter."""

import copy
import gc
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.planning import pieces
from orl_torch.planning.backends import triton as backend
from orl_torch.planning.backends.triton import factors, graphs, tiling

import cases
from agreement import SEEDS, assert_agree, check_against_reference, check_all, random_problem

pytestmark = pytest.mark.triton


def on_reference(function, *arguments):
    with orl.backend("reference"):
        return function(*arguments)


def small_problem(kernel, device, horizon=3, members=()):
    """An MDP around `kernel`, with ties, signs, a mask and a terminal state; and a policy."""
    rng, (S, A) = np.random.default_rng(1), kernel.shape[-3:-1]
    rewards = torch.from_numpy(rng.integers(-2, 3, (*members, 1, S, A))).to(device, kernel.dtype)
    mdp = orl.MDP(
        kernel.map(lambda tensor: tensor.to(device, copy=True).requires_grad_()),
        rewards.requires_grad_(),
        horizon,
        cases.simplex(rng, S).to(device).requires_grad_(),
        discount=0.9,
        allowed=cases.mask(rng, S, A),
        terminal=np.arange(S) == 1,
        per_step=True,
    )
    return mdp, cases.policy(rng, mdp).requires_grad_()


@pytest.mark.parametrize("seed", SEEDS)
def test_values_policies_and_gradients_agree(seed, on_triton, launched):
    check_all(*random_problem(seed, device=on_triton))
    assert set(launched) == {"backward", "forward"}


@pytest.mark.parametrize("kind", cases.KINDS)
@pytest.mark.parametrize(
    ("held", "lead"), [(True, ()), (False, ()), (False, (2, 3))], ids=["held", "read", "per step"]
)
def test_teams_agree(kind, held, lead, on_triton, teams, monkeypatch):
    if not held:
        monkeypatch.setattr(tiling, "HELD_IN_A_TEAM", 0)
    states = 11 if held else 140 if kind in ("shared_row", "low_rank") else 37  # several tiles
    kernel = cases.kernel(kind, np.random.default_rng(0), lead, states, 3, 0.9)[0]
    check_all(*small_problem(kernel, on_triton))
    assert teams is None or max(teams) > 1


@pytest.mark.parametrize("in_teams", [False, True])
@pytest.mark.parametrize("actions", [1, 3])
def test_kernels_within_kernels_agree(actions, in_teams, on_triton, request):
    if in_teams:
        request.getfixturevalue("teams")
    rng = np.random.default_rng(0)

    def scaled(kernel, *shape):
        return orl.ScaledKernel(torch.from_numpy(rng.random(shape)) / 2, kernel)

    by_state = scaled(cases.kernel("sum", rng, (), 9, 1)[0], 3, 9, 1)
    nothing = orl.SparseKernel(torch.zeros(0).long(), torch.zeros(0).double(), (9, actions, 9))
    rank_one = orl.LowRankKernel(torch.ones(9, actions, 1), cases.simplex(rng, 1, 9))
    inner = orl.SumKernel(nothing, rank_one, cases.kernel("dense", rng, (), 9, actions)[0])
    kernel = orl.SumKernel(
        scaled(by_state, 9, actions), scaled(scaled(inner, 9, actions), 9, actions)
    )
    mdp, policy = small_problem(kernel, on_triton)
    inputs = [mdp.rewards, policy, *(x for x in mdp.kernel.tensors if x.numel())]
    for name in ("hard", "soft", "fixed", "occupancy"):
        check_against_reference(name, mdp, policy, inputs)


def test_a_fitted_kernel_is_never_made_a_table(on_triton, launched, monkeypatch):
    true = orl.envs.random_mdp(3, 30, 3, 2).mdp
    log = orl.sample(true, np.full((30, 3), 1 / 3), 6)
    kernel = orl.TabularModel(30, 3).fit(log).kernel().map(torch.Tensor.detach)
    kinds = [orl.SparseKernel, orl.ScaledKernel, orl.LowRankKernel]
    assert [type(term) for term in kernel.terms] == kinds
    for kind in (orl.SumKernel, *kinds):
        monkeypatch.setattr(kind, "to_dense", None)
    check_all(*small_problem(kernel, on_triton))
    assert set(launched) == {"backward", "forward"}


@pytest.mark.parametrize("seed", range(0, 6, 2))
def test_a_batch_in_pieces_agrees(seed, on_triton, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_NUMBERS", 100)
    kernel = cases.kernel(cases.KINDS[seed], np.random.default_rng(seed), (), 6, 2)[0]
    check_all(*small_problem(kernel, on_triton, members=(3, 2)))


def test_inputs_may_have_any_strides(on_triton):
    rng = np.random.default_rng(0)
    weights, basis = cases.simplex(rng, 2, 5, 3).to(on_triton), cases.simplex(rng, 3, 5)
    kernel = orl.LowRankKernel(weights.transpose(0, 1), basis.to(on_triton).T.contiguous().T)
    rewards = torch.from_numpy(rng.random((2, 5, 8))).to(on_triton).requires_grad_()
    mdp = orl.MDP(kernel, rewards.permute(2, 1, 0)[::2].expand(3, -1, -1, -1), 4)

    def solve():
        v = orl.plan(mdp, 0.5).v
        return v, *torch.autograd.grad(v.sum(), rewards, retain_graph=True)

    for pair in zip(solve(), on_reference(solve), strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["dense", "sum"])
def test_other_dtypes_are_kept(dtype, kind, on_triton, launched):
    if (kind, dtype) == ("sum", torch.bfloat16):
        pytest.skip("torch has no sparse product in it")
    mdp = cases.mdp(0, kind).to(on_triton)
    best, exact = orl.plan(mdp.to(dtype), 0.5), on_reference(orl.plan, mdp, 0.5)
    assert best.v.dtype == best.policy.dtype == dtype
    assert_agree(best.v, exact.v, 10 * torch.finfo(dtype).eps)
    assert bool(launched) == (dtype == torch.float32)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("action", [0, 1])
def test_a_nan_reward_reaches_the_states_that_lead_to_it_and_no_others(
    temperature, action, on_triton
):
    table = torch.eye(3).double().unsqueeze(1).repeat(1, 2, 1)
    table[1] = torch.tensor([0.5, 0.5, 0])
    mdp = orl.MDP(table.to_sparse(), torch.ones(3, 2), 3).to(on_triton)
    mdp.rewards[0, action] = torch.nan
    assert orl.plan(mdp, temperature).v[0].isnan().tolist() == [True, True, False]


def test_extreme_numbers_still_give_a_policy(on_triton):
    mdp = orl.envs.random_mdp(4).mdp.to(on_triton)
    assert (orl.plan(mdp.with_rewards(1e308 * mdp.rewards)).policy.sum(-1) == 1).all()
    assert_agree(orl.plan(mdp, 1e-320).policy, orl.plan(mdp).policy)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_a_change_in_place_is_followed(kind, on_triton):
    kernel = cases.kernel(kind, np.random.default_rng(0))[0].to(on_triton)
    mdp, policy = orl.MDP(kernel, torch.ones(3, 2).double(), 3), np.full((3, 2), 0.5)
    for _ in range(2):
        for solve in (lambda: orl.plan(mdp).v, lambda: orl.occupancy(mdp, policy)):
            assert_agree(solve(), on_reference(solve))
        for tensor in (*kernel.tensors, mdp.rewards):
            tensor.mul_(0.5)


def test_a_pattern_goes_with_its_kernel(on_triton):
    gc.collect()
    before, mdp = len(factors._patterns), cases.mdp(0, "sparse").to(on_triton)
    assert orl.plan(copy.deepcopy(mdp)).value == orl.plan(mdp).value
    gc.collect()
    assert len(factors._patterns) == before + 1


def many_rewards(kind, device, seed=0):
    rng = np.random.default_rng(seed)
    table = cases.thinned(rng, cases.simplex(rng, 7, 1, 7)).repeat_interleave(3, -2)
    return orl.MDP(
        table.to_sparse() if kind == "sparse" else table,
        torch.from_numpy(rng.standard_normal((5, 14, 1, 7, 3))).to(device),
        3,
        discount=0.9,
        allowed=cases.mask(rng, 7, 3),
        terminal=np.arange(7) == seed,
    )


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("temperature", [0, 0.3])
def test_many_rewards_share_one_product(kind, temperature, on_triton, launched, monkeypatch):
    """On a GPU the second call captures a graph, and the later ones replay it on new inputs."""
    monkeypatch.setattr(backend, "LARGE_TABLE", 0)
    monkeypatch.setattr("orl_torch.kernels.csr._MERGED_FROM", 0)
    mdps = [many_rewards(kind, on_triton, seed) for seed in range(4)]
    assert kind == "dense" or mdps[0].kernel.matrix.copy_of is not None
    found = [orl.plan(mdp, temperature).v for mdp in mdps]
    for mdp, v in zip(mdps, found, strict=True):
        assert_agree(v, on_reference(orl.plan, mdp, temperature).v)
    assert set(launched) == {"_finish"}


def test_graphs_are_few_and_read_each_calls_inputs(monkeypatch):
    captured = []
    monkeypatch.setattr(graphs, "may_capture", lambda device: True)
    monkeypatch.setattr(graphs, "capture", lambda call, device: captured.append(call) or call)
    graphs._graph.cache_clear()

    def doubled(size, number):
        inputs = torch.full((size,), number), None
        return graphs.replayed(lambda x, _: 2 * x, "doubled", inputs, size)

    with torch.inference_mode():
        assert [int(doubled(1, number)) for number in (1, 2)] == [2, 4]
    assert int(doubled(1, 3)) == 6
    assert len(captured) == 1
    for size in range(2, 20):
        doubled(size, 1)
    assert (len(captured), graphs._graph.cache_info().currsize) == (1, graphs.MOST_GRAPHS)
    graphs._graph.cache_clear()


def test_many_policies_in_one_large_table_are_left_to_a_matrix_product(on_triton, launched):
    mdp = orl.envs.random_mdp(1, 300, 4).mdp.to(on_triton)
    orl.evaluate(mdp, np.full((256, 1, 300, 4), 0.25))
    assert not launched


@pytest.mark.parametrize("seed", range(200))
def test_a_team_fits_the_device_and_covers_its_states(seed):
    rng = np.random.default_rng(seed)
    states, members = (int(10 ** rng.uniform(0, most)) for most in (6, 3.5))
    processors, terms = int(rng.choice([0, 1, 20, 132])), []
    for _ in range(rng.integers(1, 4)):
        longest = int(10 ** rng.uniform(0, 4))
        sizes = 2 ** int(rng.integers(11)), longest, int(rng.integers(longest)) + 1
        terms.append(tiling.Rows(*sizes, sparse=rng.random() < 0.5, per_step=rng.random() < 0.2))
    tiles = tiling.tiling(states, tuple(terms), members, processors)
    resident = processors * (8 if tiles.registers else 1)
    assert tiles.team == 1 or 1 < tiles.team * members <= resident
    assert all(n == tiling.power_of_two(n) for n in (tiles.states, tiles.warps, *tiles.widths))
    if tiles.held:
        assert tiles.team * tiles.states >= states > (tiles.team - 1) * tiles.states
        assert all(width >= rows.longest for width, rows in zip(tiles.widths, terms, strict=True))


def test_plans_run_side_by_side_in_threads_and_streams(on_triton):
    def solve(seed):
        with orl.backend("triton"), torch.cuda.stream(torch.cuda.Stream() if on_gpu else None):
            mdp = cases.mdp(seed, states=60 if on_gpu else 3).to(on_triton)
            return orl.occupancy(mdp, orl.plan(mdp, 0.5).policy).cpu()

    on_gpu = on_triton.type == "cuda"
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(solve, range(8)))
    assert all(x.equal(solve(seed)) for seed, x in enumerate(found))


def test_a_second_gpu_is_used_while_the_first_is_current(on_triton):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    check_all(*random_problem(0, device="cuda:1"))
    assert torch.cuda.current_device() == 0


def test_a_gradient_keeps_to_the_back_end_of_its_values(on_triton, launched):
    """On a GPU, autograd takes it in another thread."""
    mdp = small_problem(cases.kernel("dense", np.random.default_rng(0))[0], on_triton)[0]
    on_reference(orl.plan, mdp).value.backward()
    assert not launched
    with ThreadPoolExecutor(1) as pool:
        pool.submit(orl.plan(mdp).value.backward).result()
    assert launched == ["backward", "forward"]


def check_falls_back_once(device, reason):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_all(*random_problem(2, device=device))
    (warning,) = [str(x.message) for x in caught if "Triton" in str(x.message)]
    assert reason in warning


def test_plans_go_on_without_triton(on_triton, monkeypatch):
    monkeypatch.delitem(sys.modules, "orl_torch.planning.backends.triton.launching", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    check_falls_back_once(on_triton, "import of triton")


@pytest.mark.parametrize("program", ["backward", "forward"])
def test_plans_go_on_where_a_launch_fails(program, on_triton, monkeypatch):
    from orl_torch.planning.backends.triton import loops

    def fail(*operands, **options):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(getattr(loops, program), "run", fail)
    check_falls_back_once(on_triton, "C compiler")


def test_a_team_that_does_not_fit_is_halved(on_triton, teams, monkeypatch):
    from orl_torch.planning.backends.triton import loops

    run, tried = loops.backward.run, []

    def crowded(*operands, grid, **options):
        tried.append(grid[1])
        if grid[1] > 2:
            raise RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")
        run(*operands, grid=grid, **options)

    monkeypatch.setattr(loops.backward, "run", crowded)
    kernel = cases.kernel("low_rank", np.random.default_rng(0), (), 16)[0]
    mdp = small_problem(kernel, on_triton)[0]
    assert_agree(orl.plan(mdp).v, on_reference(orl.plan, mdp).v)
    assert tried == [4, 2]


@pytest.mark.parametrize("capability", [80, 90])
def test_each_kind_of_program_compiles(capability, on_triton, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).parents[1] / "variants.py"
    done = subprocess.run(
        [sys.executable, script, str(capability)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    kinds = {f"sm_{capability} _finish held=False team=False"}
    for name in ("backward", "forward", "_improve"):
        for held in (False, True):
            kinds |= {f"sm_{capability} {name} {held=} {team=}" for team in (False, True)}
    assert set(done.stdout.splitlines()) == kinds
