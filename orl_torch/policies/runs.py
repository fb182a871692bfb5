"""The policy of a run on a table, from its policy.csv and what lies beside that."""

import json
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from orl_torch.checks import InputError
from orl_torch.data import Log, origins, read_policy
from orl_torch.data.headers import Headers
from orl_torch.data.labels import as_labels
from orl_torch.data.origins import DESIGN_FILE, HEADERS_FILE, POLICY_FILE
from orl_torch.data.reading.pairs import policy_steps
from orl_torch.data.reading.roles import parts
from orl_torch.files import atomic
from orl_torch.models import checkpoint
from orl_torch.policies.table import TablePolicy

CONFIG_FILE = "config.yaml"
FORMAT = 3


def policy_of_run(folder: Path, task: str | None, design: bool = False) -> TablePolicy:
    """The model has the labels in the log's order, and `write_headers` kept the columns' names."""
    path = folder / (DESIGN_FILE if design else POLICY_FILE)
    if design and not path.exists():
        raise InputError(f"{folder} holds no {DESIGN_FILE}: run with design.episodes=")
    if not path.exists():
        raise InputError(f"{folder} holds no policy: it has neither policy.pt nor {POLICY_FILE}")
    names = checkpoint.read(folder)["state_dict"]["_extra_state"]
    states, actions = (as_labels(x, names[x]) for x in ("states", "actions"))
    horizon = policy_steps(path)
    tables, tasks = read_policy(path, states, actions, horizon)
    if task not in (tasks or [None]) and (task is not None or len(tables) > 1):
        raise InputError(f"{path}: task must be one of {tasks or [None]}, not {task!r}")
    headers, decisions = _headers(folder)
    if not design and int(tables.any(-1).sum()) < decisions:
        raise InputError(f"{path} is damaged: it lacks rows that the run wrote")
    table = tables[tasks.index(task) if tasks and task is not None else 0]
    return TablePolicy(
        actions, horizon, states, table, headers=headers, sketch=origins.beside(path)
    )


def write_headers(folder: Path, log: Log, policy: Tensor | None = None) -> None:
    """Record how `log` was written, its sketch, and how much of `policy` [..., S, A] is filled."""
    stored = {
        "format": FORMAT,
        **log.headers._asdict(),
        "decisions": 0 if policy is None else int(policy.any(-1).sum()),
        "sketch": origins.sketch(log).tolist(),
    }
    with atomic(folder / HEADERS_FILE) as scratch:
        scratch.write_text(json.dumps(stored, indent=2) + "\n")


def _headers(folder: Path) -> tuple[Headers, int]:
    """And the steps and states that the table had. A run of format 1 has only its settings."""
    try:
        if (path := folder / HEADERS_FILE).exists():
            stored = json.loads(path.read_bytes())
            names = [*Headers._fields[:3], *(x for x in Headers._fields[3:] if x in stored)]
            values = (tuple(x) if isinstance(x := stored[name], list) else x for name in names)
            own: dict[str, Any] = dict(zip(names, values, strict=True))
            return Headers(**own), int(stored.get("decisions", 0))
        path = folder / CONFIG_FILE
        settings: Any = yaml.safe_load(path.read_bytes()) if path.exists() else {}
        columns, first = settings.get("columns", {}), None if settings.get("log", True) else 0
        state = tuple(map(str, parts(columns.get("state") or "state")))
        return Headers(state, columns.get("step") or "step", first), 0
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged") from error
