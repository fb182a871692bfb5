"""A given policy in any form, as chances at a log's rows: a function, a `Policy` or a column."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from orl_torch.checks import InputError, as_floats, check_entries, check_sums, first_true, name_of
from orl_torch.data import Column, Labels, Log, Observations, origins
from orl_torch.data.frames import by_columns, is_frame
from orl_torch.data.labels import matched
from orl_torch.data.observations import Rows
from orl_torch.data.spellings import header_key
from orl_torch.policies import Policy
from orl_torch.policies.base import by_step


@dataclass(frozen=True, eq=False, repr=False)
class Function(Policy):
    """`rule(rows, step)`, which gives labels [N] or chances [N, A]."""

    read_columns: tuple[Column, ...]
    rule: Callable[[Rows, int], Any]

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.read_columns

    def chances(self, observations: Observations, step: Tensor) -> Tensor:
        found = torch.empty(len(step), len(self.action_labels), dtype=torch.float64)
        for h, rows in by_step(step):
            found[rows] = self.ask(observations.select(rows).rows(), h, len(rows))
        return found

    def ask(self, rows: Rows, step: int, count: int) -> Tensor:
        """Its checked chances [count, A]."""
        given, name = self.rule(rows, step), f"the policy {name_of(self.rule)}"
        if hasattr(given, "sort_index") and set(given.index) == set(range(count)):
            given = given.sort_index()  # pandas keeps each row's number through a sort
        if is_frame(given) or isinstance(given, Mapping):
            given = by_columns(name, given, self.action_labels)
        given = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given)
        actions = len(self.action_labels)
        if given.shape == (count, actions):
            check_entries(name, chances := as_floats(name, given))
            check_sums(name, chances.sum(-1))
            return chances.double() / chances.double().sum(-1, keepdim=True)
        if given.shape not in ((), (count,)):
            shapes = f"{count} labels or [{count}, {actions}] chances"
            raise InputError(f"{name} must return {shapes}, not {list(given.shape)}")
        if given.dtype.kind == "O" and any(x is None for x in given.flat):
            raise InputError(f"{name} gives None, which is no action, for some rows")
        plain = given.dtype.kind == "b" and (matched([True], self.action_labels) < 0).all()
        texts = np.broadcast_to(given.astype(int) if plain else given, count).astype(str)
        labels, inverse = np.unique(texts, return_inverse=True)
        index = _logged(labels.tolist(), self.action_labels, name)[torch.from_numpy(inverse)]
        return one_hot(index, actions).double()


def owner(given: Any) -> Policy | None:
    """The `Policy` that `given` is, or stands for as a `Learned` or a method like `predict`."""
    given = getattr(given, "__self__", given)
    given = getattr(given, "predictor", given)
    return given if isinstance(given, Policy) else None


def as_policy(given: Any, actions: Labels, horizon: int, columns: tuple[Column, ...]) -> Function:
    """A function, a `Learned` or a `Policy`, as a policy of these `actions`."""
    if (policy := owner(given)) is None:
        if not callable(given):
            raise InputError(
                "with observations, the policy must be a function of (rows, step), a learned "
                f"policy or the name of a column, not a {type(given).__name__}"
            )
        return Function(actions, horizon, columns, given)
    if horizon > policy.horizon:
        raise InputError(f"the policy is for {policy.horizon} steps, and the horizon is {horizon}")
    own, index = policy.action_labels, matched(policy.action_labels, actions)

    def relabelled(rows: Rows, step: int) -> Tensor:
        chances = torch.from_numpy(policy.predict_proba(rows, step))
        _logged([own[i] for i in chances.any(0).nonzero()[:, 0].tolist()], actions)
        found = chances.new_zeros(len(chances), len(actions))
        return found.index_add(1, index.clamp(min=0), chances)

    return Function(actions, horizon, columns, relabelled)


def column_chances(log: Log, name: str) -> Tensor:
    """[N, A], from the column that was read as the target."""
    known = ("target", log.headers.target or "target")
    if log.target is None or header_key(name) not in map(header_key, known):
        raise InputError(f"the log has no target {name!r}: read it with columns.target={name}")
    return one_hot(log.target, len(log.action_labels)).double()


def check_unseen(given: Any, log: Log) -> None:
    """Refuse to value a policy on episodes that it was learned from."""
    if (policy := owner(given)) and origins.is_origin(log, policy.sketch, policy.columns):
        raise InputError(
            "this policy was learned from this log's episodes, which would flatter it: its honest "
            "value is the one that came with it, or comes from episodes that it has not seen"
        )


def _logged(labels: list[Any], actions: Labels, name: str = "the policy") -> Tensor:
    if (unknown := first_true((index := matched(labels, actions)) < 0)) is not None:
        known = ", ".join(map(repr, actions[:8])) + ", ..." * (len(actions) > 8)
        raise InputError(f"{name} takes {labels[unknown[0]]!r}, which the log never does: {known}")
    return index
