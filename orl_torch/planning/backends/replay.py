"""Any stationary backup on CUDA, as one step's graph that is replayed for the others.

The graph lasts for one sweep, since what a user's function closes over may change between two. It
is used only if the step needs no gradient and never waits for the GPU: one that waits could branch
on what it reads.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from orl_torch.planning.backends.base import Request
from orl_torch.planning.backends.torch import Reference
from orl_torch.planning.backends.triton.graphs import may_capture
from orl_torch.planning.backups import Backup
from orl_torch.planning.sweeps import backward_sweep

FEWEST_STEPS = 16
"""With fewer, the capture costs more than it saves."""

_last: dict[torch.device, torch.cuda.CUDAGraph] = {}
"""The next graph takes over its memory. Otherwise each would reserve more."""


class Replay(Reference):
    """Takes the values of the backups that have no Triton program."""

    def supports(self, request: Request) -> bool:
        mdp, backup = request.mdp, request.backup
        if request.result != "values" or backup is None or not mdp.terminal.is_cuda:
            return False
        stationary = backup.lead[-1] == 1 and mdp.finite_horizon >= FEWEST_STEPS
        return stationary and not backup.is_standard and may_capture(mdp.device)

    def backward(self, backup: Backup, for_gradient: bool) -> tuple[Tensor, Tensor | None]:
        with torch.cuda.device(backup.mdp.device):
            v = _replayed(backup)
        return backward_sweep(backup) if v is None else v, None


def _replayed(backup: Backup) -> Tensor | None:
    """`backward_sweep`; None if a step cannot be captured."""
    horizon = backup.mdp.finite_horizon
    last = backup(backup.zeros(), horizon - 1)  # it may differ, and it lays out the kernel
    if last.requires_grad:
        return None
    v = last.new_zeros(*backup.lead[:-1], horizon + 1, last.shape[-1])
    later = last.expand(*backup.lead, -1).clone()
    place = torch.full((1,), horizon - 1, device=v.device)
    v.index_copy_(-2, place, later)

    def step() -> None:
        later.copy_(backup(later, 0))
        v.index_copy_(-2, place.sub_(1), later)

    graph, stream = torch.cuda.CUDAGraph(), _side_stream(v.device)
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream), _without_waiting():
            step()
            if later.requires_grad:
                return None
            graph.capture_begin(_last[v.device].pool() if v.device in _last else None)
            try:
                step()
            finally:
                graph.capture_end()
    except RuntimeError:
        return None  # the plain sweep raises it again, unless only the capture caused it
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    _last[v.device] = graph
    for _ in range(horizon - 2):
        graph.replay()
    return v


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured. cuBLAS keeps a workspace for each other one."""
    return torch.cuda.Stream(device)


@contextmanager
def _without_waiting() -> Iterator[None]:
    """An operation that would wait for the GPU raises an error instead."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
