"""The programs that share a member of the batch: finding its tables, and meeting between stages.

A stage reads only what earlier stages wrote, and no place is written twice.
"""

import triton.language as tl

from orl_torch.planning.backends.triton.launching import COUNTER_GAP, jit
from orl_torch.planning.backends.triton.operands import Table

GAP = tl.constexpr(COUNTER_GAP)


@jit
def member_index(spans: tl.tuple) -> tl.tuple:
    """This program's member, as one index for each batch axis."""
    rest = tl.program_id(0).to(tl.int64)
    index: tl.tuple = (rest // spans[0],)
    for axis in tl.static_range(1, len(spans)):
        rest %= spans[axis - 1]
        index += (rest // spans[axis],)
    return index


@jit
def at(table: Table, member: tl.tuple, step: tl.tensor) -> tl.tensor:
    """The address of a member's `step` in `table`."""
    start = table.data
    for axis in tl.static_range(len(member)):
        start += member[axis] * table.strides[axis]
    return start + tl.cast(step, tl.int64) * table.step


@jit
def meet(counters: tl.tensor, meetings: tl.tensor) -> tl.tensor:
    """Waits for the team, which has had `meetings` before, and gives their new number.

    A team of one has no `counters`. A larger one spins, which is safe only because a cooperative
    launch makes all its programs resident, or fails.
    """
    tl.debug_barrier()
    if counters is not None:
        counter = counters + GAP * tl.program_id(0)
        everyone = (meetings + 1) * tl.num_programs(1)
        tl.atomic_add(counter, 1, sem="release", scope="gpu")
        while tl.atomic_add(counter, 0, sem="acquire", scope="gpu") < everyone:
            pass
        tl.debug_barrier()
    return meetings + 1
