"""The sweeps as Triton programs, for CUDA tensors: one launch runs the whole horizon.

Triton is optional, so the modules that need it are imported only when a sweep runs.
"""

import math

import torch
from torch import Tensor

from orl_torch.kernels import DenseKernel, SparseKernel
from orl_torch.mdp import MDP
from orl_torch.planning.backends.base import Request
from orl_torch.planning.backends.sizes import step_work
from orl_torch.planning.backends.torch import Reference
from orl_torch.planning.backends.triton.fallback import attempt, usable
from orl_torch.planning.backups import Backup
from orl_torch.planning.choices import Fixed
from orl_torch.tracing import plain

MOST_ACTIONS = 1024
"""A tile holds all actions of its states."""

MOST_VISITS = 2**26
"""Beyond this size, a policy or visits are not written for all steps at once."""

MANY_TASKS, LARGE_TABLE = 16, 2**17
"""From these sizes on, one matrix product for all tasks beats a team for each."""

SLOW_STEP = 2**26
"""Reading this many entries takes longer than the launches of a step in torch."""


class Triton(Reference):
    """Takes CUDA tensors or, `anywhere`, those of any device. A failed launch falls back."""

    def __init__(self, anywhere: bool = False) -> None:
        self.anywhere = anywhere

    def supports(self, request: Request) -> bool:
        mdp = request.mdp
        if not (self.anywhere or (mdp.terminal.is_cuda and torch.version.hip is None)):
            return False
        return request.compilable and _fits(request) and _pays(request) and usable(mdp.device)

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        from orl_torch.planning.backends.triton import sweeps, tasks

        with attempt(backup.mdp.device):
            if has_many_tasks(backup):
                return tasks.values(backup), None
            plans = not isinstance(backup.choice, Fixed)
            return sweeps.backward(backup, for_gradient and plans and backup.numbers <= MOST_VISITS)
        return super().backward(backup, for_gradient)

    def policy(self, backup: Backup, v: Tensor) -> Tensor | None:
        from orl_torch.planning.backends.triton import sweeps

        with attempt(backup.mdp.device):
            return sweeps.backward(backup, with_policy=True, known=v)[1]
        return super().policy(backup, v)

    def forward(
        self, mdp: MDP, policy: Tensor, inflow: Tensor, discount: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        from orl_torch.planning.backends.triton import sweeps

        with attempt(mdp.device):
            return sweeps.forward(mdp, policy, inflow, discount, steps)
        return super().forward(mdp, policy, inflow, discount, steps)


def has_many_tasks(backup: Backup) -> bool:
    """Whether this is a plan for many stationary rewards in one large, well filled table."""
    mdp, kernel = backup.mdp, backup.mdp.kernel
    if isinstance(backup.choice, Fixed) or math.prod(backup.lead[:-1]) < MANY_TASKS:
        return False
    if math.prod(kernel.shape[:-3] + mdp.allowed.shape[:-2]) * backup.lead[-1] > 1:
        return False
    if isinstance(kernel, SparseKernel):
        cells = kernel.matrix.distinct.shape.numel()
        return LARGE_TABLE < cells <= min(2**24, 32 * kernel.multiplied)
    return isinstance(kernel, DenseKernel) and kernel.shape.numel() > LARGE_TABLE


def _fits(request: Request) -> bool:
    """The programs read raw memory of one dtype, and index one step's block with 32 bits."""
    mdp = request.mdp
    device, dtype = mdp.device, mdp.dtype
    if dtype not in (torch.float32, torch.float64) or mdp.actions > MOST_ACTIONS:
        return False
    for tensor in request.tensors:
        if not (plain(tensor) and tensor.device == device and tensor.dtype in (dtype, torch.bool)):
            return False
    pairs = mdp.states * mdp.actions
    if max(pairs, *(x.shape[-3:].numel() for x in mdp.kernel.tensors)) > 2**30:
        return False
    return request.result == "values" or request.members * mdp.finite_horizon * pairs <= MOST_VISITS


def _pays(request: Request) -> bool:
    """Each team reads the kernel for itself. Many that share long rows lose to a matrix product."""
    kernel = request.mdp.kernel
    if request.members < MANY_TASKS * kernel.shape[:-4].numel():
        return True
    if request.result == "values" and request.backup and has_many_tasks(request.backup):
        return True
    work = step_work(kernel)
    return request.members * work <= SLOW_STEP or work <= 64 * kernel.states * kernel.actions
