"""Plans for many rewards in one large table. cuBLAS multiplies, and a program does the rest.

With a team for each reward, each would read the table. `tl.dot` is slower than cuBLAS in float64.
"""

from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from orl_torch.kernels import SparseKernel
from orl_torch.planning.backends.triton import launching
from orl_torch.planning.backends.triton.graphs import replayed
from orl_torch.planning.backends.triton.rules import SOFT, greedy_value, soft_value
from orl_torch.planning.backends.triton.sweeps import RULES, temperature_of
from orl_torch.planning.backends.triton.tiling import power_of_two
from orl_torch.planning.backups import Backup


@torch.no_grad()
def values(backup: Backup) -> Tensor:
    """V [..., H+1, S] of a plan whose rewards alone have batch axes, and nothing has steps."""
    mdp, kernel = backup.mdp, backup.mdp.kernel
    if isinstance(kernel, SparseKernel):  # fitted and published ones repeat many rows
        table, copy_of = kernel.matrix.distinct.to_dense(), kernel.matrix.copy_of
    else:
        table, copy_of = kernel.to_dense().reshape(-1, mdp.states), None
    rewards = mdp.rewards.reshape(-1, mdp.states * mdp.actions).T
    allowed = mdp.allowed if mdp.has_mask else None
    settings = (
        mdp.finite_horizon,
        RULES[type(backup.choice)],
        mdp.scalar_discount,
        *temperature_of(backup),
    )
    size = table.numel() + mdp.finite_horizon * mdp.states * rewards.shape[1]
    inputs = table, copy_of, rewards, allowed, mdp.terminal
    v = replayed(partial(_solve, *settings), settings, inputs, size)
    by_task = v.permute(2, 0, 1).clone(memory_format=torch.contiguous_format)
    return by_task.view(*backup.lead[:-1], mdp.finite_horizon + 1, mdp.states)


def _solve(
    horizon: int, rule: int, discount: float, temperature: float, coldness: float, *inputs: Any
) -> Tensor:
    """V [H+1, S, tasks]."""
    table, copy_of, rewards, allowed, terminal = inputs
    states = len(terminal)
    actions, tasks = len(rewards) // states, rewards.shape[1]
    tile_actions = power_of_two(actions)
    tile_tasks = min(64, 4096 // tile_actions)
    v: Tensor = table.new_zeros(horizon + 1, states, tasks)
    products = table.new_empty(len(table), tasks)
    for step in reversed(range(horizon)):
        torch.mm(table, v[step + 1], out=products)
        launching.launch(
            _finish, v.device, (states * -(-tasks // tile_tasks), 1),
            products, copy_of, rewards, allowed, terminal, v[step],
            discount, temperature, coldness, tasks,
            RULE=rule, A=actions, BA=tile_actions, BT=tile_tasks,
        )  # fmt: skip
    return v


@launching.entry_point()
def _finish(
    products: tl.tensor, copy_of: tl.tensor, rewards: tl.tensor, allowed: tl.tensor,
    terminal: tl.tensor, v: tl.tensor,
    discount: tl.float64, temperature: tl.float64, coldness: tl.float64, tasks: tl.tensor,
    RULE: tl.constexpr, A: tl.constexpr, BA: tl.constexpr, BT: tl.constexpr,
) -> None:  # fmt: skip
    """One state's V for `BT` tasks, from `rewards` [S * A, tasks] and `products` [rows, tasks]."""
    DTYPE: tl.constexpr = v.dtype.element_ty
    tiles = tl.cdiv(tasks, BT)
    state = (tl.program_id(0) // tiles).to(tl.int64)
    task = tl.program_id(0) % tiles * BT + tl.arange(0, BT)[:, None]
    a = tl.arange(0, BA)[None, :]
    pair = state * A + a
    real = a < A
    row = pair if copy_of is None else tl.load(copy_of + pair, real, 0)
    if allowed is not None:
        real &= tl.load(allowed + pair, real, 0)
    live = real & (task < tasks)
    expected = tl.load(products + row * tasks + task, live, 0.0)
    q = tl.load(rewards + pair * tasks + task, live, 0.0) + tl.full([], discount, DTYPE) * expected
    q = tl.where(real, q, float("-inf"))
    if RULE == SOFT:
        value, _ = soft_value(q, tl.full([], temperature, DTYPE), tl.full([], coldness, DTYPE))
    else:
        value = greedy_value(q)
    value = tl.where(tl.load(terminal + state), 0.0, value)
    tl.store(v + state * tasks + task, value, task < tasks)
