"""Between a table's states and the columns that their labels were joined from."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import InputError, first_true
from orl_torch.data import Column, Log, Observations, origins
from orl_torch.data.frames import is_frame
from orl_torch.data.spellings import measurement
from orl_torch.offline.core.episodes import Episodes
from orl_torch.offline.core.task import widened
from orl_torch.offline.nuisance import targets
from orl_torch.offline.nuisance.screening.states import States
from orl_torch.policies import Policy
from orl_torch.policies.table import state_cells


def described_states(log: Log) -> Observations:
    """Each state's cells [S, d], as numbers where all are."""
    cells, columns = state_cells(log.state_labels, log.headers.state), []
    for name, own in cells.items():
        numeric = all((x := measurement(cell)) is not None and math.isfinite(x) for cell in own)
        columns.append(Column(name, None if numeric else tuple(dict.fromkeys(own))))
    return Observations.of(cells, columns)


def labelled_states(log: Log) -> States:
    """For the screening tests. A lone label is all that an action or a reward can go by."""

    def columns(rows: Tensor) -> Observations:
        shown, index = log.state[rows].unique(return_inverse=True)
        labels = tuple(str(log.state_labels[i]) for i in shown.tolist())
        cells = state_cells(labels, log.headers.state)
        kinds = {name: tuple(dict.fromkeys(own)) for name, own in cells.items()}
        codes = []
        for name, own in cells.items():
            code = {cell: i for i, cell in enumerate(kinds[name])}
            codes.append(torch.tensor([code[cell] for cell in own]).double()[index])
        return Observations(tuple(Column(*pair) for pair in kinds.items()), torch.stack(codes, 1))

    nothing = torch.zeros(len(log.state_labels), 0)
    several = len(log.headers.state) > 1
    return States(log.state, log.next_state, log.state, nothing, columns, several)


def is_table(given: Any) -> bool:
    """Whether a policy is given as its probabilities, and not by a function or a column."""
    return not (given is None or isinstance(given, str) or callable(given) or targets.owner(given))


def tabulated(policy: Policy, states: Observations, horizon: int) -> Tensor:
    """Its chances [H, S, A]."""
    steps = torch.arange(horizon).unsqueeze(-1).expand(-1, len(states))
    return torch.stack([policy.chances(states, step) for step in steps])


def as_table(given: Any, log: Log, horizon: int, acted: Tensor | None = None) -> Any:
    """A function, a `Policy` or the name of a column as chances [H, S, A]; anything else as it is.

    It is asked in the states `acted`, by default those with an action. Others get a row of zeros.
    """
    if isinstance(given, str):
        return _from_column(Episodes(log), given, horizon)
    if is_frame(given):
        return widened(log, given).by_pairs("policy", given)
    if given is None or is_table(given):
        return given
    acted = log.state.unique().cpu() if acted is None else acted
    rows = described_states(log).select(acted).rows()
    for name, cells in state_cells(log.state_labels, log.headers.state).items():
        if targets.owner(given):  # a learned table knows its states by their text
            rows[name] = np.array(cells, object)[acted.numpy()]
        elif rows[name].dtype.kind == "f" and (rows[name] % 1 == 0).all():
            rows[name] = rows[name].astype(int)
    policy = targets.as_policy(given, log.action_labels, horizon, ())
    table = torch.zeros(horizon, len(log.state_labels), len(log.action_labels), dtype=torch.float64)
    for step in range(horizon):
        table[step, acted] = policy.ask(rows, step, len(acted))
    owner = targets.owner(given)
    return origins.record(table, owner.sketch if owner else None)


def _from_column(episodes: Episodes, name: str, horizon: int) -> Tensor:
    """Where a step lacks a state, the column's shares in that state stand in."""
    log, step = episodes.log, episodes.step.clamp(max=horizon)
    chances = targets.column_chances(log, name)
    counts = chances.new_zeros(horizon + 1, len(log.state_labels), len(log.action_labels))
    counts.index_put_((step, log.state), chances, accumulate=True)
    if (mixed := first_true((counts[:-1] > 0).sum(-1) > 1)) is not None:
        raise InputError(
            f"the target {name!r} takes several actions in state {log.state_labels[mixed[1]]!r} at "
            f"step {mixed[0]}, so it goes by more than the state: add that to columns.state"
        )
    counts = torch.where(counts.any(-1, keepdim=True), counts, counts.sum(0))[:-1]
    return counts / counts.sum(-1, keepdim=True).clamp(min=1)
