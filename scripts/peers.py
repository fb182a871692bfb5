"""The planners that the benchmark times. Each takes a case and gives a function that solves it.

A case has `rows` [S*A, S], a dense or sparse tensor, and `rewards` [tasks, S, A]. A solver returns
the first step's values [tasks, S] or, for a gradient case, the gradient of their mean in `rows`.
"""

import warnings

import numpy as np
import torch

import orl_torch as orl

HORIZON = 50


def ours(case, device):
    tasks, states, actions = case.rewards.shape
    rewards = torch.from_numpy(case.rewards[:, None] if tasks > 1 else case.rewards[0]).to(device)
    if case.sparse:
        mdp = orl.MDP(case.rows.to(device), rewards, HORIZON)
    else:
        rows = case.rows.detach().to(device).requires_grad_(case.gradient)
        mdp = orl.MDP(rows.view(states, actions, states), rewards, HORIZON)
    if case.gradient:
        return lambda: torch.autograd.grad(orl.plan(mdp).value, rows)[0]
    return lambda: orl.plan(mdp).v[..., 0, :]


def torch_loop(case, device):
    rewards = torch.from_numpy(case.rewards).to(device).permute(1, 2, 0).contiguous()
    if case.sparse:
        with warnings.catch_warnings(action="ignore"):
            rows = case.rows.to(device).to_sparse_csr()
    else:
        rows = case.rows.detach().to(device).requires_grad_(case.gradient)

    def solve():
        v = torch.zeros_like(rewards[:, 0])
        for _ in range(HORIZON):
            v = (rewards + (rows @ v).view_as(rewards)).amax(1)
        return torch.autograd.grad(v.mean(), rows)[0] if case.gradient else v.T

    return solve


def as_numpy(rows):
    import scipy.sparse

    if rows.is_sparse:
        return scipy.sparse.csr_matrix((rows.values().numpy(), rows.indices().numpy()), rows.shape)
    return rows.numpy()


def quantecon(case, device):
    from quantecon.markov import DiscreteDP, backward_induction

    if case.gradient:
        return None
    rows = as_numpy(case.rows)
    pairs = np.divmod(np.arange(case.rows.shape[0]), case.rewards.shape[-1])
    with warnings.catch_warnings(action="ignore"):  # that a discount of 1 rules out other methods
        tasks = [DiscreteDP(rewards.ravel(), rows, 1.0, *pairs) for rewards in case.rewards]
    return lambda: np.stack([backward_induction(task, HORIZON)[0][0] for task in tasks])


def jax_scan(case, device, densify=False):
    import jax
    from jax.experimental.sparse import BCSR

    jax.config.update("jax_enable_x64", True)
    rewards = jax.numpy.asarray(case.rewards.transpose(1, 2, 0))
    rewards = rewards[..., 0] if len(case.rewards) == 1 else rewards
    if case.sparse and not densify:
        rows = BCSR.from_scipy_sparse(as_numpy(case.rows))
    else:
        rows = jax.numpy.asarray(case.rows.to_dense().numpy())

    def values(rows, rewards):
        def backup(v, _):
            return ((rewards + (rows @ v).reshape(rewards.shape)).max(1),) * 2

        return jax.lax.scan(backup, 0 * rewards[:, 0], length=HORIZON)[1]

    if case.gradient:
        gradient = jax.jit(jax.grad(lambda *inputs: values(*inputs)[-1].mean()))
        return lambda: np.asarray(gradient(rows, rewards))
    solve = jax.jit(values)
    return lambda: np.asarray(solve(rows, rewards))[-1].T


def jax_dense(case, device):
    """JAX is often faster on the full table, where that fits."""
    fits = case.sparse and np.prod(case.rows.shape) < 2**25
    return jax_scan(case, device, densify=True) if fits else None
