"""The planners that the benchmark times. Each takes a case and gives a function that solves it.

A solver returns the first step's values [tasks or models, S] or, for a gradient case, the gradient
of their mean.
"""

import operator
import os
import warnings
from typing import NamedTuple

import numpy as np
import torch

import orl_torch as orl

MOST_CELLS = 2**25
"""The largest kernel that a peer is also given as a full table."""


class Case(NamedTuple):
    """`rows` [S*A, S], dense or sparse, or [models, S*A, S]; `rewards` [tasks or models, S, A].

    A `kernel` has a form of its own. Its `rows` are then its table, or None if that is too large.
    """

    rows: torch.Tensor | None
    rewards: np.ndarray
    horizon: int = 50
    gradient: str | None = None  # in the "rows" or in the "rewards"
    temperature: float = 0.0
    kernel: orl.Kernel | None = None

    @property
    def sparse(self):
        return self.rows is not None and self.rows.is_sparse

    @property
    def models(self):
        return self.rows is not None and self.rows.ndim > 2


def ours(case, device):
    tasks, states, actions = case.rewards.shape
    rewards = torch.from_numpy(case.rewards).to(device).requires_grad_(case.gradient == "rewards")
    if case.kernel is None:
        transitions = rows = case.rows.detach().to(device).requires_grad_(case.gradient == "rows")
        if not case.sparse:
            transitions = rows.view(*(tasks, 1) * case.models, states, actions, states)
    else:
        transitions = case.kernel.to(device)
    mdp = orl.MDP(transitions, rewards[:, None] if tasks > 1 else rewards[0], case.horizon)
    if case.gradient:
        wanted = rows if case.gradient == "rows" else rewards
        return lambda: torch.autograd.grad(orl.plan(mdp, case.temperature).value, wanted)[0]
    return lambda: orl.plan(mdp, case.temperature).v[..., 0, :]


def as_rows(kernel):
    """A sparse kernel as a sparse matrix [S*A, S], and any other as a dense one."""
    shape = (kernel.states * kernel.actions, kernel.states)
    if not isinstance(kernel, orl.SparseKernel):
        return kernel.to_dense().reshape(shape)
    index = torch.stack([kernel.keys // kernel.states, kernel.keys % kernel.states])
    return torch.sparse_coo_tensor(index, kernel.values, shape, check_invariants=True).coalesce()


def as_numpy(rows):
    import scipy.sparse

    if rows.is_sparse:
        return scipy.sparse.csr_matrix((rows.values().numpy(), rows.indices().numpy()), rows.shape)
    return rows.numpy()


def quantecon(case, device):
    from quantecon.markov import DiscreteDP, backward_induction

    if case.gradient or case.temperature or case.rows is None:
        return None
    rows = as_numpy(case.rows) if case.models else [as_numpy(case.rows)] * len(case.rewards)
    pairs = np.divmod(np.arange(case.rewards[0].size), case.rewards.shape[-1])
    with warnings.catch_warnings(action="ignore"):  # that a discount of 1 rules out other methods
        tasks = [
            DiscreteDP(r.ravel(), p, 1.0, *pairs) for r, p in zip(case.rewards, rows, strict=True)
        ]
    return lambda: np.stack([backward_induction(task, case.horizon)[0][0] for task in tasks])


def jax_on(device):
    """JAX in float64, with its arrays on `device`."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_device", jax.devices(device)[0])
    return jax


def jax_matrix(rows):
    from jax import numpy as jnp
    from jax.experimental.sparse import BCSR

    return BCSR.from_scipy_sparse(as_numpy(rows)) if rows.is_sparse else jnp.asarray(rows.numpy())


def jax_product(kernel):
    """`kernel` in its own form: its arrays, and P V as a function of those and V [S, ...]."""
    if isinstance(kernel, orl.LowRankKernel):
        arrays = jax_matrix(kernel.weights.flatten(0, 1)), jax_matrix(kernel.basis)
        return arrays, lambda x, v: x[0] @ (x[1] @ v)
    if isinstance(kernel, orl.SumKernel):
        arrays, products = zip(*map(jax_product, kernel.terms), strict=True)
        return arrays, lambda x, v: sum(f(own, v) for f, own in zip(products, x, strict=True))
    if isinstance(kernel, orl.ScaledKernel):
        arrays, product = jax_product(kernel.rows)

        def scaled(x, v):
            expected = product(x[1], v).reshape(kernel.states, kernel.rows.actions, -1)
            return (x[0][..., None] * expected).reshape(-1, *v.shape[1:])

        return (jax_matrix(kernel.weights), arrays), scaled
    return jax_matrix(as_rows(kernel)), operator.matmul


def jax_scan(case, device, unroll=1):
    """A jitted scan. It keeps every step's values, as the planner does, and on the device."""
    jax = jax_on(device)
    heat, tasks = case.temperature, len(case.rewards) > 1 and not case.models
    rewards = jax.numpy.asarray(
        np.moveaxis(case.rewards, 0, -1) if tasks else case.rewards.squeeze()
    )
    if case.kernel is None:
        rows, product = jax_matrix(case.rows), operator.matmul
    else:
        rows, product = jax_product(case.kernel)

    def values(rows, rewards):
        def backup(v, _):
            q = rewards + product(rows, v).reshape(rewards.shape)
            return (heat * jax.nn.logsumexp(q / heat, 1) if heat else q.max(1),) * 2

        first, every = jax.lax.scan(backup, 0 * rewards[:, 0], length=case.horizon, unroll=unroll)
        return first.T, every

    if case.gradient:
        wanted = ("rows", "rewards").index(case.gradient)
        gradient = jax.jit(jax.grad(lambda *inputs: values(*inputs)[0].mean(), wanted))
        return lambda: gradient(rows, rewards).block_until_ready()
    solve = jax.jit(jax.vmap(values) if case.models else values)
    return lambda: solve(rows, rewards)[0].block_until_ready()


def jax_dense(case, device, unroll=1):
    """JAX is often faster on the full table, where that fits."""
    has_a_form = case.sparse or case.kernel is not None
    if not has_a_form or case.rows is None or np.prod(case.rows.shape) >= MOST_CELLS:
        return None
    return jax_scan(case._replace(rows=case.rows.to_dense(), kernel=None), device, unroll)
