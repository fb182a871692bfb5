"""How time and memory grow with ten times the work. Prints a Markdown table. Needs Linux."""

import multiprocessing
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import torch

import orl_torch as orl


def planning(states=20_000, successors=10, horizon=50, tasks=1):
    """Rewards vary by step, so that no plan finishes early."""
    mdp = orl.envs.random_mdp(horizon, states, 5, successors).mdp
    mdp = mdp.with_rewards(torch.rand(tasks, horizon, states, 5, dtype=torch.float64))
    return lambda: orl.plan(mdp).v


def fitting(rows):
    """Episodes of ten rows over 1,000 states, 10 actions and 20 successors a pair."""
    folder = tempfile.TemporaryDirectory()
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.sql(
        "SELECT range // 10 AS episode, range % 10 AS step, hash(range) % 1000 AS state, "
        "hash(-range) % 10 AS action, random() AS reward, range % 10 = 9 AS terminated, "
        f"(state + hash(range, 1) % 20) % 1000 AS next_state FROM range({rows})"
    ).write_parquet(f"{folder.name}/log.parquet")

    def fit():
        log = orl.read_log(Path(folder.name) / "log.parquet")
        return orl.TabularModel(log.state_labels, log.action_labels).fit(log)

    return fit


def measure(job, options):
    """Seconds, and the peak gigabytes of a process that also builds the job."""
    run, seconds = job(**options), []
    while sum(seconds) < 3:
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    return min(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


JOBS = {
    "Plan, from 4 million entries, by more successors": (
        partial(planning, horizon=10),
        "successors",
        40,
    ),
    "Plan, from 1 million entries, by more states": (planning, "states", 20_000),
    "Plan, from horizon 50": (planning, "horizon", 50),
    "Plan, from 4 tasks": (planning, "tasks", 4),
    "Parquet to fitted model, from 1 million rows": (fitting, "rows", 1_000_000),
}

if __name__ == "__main__":
    print("| Job | Seconds | At ten times | Peak GB | At ten times |\n|---|---|---|---|---|")
    for name, (job, key, size) in JOBS.items():
        found = []
        for factor in (1, 10):
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                found.append(pool.apply(measure, (job, {key: factor * size})))
        cells = (f"{number:.2g}" for pair in zip(*found, strict=True) for number in pair)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
