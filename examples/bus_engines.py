"""Recover the costs behind logged engine replacements, with `orl.fit_reward`.

This is the model of John Rust (1987), "Optimal Replacement of GMC Bus Engines". The log is a CSV
with the columns bus, month, mileage_bin, decision (keep or replace), next_mileage_bin and
bins_driven. For his bus group 4, Table IX gives RC = 10.075, theta = 2.293 and a log-likelihood
of -163.584.
"""

import argparse
import sys

import torch

import orl_torch as orl

BINS, DISCOUNT = 90, 0.9999
DECISIONS = ("keep", "replace")
COLUMNS = {"episode": "bus", "step": "month", "state": "mileage_bin", "action": "decision"}


def read(path):
    """The log, with the bins driven each month in the place of a reward."""
    columns = COLUMNS | {"next_state": "next_mileage_bin", "reward": "bins_driven"}
    return orl.read_log(path, columns, ends="truncated").relabel(range(BINS), DECISIONS)


def mileage_kernel(bins_driven):
    """A month adds a random number of bins: to the mileage if kept, to zero if replaced."""
    shares = bins_driven.long().bincount().double() / len(bins_driven)
    state, action, added = torch.cartesian_prod(*map(torch.arange, (BINS, 2, len(shares)))).T
    target = (state * (action == 0) + added).clamp(max=BINS - 1)
    return orl.SparseKernel.from_entries((state, action, target), shares[added], (BINS, 2, BINS))


def closing_decisions(log):
    """Rust pairs each month's closing mileage with the next decision, and `keep` after the last."""
    decision = log.action.roll(-1).masked_fill(log.truncated, 0)
    rows = torch.arange(len(log))  # without a horizon, each decision stands by itself
    return orl.Log(rows, log.next_state, decision, log.next_state)


def estimate(log):
    features = torch.zeros(BINS, 2, 2, dtype=torch.float64)
    features[:, 1, 0] = -1  # replacing costs RC
    features[:, 0, 1] = -0.001 * torch.arange(BINS)  # keeping costs theta for each 1,000 bins
    mdp = orl.MDP(mileage_kernel(log.reward), torch.zeros(BINS, 2), None, discount=DISCOUNT)
    return orl.fit_reward(mdp, closing_decisions(log), features)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="the CSV file")
    try:
        fitted = estimate(read(parser.parse_args().log))
    except orl.InputError as error:
        sys.exit(str(error))
    names = "replacement cost RC", "running cost theta"
    for name, weight, error in zip(names, fitted.weights, fitted.standard_errors, strict=True):
        print(f"{name:20} (standard error {error:.3f})  {weight:.4f}")
    print(f"{'log-likelihood':43}  {fitted.log_likelihood:.4f}")
