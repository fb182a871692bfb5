"""Compiles each kind of Triton program for a GPU that is not there: `variants.py 90`, for sm_90.

The calls go through the planner and Triton's own argument binding, and stop short of the launch.
Prints one line for each program. TRITON_INTERPRET must not be set.
"""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import orl_torch as orl
from orl_torch.metrics import triton_search
from orl_torch.metrics.comparison import Comparison
from orl_torch.planning.backends.triton import launching, sweeps, tasks
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed, Greedy, Soft

import cases

H = 3


def problem(kind, states, actions, lead=(), members=(), dtype=torch.float64):
    rng = np.random.default_rng(0)
    kernel = cases.kernel(kind, rng, lead, states, actions)[0]
    rewards = rng.random((*members, H if lead else 1, states, actions))
    allowed = cases.mask(rng, states, actions) if members else None
    return orl.MDP(kernel, rewards, H, allowed=allowed, per_step=True).to(dtype)


def fitted(states, actions, members=()):
    """A count model's kernel: sparse, with a scaled and a low-rank fill."""
    true = orl.envs.random_mdp(H, states, actions, 3).mdp
    log = orl.sample(true, torch.ones(states, actions) / actions, states // 8)
    kernel = orl.TabularModel(states, actions).fit(log).kernel().map(torch.Tensor.detach)
    return orl.MDP(kernel, torch.rand(*members, 1, states, actions), H, per_step=True)


def problems():
    """Every kind of kernel, and every tiling: held or read again, alone or in a team."""
    yield problem("dense", 20, 4)
    yield problem("dense", 100, 3, dtype=torch.float32)
    yield problem("dense", 500, 10)
    yield problem("sparse", 30, 1, lead=(H,), members=(2, 1, 3))
    yield problem("low_rank", 40, 5, members=(300,))
    yield problem("scaled", 60, 2, members=(2,), dtype=torch.float32)
    yield fitted(16, 2)
    yield fitted(5000, 5, members=(20,))


def call_everything():
    for number, mdp in enumerate(problems()):
        policy = torch.ones_like(mdp.rewards) / mdp.actions
        v, _ = sweeps.backward(Backup(mdp, Greedy()), with_policy=True)
        sweeps.forward(mdp, policy, mdp.initial.unsqueeze(0), 0.9, H)
        if number % 2:
            sweeps.backward(
                Backup(mdp, Soft(0.5)), with_policy=True, known=v if number == 3 else None
            )
        else:
            sweeps.backward(
                Backup(mdp, Fixed(policy)) if number % 4 else Backup(mdp, Greedy()),
                with_policy=False,
            )
    searches = [(16, 2, True), (100, 2, False), (200, 16, False), (400, 600, True)]
    for states, candidates, local in searches:
        mdp = fitted(states, 2) if local else problem("dense", states, 3)
        weights = torch.ones(2, candidates, H, states, dtype=torch.float64)
        pair = Comparison(mdp, problem("low_rank", mdp.states, mdp.actions))
        triton_search.improve(pair, weights.unbind(), weights[0] if local else None)
    tasks.values(Backup(problem("sparse", 30, 3, members=(20,)), Greedy()))
    tasks.values(Backup(problem("dense", 30, 3, members=(64,), dtype=torch.float32), Soft(0.5)))


def compile_for(capability):
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,  # Triton keeps its programs by device
        get_current_stream=lambda device: 0,
    )

    def compile_only(program, *operands, grid, warmup, run=triton.JITFunction.run, **options):
        compiled = run(program, *operands, grid=grid, warmup=True, **options)
        assert compiled.asm["cubin"]
        assert compiled.src.signature["discount"] == "fp64"  # not rounded, as a plain float is
        assert compiled.metadata.shared <= 48 * 1024  # which every GPU has
        assert compiled.metadata.launch_cooperative_grid == (grid[1] > 1)
        held, team = options.get("HELD", False), grid[1] > 1
        print(f"sm_{compiled.metadata.target.arch} {compiled.name} {held=} {team=}", flush=True)

    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    torch.cuda.device = contextlib.nullcontext
    launching.processors = lambda device, horizon: 132
    call_everything()


if __name__ == "__main__":
    compile_for(int(sys.argv[1]))
