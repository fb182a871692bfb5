"""Recover the costs behind logged engine replacements, by L-BFGS through the soft planner.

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


def choice_likelihood(costs, kernel, log):
    """Scores each month's closing mileage with the next decision; `keep` after the last month."""
    replacement, running = costs
    keep = -0.001 * running * torch.arange(BINS)
    rewards = torch.stack([keep, -replacement.expand(BINS)], dim=-1)
    choices = orl.plan(orl.MDP(kernel, rewards, None, discount=DISCOUNT), temperature=1.0)
    decision = log.action.roll(-1).masked_fill(log.truncated, 0)
    return choices.log_policy[0, log.next_state, decision].sum()


def estimate(log):
    kernel = mileage_kernel(log.reward)
    costs = torch.tensor([5.0, 1.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([costs], max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = -choice_likelihood(costs, kernel, log)
        value.backward()
        return value

    optimizer.step(loss)
    return *costs.tolist(), choice_likelihood(costs, kernel, log).item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="the CSV file")
    try:
        replacement, running, likelihood = estimate(read(parser.parse_args().log))
    except orl.InputError as error:
        sys.exit(str(error))
    print(f"replacement cost RC  {replacement:.4f}")
    print(f"running cost theta   {running:.4f}")
    print(f"log-likelihood       {likelihood:.4f}")
