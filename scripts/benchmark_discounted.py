"""Time plans without a horizon beside QuantEcon, and plans under risk beside plain ones."""

import argparse
import statistics
from functools import partial

import numpy as np
import peers
import torch
from benchmark import in_turns, row, sticky, timed

import orl_torch as orl

ACCURACY = 1e-10
"""Of every solver, relative to the largest value."""

MOST_MS = 3000
"""A method of the peer's is stopped after about so long. Ties can make its PI cycle for ever."""


def random(states, actions, successors=None):
    return orl.envs.random_mdp(None, states, actions, successors).mdp


def sticky_mdp(states, actions):
    case = sticky(states, actions)
    return orl.MDP(case.rows.view(states, actions, states), case.rewards[0])


def walk(states, reach=2):
    """Three actions, each with random chances of moving up to `reach` places along a line."""
    rng, moves = np.random.default_rng(0), 2 * reach + 1
    state, action, move = torch.cartesian_prod(*map(torch.arange, (states, 3, moves))).T
    index = state, action, (state + move - reach).clamp(0, states - 1)
    chances = rng.dirichlet(np.ones(moves), 3 * states).ravel()
    kernel = orl.SparseKernel.from_entries(index, chances, (states, 3, states))
    return orl.MDP(kernel, rng.random((states, 3)))


def growth(states):
    """Save some of a stock, which then grows by a random amount, and consume the rest."""
    stock, saved = torch.arange(states).double()[:, None], torch.arange(states // 3)
    gained = torch.arange(states) - saved[:, None]
    rows = ((gained >= 0) & (gained <= states - len(saved))).double()
    rewards = torch.where(saved <= stock, (stock - saved).sqrt(), -torch.inf)
    return orl.MDP((rows / rows.sum(-1, keepdim=True)).expand(states, -1, -1), rewards)


CASES = {
    "Dense 20 x 4": (lambda: random(20, 4), 0.95),
    "Dense 300 x 5": (lambda: random(300, 5), 0.99),
    "Dense 1,500 x 10": (lambda: random(1500, 10), 0.99),
    "Growth 150 x 50": (lambda: growth(150), 0.9),
    "Sparse 300 x 5 x 10": (lambda: random(300, 5, 10), 0.99),
    "Sparse 40,000 x 5 x 10": (lambda: random(40_000, 5, 10), 0.99),
    "ICU-Sepsis": (lambda: orl.envs.icu_sepsis().mdp, 0.99),
    "Sticky 20 x 4": (lambda: sticky_mdp(20, 4), 0.999),
    "Sticky 400 x 4": (lambda: sticky_mdp(400, 4), 0.9999),
    "FrozenLake8x8": (lambda: orl.envs.gymnasium_table("FrozenLake8x8-v1").mdp, 0.99),
    "Taxi": (lambda: orl.envs.gymnasium_table("Taxi-v4").mdp, 0.99),
    "Gridworld 100 x 100": (lambda: orl.envs.gridworld(None, 100, 100).mdp, 0.999),
    "Walk on 20,000 states": (lambda: walk(20_000), 0.999),
}
FILLS_IN = {"Sparse 40,000 x 5 x 10"}
"""Where the LU of QuantEcon's policy iteration takes minutes."""


def as_discrete_dp(mdp):
    """With the allowed pairs alone. It has no terminal states, so theirs stay and pay nothing."""
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    rows, ended = peers.as_numpy(peers.as_rows(mdp.kernel)), mdp.terminal.numpy()
    states, actions = np.divmod(np.arange(rows.shape[0]), mdp.actions)
    if ended.any():
        stays = sparse.csr_matrix((1.0 * ended[states], (range(len(states)), states)), rows.shape)
        rows = sparse.csr_matrix(sparse.diags(1.0 - ended[states]) @ rows + stays)
    rewards, kept = mdp.rewards.numpy().ravel() * ~ended[states], mdp.allowed.numpy().ravel()
    return DiscreteDP(rewards[kept], rows[kept], mdp.discount, states[kept], actions[kept])


def quantecon_methods(name, problem, tolerance):
    """By name. k is the number of steps in which modified policy iteration evaluates a policy."""
    modified = partial(problem.modified_policy_iteration, epsilon=2 * tolerance)
    methods = {f"MPI, k = {k}": partial(modified, k=k) for k in (0, 20, 200)}
    if name not in FILLS_IN:
        methods["PI"] = problem.policy_iteration
    for method, solve in methods.items():
        solve(max_iter=1)  # compiles
        rounds = int(3 * MOST_MS / timed(partial(solve, max_iter=3))[1])
        yield method, partial(solve, max_iter=max(rounds, 1))


def discounted(name):
    make, discount = CASES[name]
    given = make()
    mdp = given.with_rewards(given.rewards).with_horizon(None).with_discount(discount)
    exact = orl.plan(mdp).v[0].numpy()
    tolerance = ACCURACY * abs(exact).max()
    methods = {
        method: solve
        for method, solve in quantecon_methods(name, as_discrete_dp(mdp), tolerance)
        if abs(solve().v - exact).max() <= tolerance
    }
    ours, *theirs = in_turns([lambda: orl.plan(mdp, tolerance=tolerance).v, *methods.values()])
    best = list(methods)[np.argmin(theirs)]
    row(name, f"{discount:g}", ms(ours), ms(min(theirs)), best, f"{min(theirs) / ours:.1f}")
    return min(theirs) / ours


def ms(time):
    return f"{time:,.{2 * (time < 10)}f}"


def under_risk(device):
    mdp = orl.envs.gridworld(50, 30, 30).mdp.to(device)
    measures = {
        "None": None,
        "`CVaR(0.3)`": orl.risk.CVaR(0.3),
        "`L1(0.2)`": orl.risk.L1(0.2),
        "`Entropic(2)`": orl.risk.Entropic(2),
        "`KL(0.1)`": orl.risk.KL(0.1),
        "The mean, as a function": lambda p, v: (p * v).sum(-1),
    }
    # Few states reach the goal in 50 steps, and equal values would need no sorting.
    mdp = mdp.with_rewards(np.random.default_rng(0).random((mdp.states, mdp.actions)))
    times = in_turns([partial(orl.plan, mdp, risk=risk) for risk in measures.values()])
    row("Risk", "ms", "Times the plain plan")
    row(*["---"] * 3)
    for name, time in zip(measures, times, strict=True):
        row(name, ms(time), f"{time / times[0]:.1f}")


def main(device, only):
    if device == "cuda":  # QuantEcon has no GPU code
        under_risk(device)
        return
    header = "Case", "Discount", "Ours, ms", "QuantEcon", "Its best method", "Speed-up"
    row(*header)
    row(*["---"] * len(header))
    if ratios := [discounted(name) for name in CASES if only in name]:
        row("**Geometric mean**", *[""] * 4, f"**{statistics.geometric_mean(ratios):.1f}**")
    if only in "risk":
        print()
        under_risk(device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases with this in their name, or risk")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    with orl.backend("compiled"):
        main(options.device, options.only)
