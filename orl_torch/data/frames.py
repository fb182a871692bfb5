"""DataFrames of rewards, probabilities or masks, matched to states and actions by their labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orl_torch.checks import InputError, as_floats, first_true
from orl_torch.data.labels import Labels, as_text, matched


def is_frame(given: Any) -> bool:
    return hasattr(given, "columns") and not hasattr(given, "predict")


def by_columns(name: str, frame: Any, actions: Labels, complete: bool = False) -> Tensor:
    """[N, A] from a DataFrame or a dictionary with a column for each action.

    If `complete`, each action needs one, and other columns are ignored. Otherwise an action without
    one gets zeros, and other columns must hold nothing else.
    """
    headers = list(frame) if isinstance(frame, Mapping) else getattr(frame, "column_names", None)
    headers = frame.columns if headers is None else headers
    places = _places(f"the columns of {name}", headers, actions)
    try:
        columns = np.broadcast_arrays(*(np.asarray(frame[x], float) for x in headers))
        values = as_floats(name, np.stack(columns, -1))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, with a column for each action") from error
    if complete:
        if absent := set(range(len(actions))) - set(places.tolist()):
            raise InputError(f"{name} has no column for the action {actions[min(absent)]!r}")
    elif (unknown := first_true((places < 0) & (values.nan_to_num(0) != 0))) is not None:
        label = list(headers)[unknown[-1]]
        raise InputError(f"{name} has a column {label!r}, which is none of the log's actions")
    table = values.new_zeros(*values.shape[:-1], len(actions))
    table[..., places[places >= 0]] = values[..., places >= 0]
    return table


def by_index(name: str, frame: Any, states: Labels, needed: Tensor) -> Tensor:
    """The row [S] of a pandas frame that each state has, or -1. Those `needed` [S] have one."""
    places = _places(f"the index of {name}", frame.index, states)
    rows = torch.full((len(states),), -1)
    rows[places[places >= 0]] = (places >= 0).nonzero()[:, 0]
    if (missing := first_true((rows < 0) & needed)) is not None:
        raise InputError(f"the index of {name} lacks {states[missing[0]]!r}")
    return rows


def by_pairs(name: str, given: Any, states: Labels, actions: Labels, acted: Tensor) -> Any:
    """A DataFrame of states by actions as [S, A]; anything else as it is.

    A state that it lacks, which must not be among the `acted` [S], gets zeros. Only "rewards" must
    have every action.
    """
    if not is_frame(given):
        return given
    if not hasattr(given, "index"):
        raise InputError(f"{name} must be an array, or a pandas frame with the states as its index")
    values = by_columns(name, given, actions, complete=name == "rewards")
    rows = by_index(name, given, states, acted)
    return torch.where(rows.unsqueeze(-1) < 0, 0, values[rows])


def in_order(name: str, given: Any, labels: Labels) -> Any:
    """A pandas frame's rows in the order of `labels`; anything else as it is."""
    if not hasattr(given, "iloc"):
        return given
    return given.iloc[by_index(name, given, labels, torch.tensor(True)).numpy()]


def _places(what: str, given: Any, known: Labels) -> Tensor:
    """Where each of the labels `given` stands among the `known`; -1 if it does not."""
    labels = ["|".join(map(as_text, x)) if isinstance(x, tuple) else as_text(x) for x in given]
    places = matched(labels, known)
    counted = type(given).__name__ == "RangeIndex" and list(given) == list(range(len(known)))
    if counted and (places < 0).any():  # pandas' default, so the frame has no labels
        return torch.arange(len(known))
    if len(places[places >= 0].unique()) < (places >= 0).sum():
        raise InputError(f"a label comes twice in {what}")
    return places
