"""Tables of rewards, policies and allowed actions, by task, step, state and action."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from orl_torch.checks import InputError, check_size, first_true
from orl_torch.data import origins
from orl_torch.data.labels import Labels, shield
from orl_torch.data.reading.opening import open_table
from orl_torch.data.reading.roles import find_roles, unused
from orl_torch.data.reading.table import EMPTY, Table
from orl_torch.files import csv_writer
from orl_torch.kernels.axes import ravel

ROUNDED_SUM = 0.011
"""How far a state's probabilities may sum from one: three thirds typed as 0.33 pass."""


class PairTable(NamedTuple):
    """`values` [tasks, T, S, A] and the tasks' names, or None without a task column."""

    values: Tensor
    tasks: tuple[str, ...] | None


def read_rewards(
    path: str | Path,
    states: Labels,
    actions: Labels,
    horizon: int,
    needed: Tensor | bool = True,
    encoding: str | None = None,
) -> PairTable:
    """Read the columns [task], [step], state, action and reward.

    Each `needed` pair ([S, A] or [T, S, A]) must be listed; any other that is not is NaN. Rows
    for other states or actions are ignored.
    """
    with _open(path, "reward", encoding, "reward") as table:
        rewards = _fill(
            table, table.numbers("reward"), states, actions, horizon, ("state", "action")
        )
        needed = torch.as_tensor(needed).cpu()
        if (missing := first_true(rewards.values.isnan() & needed)) is not None:
            place = _place(table, rewards, missing, states)
            gap = f"no reward for action {str(actions[missing[3]])!r} in {place}"
            for role, known in (("state", states), ("action", actions)):  # perhaps it is misspelt
                problem = f"is not one of the {len(known)} known {role}s, and there is {gap}"
                table.refuse(table.indices(role, known, False) < 0, role, problem)
            raise InputError(gap)
    return rewards


def read_policy(
    path: str | Path,
    states: Labels,
    actions: Labels,
    horizon: int,
    encoding: str | None = None,
) -> PairTable:
    """Read the columns [task], [step], state, action and [probability].

    A state that is not listed gets a row of zeros. Rows for other states are ignored.
    """
    with _open(path, "probability", encoding) as table:
        given = table.numbers("probability") if "probability" in table else torch.tensor(1.0)
        table.refuse(given < 0, "probability", "is negative")
        policy = _fill(table, given.double(), states, actions, horizon, ("state",))
        listed, sums = ~policy.values.isnan().all(-1), policy.values.nansum(-1)
        if (off := first_true(listed & ((sums - 1).abs() > ROUNDED_SUM))) is not None:
            place = _place(table, policy, off, states)
            raise InputError(f"the probabilities sum to {sums[tuple(off)]:.6g} in {place}")
    values = (policy.values / sums.unsqueeze(-1)).nan_to_num(0)
    is_file = isinstance(path, str | Path)
    return policy._replace(values=origins.record(values, origins.beside(path) if is_file else None))


def policy_steps(path: str | Path) -> int:
    """How many steps a table like that of `write_policy` covers."""
    with _open(path, "probability", None, "step") as table:
        return int(table.whole_numbers("step").max()) + 1


def read_allowed(
    path: str | Path, states: Labels, actions: Labels, horizon: int, encoding: str | None = None
) -> Tensor:
    """Read the columns [step], state, action and [allowed] as a mask [T, S, A].

    A state with a row that allows an action allows only such actions. Any other state allows all
    but those that a row forbids.
    """
    with _open(path, "allowed", encoding) as table:
        if "task" in table:
            raise InputError("the allowed actions hold for all tasks: remove the task column")
        # Under another name, such as forbidden, that column could mean the opposite.
        if "allowed" not in table and unused(table.source, table.roles):
            raise InputError("one of the further columns must be called allowed, or remove them")
        given = table.flags("allowed") if "allowed" in table else torch.tensor(True)
        listed = _fill(table, given.double(), states, actions, horizon)
        yes, no = listed.values == 1, listed.values == 0
        if (stuck := first_true(no.all(-1))) is not None:
            raise InputError(f"no action is allowed in {_place(table, listed, stuck, states)}")
    return torch.where(yes.any(-1, keepdim=True), yes, ~no)[0]


def write_policy(
    path: str | Path,
    policy: Tensor,
    states: Labels,
    actions: Labels,
    tasks: Sequence[str] | None = None,
) -> None:
    """Write the non-zero entries of `policy` as CSV: [H, S, A], or [tasks, H, S, A] if named.

    The columns are [task], step, state, action and probability, with the labels `states` and
    `actions`. `read_policy` reads the file back.
    """
    if not isinstance(policy, Tensor) or policy.ndim < 3:
        raise InputError("policy must be a tensor [H, S, A], or [tasks, H, S, A]")
    steps = range(policy.shape[-3])
    axes = {"step": steps, "state": states, "action": actions}
    named = axes if tasks is None else {"task": tasks, **axes}
    if list(policy.shape) != [len(labels) for labels in named.values()]:
        raise InputError(f"policy must be [{', '.join(named)}] by its labels: {list(policy.shape)}")
    cells = [[shield(str(label)) for label in labels] for labels in named.values()]
    with csv_writer(path, (cell for axis in cells for cell in axis)) as writer:
        writer.writerow([*named, "probability"])
        for index in policy.nonzero().split(2**16):
            columns = [
                map(axis.__getitem__, i) for axis, i in zip(cells, index.T.tolist(), strict=True)
            ]
            writer.writerows(zip(*columns, policy[tuple(index.T)].tolist(), strict=True))


def write_rewards(path: str | Path, rewards: Tensor, states: Labels, actions: Labels) -> None:
    """Write `rewards` [S, A] as CSV, with the columns state, action and reward."""
    cells = [[shield(str(label)) for label in labels] for labels in (states, actions)]
    with csv_writer(path, (cell for axis in cells for cell in axis)) as writer:
        writer.writerow(["state", "action", "reward"])
        pairs = zip(product(*cells), rewards.flatten().tolist(), strict=True)
        writer.writerows((*pair, reward) for pair, reward in pairs)


def _open(
    path: str | Path, value: str, encoding: str | None, *required: str
) -> AbstractContextManager[Table]:
    names = {role: role for role in ("task", "step", "state", "action", value)}
    return open_table(
        path, list(names), lambda x: find_roles(x, names, ("state", "action", *required)), encoding
    )


def _fill(
    table: Table,
    numbers: Tensor,
    states: Labels,
    actions: Labels,
    horizon: int,
    ignored: Sequence[str] = (),
) -> PairTable:
    """`numbers` placed by the table's other columns; NaN where there is no row.

    A row is `ignored` if it has an unknown label in one of those roles, and else refused.
    """
    state = table.indices("state", states, "state" not in ignored)
    action = table.indices(
        "action", actions, (state >= 0) & (numbers != 0) & ("action" not in ignored) | (not ignored)
    )
    known = (state >= 0) & (action >= 0)
    tasks, task, step = None, torch.zeros_like(state), torch.zeros_like(state)
    if "task" in table:
        tasks, (task,) = table.labels("task")
        table.refuse(task == EMPTY, "task", "is empty")
    if "step" in table:
        step = table.whole_numbers("step")
        table.refuse((step < 0) | (step >= horizon), "step", f"is not from 0 to {horizon - 1}")
    shape = (int(task.max()) + 1, horizon if "step" in table else 1, len(states), len(actions))
    check_size("the table", tasks=shape[0], steps=shape[1], states=shape[2], actions=shape[3])
    keys = ravel((task, step, state, action), shape)
    keys = torch.where(known, keys, -1 - torch.arange(len(keys)))
    table.refuse_repeats(keys, "action", "is listed twice for this state")
    values = torch.full(shape, torch.nan, dtype=torch.float64)
    values.view(-1)[keys[known]] = numbers.expand(len(keys))[known]
    return PairTable(values, tasks)


def _place(table: Table, found: PairTable, index: list[int], states: Labels) -> str:
    step = f" at step {index[1]}" if "step" in table else ""
    task = f" of task {found.tasks[index[0]]!r}" if found.tasks else ""
    return f"state {str(states[index[2]])!r}{step}{task}"
