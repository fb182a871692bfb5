"""The config groups that name one part, and the choices that ship for each."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

GROUPS = ("env", "model", "loss", "learner", "estimator", "optimizer", "scheduler")


@cache
def shipped(group: str, composed: bool = False) -> dict[str, dict[str, Any]]:
    """The choices that stand by themselves, and those that are `composed`, with their own keys."""
    paths = (x for x in (files("orl_torch.conf") / group).iterdir() if x.name.endswith(".yaml"))
    nodes = {x.name.removesuffix(".yaml"): yaml.safe_load(x.read_text("utf-8")) for x in paths}
    return {name: node for name, node in nodes.items() if composed or "defaults" not in node}


@cache
def defaults() -> dict[str, Any]:
    """The settings of conf/config.yaml."""
    found: dict[str, Any] = yaml.safe_load((files("orl_torch.conf") / "config.yaml").read_bytes())
    return found


def likeliest(group: str, node: dict[str, Any]) -> str:
    """The choice with the target of `node` and most of its keys; or else that target."""
    target = node.get("_target_")
    alike = {name: own for name, own in shipped(group).items() if own["_target_"] == target}
    shared = {
        name: sum(node.get(key) == x for key, x in own.items()) for name, own in alike.items()
    }
    return max(sorted(shared), key=shared.__getitem__, default=str(target))
