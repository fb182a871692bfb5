"""Counters that the threads of a compiled loop share. Each is the first item of an int64 array."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from orl_torch.planning.backends.numba.jit import helper
from orl_torch.planning.backends.numba.lanes import INT, intrinsic


@intrinsic
def add(context: Any, counter: Any, amount: Any) -> Any:
    """Adds `amount` and gives the count before. Whoever sees the sum also sees earlier writes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", place, args[1], "seq_cst")

    return types.int64(counter, types.int64), lower


@helper
def wait_for(counter: Any, count: int) -> None:
    """Returns once `counter` has reached `count`."""
    while add(counter, 0) < count:
        _give_way()


@intrinsic
def _give_way(context: Any) -> Any:
    """The awaited thread may need this core."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if os.name == "posix":
            kind = ir.FunctionType(INT, [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.none(), lower
