"""Compiling and launching a program on the right device, or in Triton's interpreter."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np
import torch
import triton

from orl_torch.planning.backends.triton.fallback import LaunchError, as_launch_error
from orl_torch.planning.backends.triton.operands import Batch
from orl_torch.planning.backends.triton.tiling import Tiling, power_of_two

Function = TypeVar("Function", bound=Callable[..., Any])

INTERPRETED: bool = triton.knobs.runtime.interpret
"""Triton reads TRITON_INTERPRET as a function is defined, so a later change has no effect."""

COUNTER_GAP = 32
"""Each team's counter has a cache line of its own."""

_lock = threading.Lock()


def jit(function: Function) -> Function:
    """A function for programs to call."""
    return cast(Function, triton.jit(function))


def entry_point(*sizes: str) -> Callable[[Any], Any]:
    """A function to launch, which is not compiled again for other values of its `sizes`."""
    return lambda function: triton.jit(function, do_not_specialize=sizes)


def processors(device: torch.device, horizon: int) -> int:
    """The multiprocessors that a sweep may use. The interpreter has none, so it forms no teams."""
    if INTERPRETED:
        return 0
    return min(_multiprocessors(device), 2**26 // horizon)  # or a counter could pass 2^31


@cache
def _multiprocessors(device: torch.device) -> int:
    return int(torch.cuda.get_device_properties(device).multi_processor_count)


def launch_teams(program: Any, batch: Batch, tiling: Tiling, *operands: Any, **flags: Any) -> None:
    """Launches a sweep, with a team for each member of `batch`."""
    mdp = batch.mdp
    counters = None
    if tiling.team > 1:
        counters = torch.zeros(COUNTER_GAP * batch.members, dtype=torch.int32, device=mdp.device)
    try:
        launch(
            program, mdp.device, (batch.members, tiling.team), *operands,
            batch.spans, counters, mdp.finite_horizon, **flags,
            S=mdp.states, A=mdp.actions, BS=tiling.states, BA=power_of_two(mdp.actions),
            HELD=tiling.held, num_warps=tiling.warps, num_stages=tiling.stages,
            maxnreg=tiling.registers, launch_cooperative_grid=tiling.team > 1,
        )  # fmt: skip
    except LaunchError as error:
        if tiling.team == 1 or "too many blocks" not in str(error):
            raise
        smaller = tiling._replace(team=tiling.team // 2, held=False)
        launch_teams(program, batch, smaller, *operands, **flags)


def launch(
    program: Any, device: torch.device, grid: tuple[int, int], *operands: Any, **options: Any
) -> None:
    """Launches `program` on the current stream of `device`, and does not wait for it."""
    # Neither Triton's compiler nor its interpreter promises to be safe in threads.
    with _lock, _running_on(device), as_launch_error():
        program[grid](*operands, **options, enable_fp_fusion=True)


def _running_on(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current device. Its interpreter would warn of NaN in unused lanes."""
    return np.errstate(all="ignore") if INTERPRETED else torch.cuda.device(device)
