"""The back ends for a CPU."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import orl_torch as orl
from orl_torch.planning import pieces
from orl_torch.planning.backends import numba, sizes, span_stopping
from orl_torch.planning.backends.numba import by_states, factors, jit

import cases
from agreement import SEEDS, assert_agree, check_against_reference, check_all, random_problem


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("backend", ["compiled", "reference"])
def test_values_policies_and_gradients_agree(seed, backend):
    with orl.backend(backend):
        check_all(*random_problem(seed))


@pytest.fixture
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(getattr(request, "param", 3))
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("threads", [1, 3], indirect=True)
@pytest.mark.parametrize("kind", ["dense", None])
def test_the_back_ends_for_large_kernels_agree(seed, kind, threads, compiled, monkeypatch):
    """With the limits at zero, small problems take the paths of large ones."""
    for module, name in [(sizes, "SMALL_STEP"), (factors, "PANELLED")]:
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(span_stopping, "WORK_BETWEEN_TESTS", 0)
    monkeypatch.setattr(jit, "THREAD_WORK", 1)
    monkeypatch.setattr(by_states, "SHARE", 1)
    check_all(*random_problem(seed + 1000 + seed // 2, kind, stationary=seed % 3 > 0))


@pytest.mark.parametrize("lead", [(), (2, 1)], ids=str)
def test_repeated_sparse_rows_agree(lead, compiled):
    rng = np.random.default_rng(0)
    table = cases.thinned(rng, cases.simplex(rng, *lead, 300, 1, 300)).repeat_interleave(5, -2)
    mdp = orl.MDP(table.to_sparse(), torch.rand(300, 5).double().requires_grad_(), 3)
    assert mdp.kernel.matrix.copy_of is not None
    for name in ("hard", "soft", "occupancy"):
        policy = cases.simplex(rng, 300, 5).requires_grad_()
        check_against_reference(name, mdp, policy, [mdp.rewards, policy])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_dtypes_are_kept(dtype, compiled):
    mdp = cases.mdp(0, "dense")
    best, exact = orl.plan(mdp.to(dtype), 0.5), orl.plan(mdp, 0.5)
    assert best.v.dtype == best.policy.dtype == dtype
    assert_agree(best.v, exact.v, 10 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("action", [0, 1])
def test_a_reward_that_became_nan_is_not_hidden(temperature, action, compiled):
    mdp = orl.envs.random_mdp().mdp
    mdp.rewards[0, action] = torch.nan
    assert orl.plan(mdp, temperature).value.isnan()


def test_a_horizon_that_outgrew_its_tables_reads_no_stray_memory(compiled):
    mdp = orl.MDP(np.full((2, 2, 2), 0.5), np.ones((3, 2, 2)), 3, per_step=True)
    mdp.horizon = 1000
    with pytest.raises(IndexError):
        orl.plan(mdp)


@pytest.mark.parametrize("helpers", ["all", "none"])
def test_threads_share_the_states_of_a_large_table(helpers, threads, compiled, monkeypatch):
    """A helper that starts late, or never, holds no other thread up."""
    calls = []

    def in_threads(task, count, work):
        calls.append(count)
        jit.in_threads(task, count, work if helpers == "all" else 0)

    monkeypatch.setattr(by_states, "in_threads", in_threads)
    mdp = orl.envs.random_mdp(12, 403, 7).mdp
    found = orl.plan(mdp, 0.1).v
    with orl.backend("reference"):
        assert_agree(found, orl.plan(mdp, 0.1).v)
    assert set(calls) == {3}


def many_values(seed):
    mdp = orl.envs.random_mdp(seed=seed).mdp
    with orl.backend("compiled"):
        return orl.plan(
            mdp.with_rewards(np.random.default_rng(0).random((200, 1, 20, 4)))
        ).v.numpy()


def test_plans_run_side_by_side_in_threads(threads):
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(many_values, range(8))), [*map(many_values, range(8))])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_work_after_a_fork(threads):
    jit.in_threads(lambda first, last: None, 3, 1e9)
    child = multiprocessing.get_context("fork").Process(target=jit.in_threads, args=(max, 3, 1e9))
    child.start()
    child.join(60)
    assert child.exitcode == 0


FRESH = """
import sys, torch, orl_torch as orl
mdp = orl.envs.random_mdp(horizon=400).mdp
best = orl.plan(mdp.with_rewards(mdp.rewards.clone().requires_grad_()), 0.1)
best.value.backward()
orl.evaluate(mdp, best.policy)
assert "numba" not in sys.modules and "torch._dynamo" not in sys.modules
orl.plan(mdp)
assert "numba" in sys.modules
"""


def test_the_compiler_is_loaded_only_once_there_is_work_for_it():
    subprocess.run([sys.executable, "-c", FRESH], check=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_in_pieces_agrees(seed, compiled, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_NUMBERS", 100)
    check_all(*random_problem(seed + 2000))


def test_a_checkpoint_may_be_recomputed_on_another_back_end():
    mdp, rewards = orl.envs.random_mdp().mdp, torch.rand(20, 4).double().requires_grad_()

    def value(rewards):
        return orl.plan(mdp.with_rewards(rewards), 1.0).value

    with orl.backend("reference"):
        found = checkpoint(value, rewards, use_reentrant=False)
    with orl.backend("compiled"):
        assert_agree(*(torch.autograd.grad(x, rewards)[0] for x in (found, value(rewards))))


def test_the_policy_is_that_of_the_solutions_own_q(compiled):
    mdp = orl.envs.random_mdp().mdp
    soft = orl.plan(mdp, 1.0)
    assert_agree(soft.policy, soft.q.softmax(-1))


def test_a_plan_that_overflows_still_picks_an_action(compiled):
    mdp = orl.envs.random_mdp().mdp
    assert (orl.plan(mdp.with_rewards(1e308 * mdp.rewards)).policy.sum(-1) == 1).all()


def double(number):
    return 2 * number


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:600] + bytes(64) + x[664:]])
def test_a_damaged_cache_is_rewritten(tmp_path, monkeypatch, suffix, damage):
    monkeypatch.setattr("numba.core.config.CACHE_DIR", str(tmp_path))
    assert jit.loop.__wrapped__(double)(2) == 4
    (stored,) = tmp_path.rglob(f"*.{suffix}")
    stored.write_bytes(damaged := damage(stored.read_bytes()))
    assert jit.loop.__wrapped__(double)(3) == 6
    assert stored.read_bytes() != damaged
    written = stored.stat().st_ino, stored.stat().st_mtime_ns
    assert jit.loop.__wrapped__(double)(4) == 8
    assert (stored.stat().st_ino, stored.stat().st_mtime_ns) == written


def test_plans_go_on_without_numba(compiled, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba.core", None)
    monkeypatch.setattr(numba, "_has_numba", numba._has_numba.__wrapped__)
    with pytest.warns(UserWarning, match="without the compiled loops"):
        check_all(*random_problem(0))
