"""The planners that the benchmark times. Each takes a case and gives a function that solves it.

A solver returns the first step's values [tasks or models, S] or, for a gradient case, the gradient
of their mean.
"""

import warnings
from typing import NamedTuple

import numpy as np
import torch

import orl_torch as orl


class Case(NamedTuple):
    """`rows` [S*A, S], dense or sparse, or [models, S*A, S]; `rewards` [tasks or models, S, A]."""

    rows: torch.Tensor
    rewards: np.ndarray
    horizon: int = 50
    gradient: str | None = None  # in the "rows" or in the "rewards"
    temperature: float = 0.0

    @property
    def sparse(self):
        return self.rows.is_sparse

    @property
    def models(self):
        return self.rows.ndim > 2


def leaves(case, device):
    inputs = {"rows": case.rows.detach(), "rewards": torch.from_numpy(case.rewards)}
    return {name: x.to(device).requires_grad_(name == case.gradient) for name, x in inputs.items()}


def ours(case, device):
    inputs, (tasks, states, actions) = leaves(case, device), case.rewards.shape
    rows, rewards = (
        inputs["rows"],
        inputs["rewards"][:, None] if tasks > 1 else inputs["rewards"][0],
    )
    if not case.sparse:
        rows = rows.view(*(tasks, 1) * case.models, states, actions, states)
    mdp = orl.MDP(rows, rewards, case.horizon)
    if case.gradient:
        wanted = inputs[case.gradient]
        return lambda: torch.autograd.grad(orl.plan(mdp, case.temperature).value, wanted)[0]
    return lambda: orl.plan(mdp, case.temperature).v[..., 0, :]


def torch_loop(case, device):
    inputs = leaves(case, device)
    rows, rewards, heat = *inputs.values(), case.temperature
    if case.sparse:
        with warnings.catch_warnings(action="ignore"):
            rows = rows.to_sparse_csr()

    def solve():
        v = torch.zeros_like(rewards[..., 0])
        for _ in range(case.horizon):
            q = rewards + (rows @ v[..., None] if case.models else (rows @ v.T).T).reshape_as(
                rewards
            )
            v = heat * (q / heat).logsumexp(-1) if heat else q.amax(-1)
        return torch.autograd.grad(v.mean(), inputs[case.gradient])[0] if case.gradient else v

    return solve


def as_numpy(rows):
    import scipy.sparse

    if rows.is_sparse:
        return scipy.sparse.csr_matrix((rows.values().numpy(), rows.indices().numpy()), rows.shape)
    return rows.numpy()


def quantecon(case, device):
    from quantecon.markov import DiscreteDP, backward_induction

    if case.gradient or case.temperature:
        return None
    rows = as_numpy(case.rows) if case.models else [as_numpy(case.rows)] * len(case.rewards)
    pairs = np.divmod(np.arange(case.rewards[0].size), case.rewards.shape[-1])
    with warnings.catch_warnings(action="ignore"):  # that a discount of 1 rules out other methods
        tasks = [
            DiscreteDP(r.ravel(), p, 1.0, *pairs) for r, p in zip(case.rewards, rows, strict=True)
        ]
    return lambda: np.stack([backward_induction(task, case.horizon)[0][0] for task in tasks])


def jax_scan(case, device, densify=False):
    import jax
    from jax.experimental.sparse import BCSR

    jax.config.update("jax_enable_x64", True)
    heat, tasks = case.temperature, len(case.rewards) > 1 and not case.models
    rewards = jax.numpy.asarray(
        np.moveaxis(case.rewards, 0, -1) if tasks else case.rewards.squeeze()
    )
    if case.sparse and not densify:
        rows = BCSR.from_scipy_sparse(as_numpy(case.rows))
    else:
        rows = jax.numpy.asarray(case.rows.to_dense().numpy())

    def values(rows, rewards):
        def backup(v, _):
            q = rewards + (rows @ v).reshape(rewards.shape)
            return (heat * jax.nn.logsumexp(q / heat, 1) if heat else q.max(1),) * 2

        return jax.lax.scan(backup, 0 * rewards[:, 0], length=case.horizon)[1]

    if case.gradient:
        wanted = ("rows", "rewards").index(case.gradient)
        gradient = jax.jit(jax.grad(lambda *inputs: values(*inputs)[-1].mean(), wanted))
        return lambda: np.asarray(gradient(rows, rewards))
    if case.models:
        solve = jax.jit(jax.vmap(values))
        return lambda: np.asarray(solve(rows, rewards))[:, -1]
    solve = jax.jit(values)
    return lambda: np.asarray(solve(rows, rewards))[-1].T


def jax_dense(case, device):
    """JAX is often faster on the full table, where that fits."""
    fits = case.sparse and np.prod(case.rows.shape) < 2**25
    return jax_scan(case, device, densify=True) if fits else None
