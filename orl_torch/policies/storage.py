"""The stored form of a policy: tensors and plain values only, so loading runs no code."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from orl_torch.checks import InputError, name_of
from orl_torch.data import Column, Observations
from orl_torch.data.headers import Headers
from orl_torch.data.labels import typed
from orl_torch.models.checkpoint import check_replaceable, read_plain, write_plain
from orl_torch.models.observed import Encoder, ObservationModel
from orl_torch.models.observed.anchors import feature_map
from orl_torch.models.observed.forest import Forest
from orl_torch.policies.base import Policy
from orl_torch.policies.behavior import Behavior
from orl_torch.policies.critics import AnchorCritic, Stage, TreeCritic
from orl_torch.policies.observed import Clone, Greedy
from orl_torch.policies.rule import Rule, Split
from orl_torch.policies.runs import policy_of_run
from orl_torch.policies.table import TablePolicy

FORMATS = (2, 3)
"""The third adds the later fields of `Headers`, and hashes in place of rare categories."""
FILE_NAME = "policy.pt"

_KINDS: dict[str, Any] = {
    "table": TablePolicy,
    "greedy": Greedy,
    "clone": Clone,
    "rule": Rule,
    "split": Split,
    "headers": Headers,
    "column": Column,
    "encoder": Encoder,
    "behavior": Behavior,
    "forest": Forest,
    "stage": Stage,
    "trees": TreeCritic,
    "anchors": AnchorCritic,
}
"""Each record is stored as a dictionary of its fields and its kind. Both are part of the format."""
_NAMES = {kind: name for name, kind in _KINDS.items()}


def save_policy(policy: Policy, folder: str | Path) -> None:
    """Write `policy` to policy.pt in `folder`, for `load_policy`.

    It replaces an earlier one, unless that is not ours. Categories of the observations that the
    policy does not tell apart are stored as hashes.
    """
    stored = {"format": FORMATS[-1], "policy": _packed(policy)}
    check_replaceable(Path(folder) / FILE_NAME, stored.keys())
    write_plain(Path(folder) / FILE_NAME, stored)


def load_policy(
    run_folder: str | Path, task: str | None = None, features: Any = None, design: bool = False
) -> Policy:
    """The policy of a run, or of `save_policy`, with `predict` and `predict_proba`, on the CPU.

    Args:
        task: which, if the run had several.
        features: a feature map of your own, as it was given to `Anchors`. It is never imported.
        design: give the run's policy to log with next, in place of the one that it learned.
    """
    path = Path(run_folder).expanduser() / FILE_NAME
    if design or not path.exists():
        _check_features(features, used=False)
        return policy_of_run(path.parent, task, design)
    if task is not None:
        raise InputError(f"{path} holds one policy, with no tasks")
    stored = read_plain(path, FORMATS)
    try:
        policy: Policy = _unpacked(stored["policy"], features)
        _try_out(policy)
    except _OwnFeaturesError as error:
        raise InputError(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    critics = getattr(policy, "critics", ())
    _check_features(features, any(isinstance(x, AnchorCritic) and x.model.own for x in critics))
    return policy


def _check_features(features: Any, used: bool) -> None:
    if features is not None and not used:
        raise InputError("features has no effect: this policy has no feature map of your own")


class _OwnFeaturesError(Exception):
    """The stored feature map is the user's own, and was not given, or another was."""


def _packed(part: Any) -> Any:
    if isinstance(part, Encoder | Rule):
        part = part.without_rare_text()
    if type(part) in _NAMES:
        names = [x.name for x in fields(part)] if is_dataclass(part) else part._fields
        return {"kind": _NAMES[type(part)], **{x: _packed(getattr(part, x)) for x in names}}
    if isinstance(part, ObservationModel):
        state = {name: x.cpu() for name, x in part.state_dict().items()}
        own = name_of(part.features) if part.own else None
        return {"kind": "network", "sizes": part.sizes, "state": state, "own": own}
    if isinstance(part, range):
        return {"kind": "indices", "count": len(part)}
    if isinstance(part, tuple):
        return list(map(_packed, part))
    if isinstance(part, Tensor):
        return part.detach().cpu().clone()  # a view would bring all that it was cut from
    if not isinstance(part, int | float | str | None):
        raise InputError(f"a {type(part).__name__} is your own, so it is for you to store")
    return part


def _unpacked(part: Any, features: Any) -> Any:
    if isinstance(part, list):
        return tuple(_unpacked(x, features) for x in part)
    if not isinstance(part, dict):
        return part
    if part["kind"] == "indices":
        return range(part["count"])
    if part["kind"] == "network":
        return _network(part, features)
    values = {name: _unpacked(x, features) for name, x in part.items() if name != "kind"}
    return _KINDS[part["kind"]](**values)


def _network(stored: dict[str, Any], features: Any) -> nn.Module:
    sizes, own = stored["sizes"], stored["own"]
    advice = f"it used your own {own}: pass orl.load_policy(..., features={own}), with its settings"
    if own and features is None:
        raise _OwnFeaturesError(advice)
    made = feature_map(features, sizes["inputs"], sizes["actions"]) if own else None
    with torch.device("cpu" if own else "meta"):  # damaged sizes must not allocate
        model = ObservationModel(**sizes, features=made)
    try:
        model.load_state_dict(stored["state"], assign=True)
    except RuntimeError as error:
        raise (_OwnFeaturesError(advice) if own else error) from None
    return model.eval()


def _try_out(policy: Policy) -> None:
    """What is damaged should fail here, and not on a user's rows."""
    typed(policy.action_labels, policy.headers.action_type)
    if isinstance(policy, TablePolicy):
        sizes = policy.horizon, len(policy.state_labels), len(policy.action_labels)
        found = policy.table
    else:
        rows = Observations(policy.columns, torch.zeros(2, len(policy.columns)).double())
        found = torch.from_numpy(policy.predict_proba(rows, [0, policy.horizon - 1])).unsqueeze(0)
        sizes = 1, 2, len(policy.action_labels)
    if found.shape != sizes or not (found >= 0).all():
        raise ValueError("its chances do not fit its labels")
