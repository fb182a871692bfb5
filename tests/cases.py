"""Seeded random kernels and MDPs of every kind."""

import numpy as np
import torch

import orl_torch as orl
from orl_torch.kernels import as_kernel

KINDS = ("dense", "sparse", "low_rank", "scaled", "shared_row", "sum")


def simplex(rng, *shape):
    return torch.from_numpy(rng.dirichlet(np.ones(shape[-1]), shape[:-1]))


def thinned(rng, rows):
    """`rows` with about half of each row zeroed."""
    kept = torch.from_numpy(rng.random(rows.shape) < 0.4) | (rows == rows.amax(-1, keepdim=True))
    return rows * kept / (rows * kept).sum(-1, keepdim=True)


def kernel(kind, rng, lead=(), states=3, actions=2, mass=1.0):
    """A kernel and its table, computed apart. Its parts differ in their leading axes."""
    S, A = states, actions
    if kind == "dense":
        table = mass * simplex(rng, *lead, S, A, S)
        return orl.DenseKernel(table), table
    if kind == "sparse":
        table = mass * thinned(rng, simplex(rng, *lead, S, A, S))
        return as_kernel(table.to_sparse()), table
    if kind == "low_rank":
        weights, basis = simplex(rng, *lead[-1:], S, A, 2), mass * simplex(rng, *lead, 2, S)
        return orl.LowRankKernel(weights, basis), weights @ basis.unsqueeze(-3)
    if kind in ("scaled", "shared_row"):
        rows, table = kernel("sparse", rng, lead[-1:], S, A if kind == "scaled" else 1)
        weights = mass ** torch.from_numpy(rng.uniform(1, 2, (*lead, S, A)))
        return orl.ScaledKernel(weights, rows), weights.unsqueeze(-1) * table
    terms, tables = zip(
        kernel("sparse", rng, lead, S, A, 0.7 * mass),
        kernel("low_rank", rng, (), S, A, 0.3 * mass),
        strict=True,
    )
    return orl.SumKernel(*terms), sum(tables)


def mask(rng, *shape):
    scores = torch.from_numpy(rng.random(shape))
    return (scores > 0.3) | (scores == scores.amax(-1, keepdim=True))


def policy(rng, mdp, *batch):
    weights = simplex(rng, *batch, mdp.horizon, mdp.states, mdp.actions).to(mdp.device)
    return weights * mdp.allowed / (weights * mdp.allowed).sum(-1, keepdim=True)


def mdp(seed, kind=None, states=3, actions=2, horizon=3):
    """Any mix of steps, masks, terminal states, lost mass, discount and reward scale."""
    rng = np.random.default_rng(seed)

    def steps():
        return (horizon,) if rng.random() < 0.4 else ()

    mass = rng.choice([1, 1, 0.8])
    return orl.MDP(
        kernel(kind or rng.choice(KINDS), rng, steps(), states, actions, mass)[0],
        rng.choice([1, 1, 30])
        * (rng.random((*steps(), states, actions)) - rng.choice([0, 0.5, 1])),
        horizon,
        initial=simplex(rng, states),
        discount=rng.choice([1, 1, 0.8]),
        allowed=mask(rng, *steps(), states, actions) if rng.random() < 0.4 else None,
        terminal=np.arange(states) == 0 if rng.random() < 0.3 else None,
        per_step=True,
    )


def true_and_fitted(seed, **sizes):
    """A random MDP and a near or far one, which may differ in rewards and terminal states."""
    true, other = mdp(seed, **sizes), mdp(seed + 10**6, **sizes)
    rng = np.random.default_rng([seed, 1])
    share = rng.choice([0.05, 0.3, 1])
    blend = (1 - share) * true.kernel.to_dense() + share * other.kernel.to_dense()
    fitted = orl.MDP(
        other.kernel if share == 1 else orl.DenseKernel(blend),
        true.rewards + (0.1 * other.rewards if rng.random() < 0.25 else 0),
        true.horizon,
        discount=true.discount,
        allowed=true.allowed,
        terminal=other.terminal if rng.random() < 0.2 else true.terminal,
        per_step=True,
    )
    return true, fitted


def endless(seed, kind, discount=0.9, states=5, actions=3):
    """Without a horizon, with any mix of a mask, terminal states and lost mass."""
    rng = np.random.default_rng(seed)
    return orl.MDP(
        any_kernel(kind, rng, states, actions, rng.choice([1, 1, 0.8])),
        rng.random((states, actions)) - rng.choice([0, 0.5, 1]),
        None,
        initial=simplex(rng, states),
        discount=discount,
        allowed=mask(rng, states, actions) if rng.random() < 0.5 else None,
        terminal=np.arange(states) == 0 if rng.random() < 0.3 else None,
    )


class Shifted(orl.Kernel):
    """A user's kernel: each action moves around a ring, by a random number of places."""

    def __init__(self, chances):
        self.chances = chances  # [S, A, places]
        self.shape = (*chances.shape[:2], len(chances))

    def expect(self, values):
        places = range(self.chances.shape[-1])
        reached = torch.stack([values.roll(-place, -1) for place in places], -1)
        return (self.chances * reached.unsqueeze(-2)).sum(-1)


EVERY_KIND = (*KINDS, "function", "own")


def any_kernel(kind, rng, states, actions, mass=1.0):
    """A stationary kernel of any of `EVERY_KIND`."""
    chances = mass * simplex(rng, states, actions, 3)
    if kind == "own":
        return Shifted(chances)
    if kind == "function":
        targets = torch.from_numpy(rng.integers(states, size=chances.shape))
        step = lambda s, a, e: (targets[s, a, e], chances[s, a, e])  # noqa: E731
        return orl.FunctionKernel(step, states, actions, 3)
    return kernel(kind, rng, (), states, actions, mass)[0]
