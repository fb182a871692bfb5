"""An MDP as a table of its transitions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from orl_torch.checks import InputError, check_size, first_true
from orl_torch.data.labels import matched
from orl_torch.data.reading.formats.source import Source
from orl_torch.data.reading.names import MISSING, read_labels, unknown
from orl_torch.data.reading.opening import open_table
from orl_torch.data.reading.pairs import ROUNDED_SUM
from orl_torch.data.reading.roles import Roles, find_roles, parts
from orl_torch.data.reading.table import EMPTY
from orl_torch.data.spellings import header_key
from orl_torch.kernels import SparseKernel
from orl_torch.kernels.axes import ravel
from orl_torch.mdp import MDP

_NAMES = {
    "from": "state",
    "action": "action",
    "to": "next_state",
    "probability": "p",
    "reward": "r",
}
"""Each column, and its other name."""


class LabelledMDP(NamedTuple):
    """An MDP, and the names of its states and actions."""

    mdp: MDP
    states: tuple[str, ...]
    actions: tuple[str, ...]


def read_mdp(
    path: Any,
    horizon: int | None = None,
    start: str | Sequence[str] = (),
    discount: float = 1.0,
    encoding: str | None = None,
    spellings: str | None = None,
) -> LabelledMDP:
    """Read the columns from, action, to, probability and reward, from a file or a DataFrame.

    A pair without rows is not available, and a state without rows is terminal. Episodes begin in
    any of the `start` states with equal chance; by default, in any that is not terminal.
    """
    with open_table(path, [*_NAMES, *_NAMES.values()], _cast, encoding) as table:
        states, (state, following) = read_labels(table, spellings, "from", "to")
        actions, (action,) = read_labels(table, spellings, "action")
        for role, codes in (("from", state), ("to", following), ("action", action)):
            table.refuse(codes == EMPTY, role, "is empty")
        if spellings != "keep":
            table.refuse(unknown(actions)[action], "action", f"{MISSING} an action")
        chance, reward = table.numbers("probability"), table.numbers("reward")
        table.refuse(chance < 0, "probability", "is negative")
        check_size("the pairs", states=len(states), actions=len(actions))
        shape, pair = (len(states), len(actions), len(states)), state * len(actions) + action
        sums, rows = (pair.bincount(x, shape[0] * shape[1]) for x in (chance, None))
        if (off := first_true((sums[pair] - 1).abs() > ROUNDED_SUM)) is not None:
            problem = f"is among the chances of a pair that sum to {sums[pair[off[0]]]:.6g}, not 1"
            table.refuse(pair == pair[off[0]], "probability", problem)
        keys, slot = ravel((state, action, following), shape).unique(return_inverse=True)
        total = slot.bincount(chance)
        paid = SparseKernel(keys, (slot.bincount(chance * reward) / total).nan_to_num(0), shape)
        kernel = SparseKernel(keys, total / sums[keys // shape[0]], shape)
        allowed = rows.view(shape[:2]) > 0
        initial = _starts(parts(start), states) if start else allowed.any(-1).double()
        ending = ~allowed.any(-1)
        mdp = MDP(kernel, None, horizon, initial / initial.sum(), discount, allowed, ending, paid)
    return LabelledMDP(mdp, states, actions)


def _cast(source: Source) -> Roles:
    keys = set(map(header_key, source.header))
    names = {x: other if x not in keys and other in keys else x for x, other in _NAMES.items()}
    return find_roles(source, names, names)


def _starts(start: Sequence[str], states: tuple[str, ...]) -> torch.Tensor:
    labels = [str(label) for label in start]
    found = [states.index(x) if x in states else int(matched([x], states)) for x in labels]
    if min(found) < 0:
        raise InputError(f"start names {labels[found.index(-1)]!r}, which is not among the states")
    return torch.tensor(found).bincount(minlength=len(states)).double()
