"""Time the planner beside its peers, in float64 at H=50. Prints Markdown tables."""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from typing import NamedTuple

import numpy as np
import peers
import torch

import orl_torch as orl

PEERS = {
    "cpu": {"QuantEcon": [peers.quantecon], "JAX": [peers.jax_scan, peers.jax_dense]},
    "cuda": {"Plain torch": [peers.torch_loop]},
}


class Case(NamedTuple):
    rows: torch.Tensor
    rewards: np.ndarray
    gradient: bool = False

    @property
    def sparse(self):
        return self.rows.is_sparse


def from_env(env, tasks=1, gradient=False):
    mdp, kernel = env.mdp, env.mdp.kernel
    shape = (mdp.states * mdp.actions, mdp.states)
    if isinstance(kernel, orl.SparseKernel):
        index = torch.stack([kernel.keys // mdp.states, kernel.keys % mdp.states])
        rows = torch.sparse_coo_tensor(
            index, kernel.values, shape, check_invariants=True
        ).coalesce()
    else:
        rows = kernel.to_dense().reshape(shape)
    rewards = np.random.default_rng(0).random((tasks, mdp.states, mdp.actions))
    return Case(rows, mdp.rewards.numpy()[None] if tasks == 1 else rewards, gradient)


def dense(**options):
    return from_env(orl.envs.random_mdp(states=500, actions=10), **options)


def sticky(tasks=1):
    """Each state keeps 95% of its mass, so the values never settle."""
    case = dense(tasks=tasks)
    return case._replace(
        rows=0.05 * case.rows + 0.95 * torch.eye(500).double().repeat_interleave(10, 0)
    )


CASES = {
    "ICU-Sepsis, 1 reward": lambda: from_env(orl.envs.icu_sepsis()),
    "ICU-Sepsis, 64 rewards": lambda: from_env(orl.envs.icu_sepsis(), 64),
    "Dense 500 x 10, 1 reward": dense,
    "Dense 500 x 10, 64 rewards": lambda: dense(tasks=64),
    "Sparse 100,000 x 5 x 10": lambda: from_env(orl.envs.random_mdp(50, 100_000, 5, 10)),
    "Gradient in the dense kernel": lambda: dense(gradient=True),
}
SLOW_MIXING = {"Sticky dense, 1 reward": sticky, "Sticky dense, 64 rewards": lambda: sticky(64)}


def timed(function):
    began = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, 1000 * (time.perf_counter() - began)


def median_ms(solve):
    time.sleep(0.3)  # lets the last library's worker threads stop spinning
    first = timed(solve)[1]
    return statistics.median(timed(solve)[1] for _ in range(int(np.clip(1500 / first, 3, 30))))


def as_array(result):
    return np.squeeze(result.detach().cpu().numpy() if torch.is_tensor(result) else result)


def peak_megabytes(name, device):
    """Runs in a process of its own. On a CPU it counts torch and the inputs too."""
    peers.ours((CASES | SLOW_MIXING)[name](), device)()
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def compare(name, case, device):
    solve, building = timed(lambda: peers.ours(case, device))
    expected, ours, theirs = as_array(solve()), median_ms(solve), []
    for makers in PEERS[device].values():
        solvers = list(filter(None, (make(case, device) for make in makers)))
        for peer in solvers:
            np.testing.assert_allclose(as_array(peer()), expected, rtol=0, atol=1e-10)
        theirs.append(min(map(median_ms, solvers), default=np.inf))
    cells = [f"{ms:,.1f}" if np.isfinite(ms) else "" for ms in (ours, *theirs)]
    # A server forks the worker, so that it does not inherit this process's peak memory.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        peak = pool.apply(peak_megabytes, (name, device))
    row(name, *cells, f"{min(theirs) / ours:.1f}", f"{building:,.0f}", f"{peak:,.0f}")
    return min(theirs) / ours


def machine_limits(device):
    """What plain torch reaches here: reading the dense kernel, and one large matrix product."""
    table, square = (
        torch.rand(n, dtype=torch.float64, device=device) for n in (2_500_000, 1500**2)
    )
    square = square.view(1500, 1500)
    reading, multiplying = median_ms(table.sum), median_ms(lambda: square @ square)
    print(
        f"Reading the dense kernel {peers.HORIZON} times takes {peers.HORIZON * reading:.1f} ms "
        f"({20 / reading:.0f} GB/s). At torch's {2 * 1500**3 / multiplying / 1e6:.0f} GFLOP/s, "
        f"64 rewards take {peers.HORIZON * 64 * 2.5e6 / 1500**3 * multiplying:.0f} ms."
    )


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=PEERS, default="cpu")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    names = ["Case", "Ours, ms", *PEERS[device], "Speed-up", "Building, ms", "Peak MB"]
    row(*names)
    row(*["---"] * len(names))
    ratios = []
    for name, make in (CASES | SLOW_MIXING).items():
        try:
            ratios += [compare(name, make(), device)] * (name in CASES)
        except orl.InputError as missing:
            row(name, str(missing))
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean of the first {len(ratios)} speed-ups: {mean:.1f}.")
    machine_limits(device)
