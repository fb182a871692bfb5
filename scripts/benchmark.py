"""Time the planner beside its peers, in float64. Prints Markdown tables."""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
import warnings
from functools import partial

import numpy as np
import peers
import torch
from peers import Case

import orl_torch as orl

JAX = [peers.jax_scan, peers.jax_dense]
PEERS = {
    "cpu": {"QuantEcon": [peers.quantecon], "JAX": JAX},
    "cuda": {"JAX": JAX, "JAX, unrolled": [partial(make, unroll=10) for make in JAX]},
}
ROUNDS = 3


def rewards_for(mdp, tasks):
    """The MDP's own, or random ones for several tasks."""
    if tasks == 1:
        return mdp.rewards.detach().numpy()[None]
    return np.random.default_rng(0).random((tasks, mdp.states, mdp.actions))


def from_env(env, tasks=1, **options):
    return Case(peers.as_rows(env.mdp.kernel), rewards_for(env.mdp, tasks), **options)


def low_rank(states, anchors):
    mdp = orl.envs.anchor_mdp(states=states, actions=4, anchors=anchors).mdp
    rows = peers.as_rows(mdp.kernel) if mdp.kernel.shape.numel() < peers.MOST_CELLS else None
    return Case(rows, rewards_for(mdp, 1), kernel=mdp.kernel)


def fitted(tasks=1):
    """The counts of 10,000 ICU-Sepsis episodes, with the default fill for unvisited pairs."""
    env = orl.envs.icu_sepsis()
    log = orl.sample(env.mdp, env.behavior, 10_000)
    with torch.no_grad():
        kernel = orl.TabularModel(env.mdp.states, env.mdp.actions).fit(log).kernel()
    rows = peers.as_rows(kernel).to_sparse()
    return Case(rows, rewards_for(env.mdp, tasks), kernel=kernel)


def gymnasium(name):
    """The peers have no terminal states, so here they keep their mass and pay nothing."""
    mdp = orl.envs.gymnasium_table(name).mdp
    table, ended = mdp.kernel.to_dense(), mdp.terminal
    table[ended] = torch.eye(mdp.states).double()[ended].unsqueeze(1)
    rewards = mdp.rewards * ~ended.unsqueeze(-1)
    return Case(table.flatten(0, 1).to_sparse(), rewards.numpy()[None], horizon=200)


def dense(**options):
    return from_env(orl.envs.random_mdp(states=500, actions=10), **options)


def sticky(states, actions, tasks=1, models=(), **options):
    """Each row keeps 97% of its mass in place, so the values never settle."""
    rng = np.random.default_rng(0)
    rows = 0.03 * rng.dirichlet(np.ones(states), (*models, states * actions))
    rows += 0.97 * np.eye(states).repeat(actions, 0)
    return Case(torch.from_numpy(rows), rng.random((tasks, states, actions)), **options)


GROUPS = {
    "small, long or slow to mix": {
        "Sticky 20 x 4, H = 400": lambda: sticky(20, 4, horizon=400),
        "FrozenLake8x8, H = 200": lambda: gymnasium("FrozenLake8x8-v1"),
        "Taxi, H = 200": lambda: gymnasium("Taxi-v4"),
        "Sticky 500 x 10": lambda: sticky(500, 10),
        "Sticky 500 x 10, 64 rewards": lambda: sticky(500, 10, 64),
        "500 sticky models 20 x 4, H = 30": lambda: sticky(20, 4, 500, (500,), horizon=30),
        "Gradient of a soft plan 100 x 4, H = 200": lambda: sticky(
            100, 4, horizon=200, gradient="rewards", temperature=0.1
        ),
    },
    "large": {
        "ICU-Sepsis": lambda: from_env(orl.envs.icu_sepsis()),
        "ICU-Sepsis, 64 rewards": lambda: from_env(orl.envs.icu_sepsis(), 64),
        "Dense 500 x 10": dense,
        "Dense 500 x 10, 64 rewards": lambda: dense(tasks=64),
        "Sparse 100,000 x 5 x 10": lambda: from_env(orl.envs.random_mdp(50, 100_000, 5, 10)),
        "Gradient in the dense kernel": lambda: dense(gradient="rows"),
    },
    "reading every row at every step": {
        "Soft, sticky 500 x 10": lambda: sticky(500, 10, temperature=0.1),
        "Soft, sticky 500 x 10, 64 rewards": lambda: sticky(500, 10, 64, temperature=0.1),
    },
    "low-rank and fitted": {
        "Low-rank 500 x 4, 8 anchors": lambda: low_rank(500, 8),
        "Low-rank 100,000 x 4, 16 anchors": lambda: low_rank(100_000, 16),
        "Fitted to ICU-Sepsis": fitted,
        "Fitted to ICU-Sepsis, 64 rewards": lambda: fitted(64),
    },
}
GPU_GROUPS = {"for a GPU": {"Sticky 500 x 10, 4,096 rewards": lambda: sticky(500, 10, 4096)}}
CASES = {name: make for group in (GROUPS | GPU_GROUPS).values() for name, make in group.items()}


def timed(function):
    began = time.perf_counter()
    result = function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, 1000 * (time.perf_counter() - began)


def median_ms(solve):
    time.sleep(0.2)  # lets the last library's worker threads stop spinning
    first = timed(solve)[1]
    return statistics.median(timed(solve)[1] for _ in range(int(np.clip(400 / first, 1, 100))))


def in_turns(solvers):
    """Each one's best median. Taking turns keeps a busy spell from falling on one of them."""
    return np.min([[median_ms(solve) for solve in solvers] for _ in range(ROUNDS)], 0)


def as_array(result):
    return np.squeeze(
        result.detach().cpu().numpy() if torch.is_tensor(result) else np.asarray(result)
    )


def peak_megabytes(name, solve, device):
    """What a call adds on a GPU; on a CPU, a whole process with torch, Numba and the inputs."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        solve()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    # A server forks the worker, so that it does not inherit this process's peak memory.
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(peak_of_process, (name,))


def peak_of_process(name):
    with orl.backend("compiled"):
        peers.ours(CASES[name](), "cpu")()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def compare(name, device):
    case = CASES[name]()
    solve, building = timed(lambda: peers.ours(case, device))
    expected = as_array(solve())
    others = [
        (peer, make(case, device)) for peer, makers in PEERS[device].items() for make in makers
    ]
    owners, solvers = zip(*((peer, solver) for peer, solver in others if solver), strict=True)
    for solver in solvers:
        np.testing.assert_allclose(as_array(solver()), expected, rtol=0, atol=1e-10)
    ours, *theirs = in_turns([solve, *solvers])
    best = [np.min(theirs, initial=np.inf, where=np.equal(owners, peer)) for peer in PEERS[device]]
    cells = [f"{ms:,.{2 * (ms < 10)}f}" if np.isfinite(ms) else "" for ms in (ours, *best)]
    peak = peak_megabytes(name, solve, device)
    row(name, *cells, f"{min(best) / ours:.1f}", f"{building:,.0f}", f"{peak:,.0f}")
    return min(best) / ours


def machine_limits(device):
    """What plain torch reaches here: reading the dense kernel, and one large matrix product."""
    table, square = (
        torch.rand(n, dtype=torch.float64, device=device) for n in (2_500_000, 1500**2)
    )
    square = square.view(1500, 1500)
    reading, multiplying = in_turns([table.sum, lambda: square @ square])
    print(
        f"Reading the 500 x 10 kernel 50 times takes {50 * reading:.1f} ms "
        f"({20 / reading:.0f} GB/s). At torch's {2 * 1500**3 / multiplying / 1e6:.0f} GFLOP/s, "
        f"64 rewards take {50 * 64 * 2.5e6 / 1500**3 * multiplying:.0f} ms."
    )


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def speed_ups(names, device):
    for name in names:
        try:
            yield compare(name, device)
        except orl.InputError as missing:
            row(name, str(missing))


def main(device, only):
    header = ["Case", "Ours, ms", *PEERS[device], "Speed-up", "Building, ms", "Peak MB"]

    def mean(title, ratios):
        bold = f"**{statistics.geometric_mean(ratios):.1f}**"
        row(f"**Geometric mean: {title}**", *[""] * (len(header) - 4), bold, "", "")

    row(*header)
    row(*["---"] * len(header))
    every = []
    for title, group in (GROUPS | GPU_GROUPS if device == "cuda" else GROUPS).items():
        if ratios := list(speed_ups([name for name in group if only in name], device)):
            mean(title, ratios)
            every += ratios
    if every:
        mean("all", every)
    machine_limits(device)


def check_cuda():
    """Names the card, and refuses a run whose figures would be those of something else."""
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    try:
        jax = peers.jax_on("cuda")
    except (ImportError, RuntimeError) as error:
        sys.exit(f"JAX cannot use the GPU; install the benchmark-cuda extra: {error}")
    warnings.filterwarnings("error", "planning on .* without Triton")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, JAX {jax.__version__}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--only", default="", help="run the cases with this in their name")
    options = parser.parse_args()
    if options.device == "cuda":
        check_cuda()
    main(options.device, options.only)
