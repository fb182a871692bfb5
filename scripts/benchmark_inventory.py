"""Time the perishable-inventory problem beside mdpax, each in a process of its own.

mdpax asks for JAX's CUDA libraries, so it is not among the extras. Give the Python of an
environment that has it as --mdpax.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DISCOUNT = 0.99
TOLERANCE = 1e-3
"""mdpax's default. Its value iteration stops once the values are that near, up to a constant."""


def ours(life, lead_time, max_order):
    import orl_torch as orl

    began = time.perf_counter()
    mdp = orl.envs.perishable_inventory(None, life, lead_time, max_order, discount=DISCOUNT).mdp
    best = orl.plan(mdp, tolerance=TOLERANCE / 2)
    return best.v[0].numpy(), best.policy[0].argmax(-1).numpy(), began


def mdpax(life, lead_time, max_order):
    import jax
    from mdpax.problems.perishable_inventory.de_moor_single_product import (
        DeMoorSingleProductPerishable,
    )
    from mdpax.solvers.value_iteration import ValueIteration

    jax.config.update("jax_enable_x64", True)
    began = time.perf_counter()
    problem = DeMoorSingleProductPerishable(
        max_useful_life=life, lead_time=lead_time, max_order_quantity=max_order
    )
    solved = ValueIteration(problem, gamma=DISCOUNT, epsilon=TOLERANCE, verbose=0).solve()
    return np.asarray(solved.values), np.asarray(solved.policy).ravel(), began


def work(solver, sizes, path):
    """From building the problem to having its values and its policy."""
    values, policy, began = {"ours": ours, "mdpax": mdpax}[solver](*sizes)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    np.savez(path, values=values, policy=policy, seconds=seconds, gigabytes=peak / 1e6)


def compare(python, sizes):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for solver, program in (("ours", sys.executable), ("mdpax", python)):
            path = Path(folder, f"{solver}.npz")
            arguments = "--work", solver, path, "--sizes", *map(str, sizes)
            subprocess.run([program, __file__, *arguments], check=True)
            results.append(found := dict(np.load(path)))
            print(f"{solver}: {found['seconds']:.1f} s, {found['gigabytes']:.2f} GB", flush=True)
    first, second = results
    spread = np.ptp(first["values"] - second["values"])
    print(
        f"{len(first['values']):,} states: {second['seconds'] / first['seconds']:.1f} times as "
        f"fast. Up to a constant the values differ by {spread:.1e}, "
        f"and the policies in {(first['policy'] != second['policy']).sum():,} states."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mdpax", default=sys.executable, help="a Python that has mdpax")
    parser.add_argument(
        "--sizes", nargs=3, type=int, default=(5, 2, 9), metavar=("LIFE", "LEAD_TIME", "MAX_ORDER")
    )
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work[0], options.sizes, options.work[1])
    else:
        compare(options.mdpax, options.sizes)
